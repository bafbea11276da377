import shutil
from dataclasses import replace

import pytest

import prompt
from durable import UsageError
from harness import AgentDef, Instructions, Skill, tool
from harness.replay import affected
from harness.testing import call
from harness.tools import workspace
from resolvers import code, fs
from tests.harness.replay.conftest import CLERK, NEW, OLD
from tests.support.files import skill_file, write


def summary(hits):
    return {hit.session_id: (hit.how, str(hit.change)) for hit in hits}


async def test_sessions_that_loaded_or_were_given_the_text_are_told_from_those_that_only_listed_it(shop):
    loaded = await shop.record(*shop.as_usual, id="loaded")
    await shop.record("Done.", id="given", input=lambda agent: agent.skill("refunds"))
    await shop.record(call("skill", name="shipping"), "On its way.", id="listed")
    shop.will()

    given, hit = await affected(shop.h, **shop.edit)
    assert (given.session_id, given.how) == ("given", "given")
    assert (hit.session_id, hit.how, str(hit.change)) == ("loaded", "loaded", "changed skill refunds")
    assert hit.entry == (await loaded.transcript())[2]
    assert hit.saw == given.saw == '<skill name="refunds">\nLook the order up, then refund it.\n</skill>'

    listed, *_ = await affected(shop.h, indexed=True, **shop.edit)
    assert (listed.session_id, listed.how, listed.saw) == ("listed", "indexed", "- refunds: Refund an order.")
    assert await affected(shop.h, indexed=True) == []
    assert shop.model.requests == []


async def test_a_new_description_or_skill_is_only_in_the_index_of_those_that_did_not_load_it(shop):
    await shop.record(*shop.as_usual, id="loaded")
    await shop.record("Hello.", id="other")
    reworded = [code.skills(OLD.model_copy(update={"description": "Money back."}))]
    assert summary(await affected(shop.h, skills=reworded, indexed=True)) == {
        "loaded": ("loaded", "changed skill refunds"),
        "other": ("indexed", "changed skill refunds"),
    }
    added = [code.skills(Skill(name="vouchers", description="Give a voucher.", body="Be generous."))]
    assert await affected(shop.h, skills=added) == []
    assert set(summary(await affected(shop.h, skills=added, indexed=True)).values()) == {
        ("indexed", "added skill vouchers")
    }


async def test_the_filters_are_those_of_sessions(shop):
    for name, tenant in (("a-1", "acme"), ("a-2", "bolt"), ("b-1", "acme")):
        await shop.record(shop.load, "Done.", id=name, meta={"tenant": tenant})

    async def found(**filters):
        return [hit.session_id for hit in await affected(shop.h, **shop.edit, **filters)]

    assert await found(prefix="a-") == ["a-2", "a-1"]
    assert await found(where={"tenant": "acme"}) == ["b-1", "a-1"]
    assert await found(limit=1, offset=1) == ["a-2"]
    assert await found(status="paused") == await found(before=0) == []
    with pytest.raises(UsageError, match="did you mean skills="):
        await found(skils=[])


async def test_each_step_is_compared_with_the_snapshot_that_it_ran_with(shop):
    await shop.record(shop.load, "Done.", id="after")
    edited = shop.h.overlaid(**shop.edit)
    await shop.record("Hello.", id="late")
    await shop.record(shop.load, "Done.", id="late", h=edited)
    await shop.record("Still here.", id="after", h=edited)  # It is told the new text.
    assert summary(await affected(edited)) == {"after": ("loaded", "changed skill refunds")}
    assert summary(await affected(shop.h)) == {
        "after": ("given", "changed skill refunds"),
        "late": ("loaded", "changed skill refunds"),
    }


async def test_instructions_a_prompt_builder_and_a_tool_count_too(shop):
    await shop.record(*shop.as_usual, id="paid")
    await shop.record("Hello.", id="idle")
    rules = [code.instructions(Instructions(content="Be brief."))]
    assert set(summary(await affected(shop.h, instructions=rules)).values()) == {("given", "changed instructions")}
    builder = prompt.template("Be a shop.")
    assert set(summary(await affected(shop.h, prompt_builder=builder)).values()) == {("given", "changed prompt")}
    reworded = [replace(shop.h.options.tools[1], description="Never use this.")]
    (hit,) = await affected(shop.h, tools=reworded)
    assert (hit.session_id, hit.how, str(hit.change), hit.saw) == (
        "paid",
        "called",
        "changed tool refund",
        "Pay money back.",
    )


async def test_a_folders_instructions_touch_only_the_sessions_that_worked_there(shop):
    write(shop.folder, {"web/AGENTS.md": "Use tabs.", "web/a.txt": "a", "api/b.txt": "b"})
    h = shop.harness(tools=workspace(), instructions=[fs.instructions("AGENTS.md")])
    await shop.record(call("read", path="web/a.txt"), "Read.", id="web", h=h)
    await shop.record(call("read", path="api/b.txt"), "Read.", id="api", h=h)
    write(shop.folder, {"web/AGENTS.md": "Use spaces."})
    (hit,) = await affected(h)
    assert (hit.session_id, hit.how, "Use tabs." in hit.saw) == ("web", "given", True)
    write(shop.folder, {"web/AGENTS.md": "Use tabs.", "api/AGENTS.md": "Use types."})
    assert summary(await affected(h)) == {"api": ("given", "changed instructions")}


async def test_what_a_sub_agent_met_counts_for_its_session_and_for_a_fork_of_that(shop):
    delegating = call("agent", name="clerk", task="Refund A1.")
    agent = await shop.record(delegating, shop.load, "Paid.", "Done.")
    await agent.fork("copy")
    child = agent.subagent((await agent.transcript())[1].calls[0].call_id).session_id
    hits = await affected(shop.h, **shop.edit)
    assert {(hit.session_id, hit.how, hit.subagent) for hit in hits} == {
        ("ticket", "loaded", child),
        ("copy", "loaded", child),
    }
    stricter = [code.agents(CLERK.model_copy(update={"prompt": "You are strict."}))]
    (hit,) = await affected(shop.h, agents=stricter, prefix="ticket")
    assert (hit.how, str(hit.change), hit.saw) == ("given", "changed agent clerk", "You are a clerk.")
    (hit,) = await affected(shop.harness(agents=[]), prefix="ticket")
    assert (hit.how, str(hit.change)) == ("given", "removed agent clerk")


async def test_a_load_that_compaction_has_folded_counts_and_one_on_a_dropped_branch_does_not(shop):
    agent = await shop.record(shop.load, "Done. " * 200, id="folded")
    await shop.record("More. " * 200, id="folded")
    shop.will("Summary.")
    await agent.compact()
    agent = await shop.record(shop.load, "Done.", id="rewound")
    await agent.branch(0)
    await shop.record("Hello.", id="rewound")
    assert summary(await affected(shop.h, **shop.edit)) == {"folded": ("loaded", "changed skill refunds")}


async def test_files_that_only_moved_change_nothing_and_a_bundled_file_does(shop):
    files = {"skills/refunds/SKILL.md": skill_file("Refund."), "skills/refunds/rates.md": "5%"}
    write(shop.folder / "old", files)
    write(shop.folder / "new", files)
    h = shop.harness(skills=[fs.skills("skills")])
    await shop.record(shop.load, "Done.", h=h, workdir=shop.folder / "old")
    assert await affected(h, workdir=shop.folder / "new", indexed=True) == []
    write(shop.folder / "new", {"skills/refunds/rates.md": "9%"})
    assert await affected(h) == []
    assert summary(await affected(h, workdir=shop.folder / "new")) == {"ticket": ("loaded", "changed skill refunds")}


async def test_each_tenant_is_compared_with_its_own_build(shop):
    own = {"acme": OLD, "bolt": OLD}
    h = shop.harness(configure=lambda session: {"skills": [code.skills(own[session.meta["tenant"]])]})
    for tenant in own:
        await shop.record(shop.load, "Done.", id=tenant, h=h, meta={"tenant": tenant})
    own["bolt"] = NEW
    assert summary(await affected(h)) == {"bolt": ("loaded", "changed skill refunds")}
    assert [(hit.how, "configure=" in hit.saw) for hit in await affected(shop.h)] == [("unknown", True)] * 2


async def test_what_a_session_had_by_its_own_keywords_has_not_been_removed(shop):
    @tool
    def wave() -> str:
        return "Waved."

    write(shop.folder, {"extra/gifts/SKILL.md": skill_file("Gifts.")})
    own = [fs.skills(shop.folder / "extra"), code.skills(Skill(name="jokes", description="Joke.", body="Ha."))]
    script = call("skill", name="gifts"), call("skill", name="jokes"), call("wave"), "Done."
    await shop.record(*script, skills=own, tools=[wave])
    assert await affected(shop.h, indexed=True) == []
    assert await affected(shop.h, **shop.edit) == []


async def test_a_session_that_cannot_be_built_is_reported_and_hides_no_other(shop):
    h = shop.h.overlaid(agents=[code.agents(AgentDef(name="boss", description="Leads.", prompt="Lead."))])
    await shop.record(shop.load, "Done.", id="plain")
    await shop.record("Done.", id="led", h=h, role="boss")
    led, plain = await affected(shop.h, **shop.edit)
    assert (led.how, led.entry_id, plain.how) == ("unknown", 0, "loaded")
    assert led.saw.startswith("nothing is named 'boss'")


async def test_a_store_from_another_machine_is_compared_with_the_sources_here(shop):
    for place in ("server", "here"):
        write(shop.folder / place, {"skills/refunds/SKILL.md": skill_file("Refund.")})
    (shop.folder / "server/scratch").mkdir()
    h = shop.harness(skills=[fs.skills("skills")], workdir=shop.folder / "here")
    await shop.record(
        shop.load, "Done.", h=h, workdir=shop.folder / "server/scratch", sources_in=shop.folder / "server"
    )
    shutil.rmtree(shop.folder / "server")
    assert await affected(h, indexed=True) == []
    write(shop.folder / "here", {"skills/refunds/SKILL.md": skill_file("Refund.", "Never.")})
    assert summary(await affected(h)) == {"ticket": ("loaded", "changed skill refunds")}
