from resolvers import Hook, code


async def test_a_worker_shows_a_guard_the_call_before_and_after_its_approval(site):
    sources = [code.source(Hook(event="PreToolUse", command="echo ran >> hook.log"))]
    async with site.worker(sources=sources):
        (pending,) = (await site.client.result("s", await site.client.submit("s", "refund"))).pending
    async with site.worker(sources=sources):
        await site.client.approve("s", pending.call_id)
        [entry async for entry in site.client.follow("s")]
    assert (site.effects, (site.folder / "hook.log").read_text()) == (["refund"], "ran\nran\n")
