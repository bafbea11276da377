import asyncio
import base64
import shutil

import pytest
from playwright.async_api import expect

from durable import CallPaused, CallStarted, File, ModelError, Reply, SessionNotFound, ToolResult, Usage, text
from harness import Harness, Skill, tool
from harness.testing import ScriptedModel, call
from harness.viewer import export
from resolvers import code
from tests.harness.server.web import serving
from tests.harness.viewer import demo
from tests.harness.viewer.browsing import app_for
from tests.support.jobs import Jobs

pytestmark = pytest.mark.browser
GIF = base64.b64decode("R0lGODlhAQABAIAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw==")


async def test_an_export_shows_calls_sub_agents_branches_charts_and_snapshots_with_no_request(page, show, tmp_path):
    h = await demo.build(tmp_path / "shop")
    shutil.rmtree(tmp_path / "shop")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await show(await export(Harness.new(store=h.store), "ticket-8472"))

    await page.locator("summary", has_text="find_order").click()
    await expect(page.get_by_text('"total_cents":4900')).to_be_visible()
    await page.locator("summary", has_text="agent auditor").click()
    await expect(page.locator(".agent .call")).to_have_count(2)
    await expect(page.locator(".ask")).to_contain_text("ch_302")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    injected = page.locator(".seen", has_text="Injected").first
    await expect(injected).to_be_hidden()
    await page.get_by_role("switch").check()
    await expect(injected).to_be_visible()
    await page.locator("#transcript summary", has_text="System prompt").first.click()
    await expect(page.get_by_text("Never promise a date.")).to_be_visible()

    await page.get_by_role("tab", name="Snapshot").click()
    await expect(page.locator(".changes")).to_contain_text("changed skill refunds")
    await expect(page.locator("ins").first).to_contain_text("When and how to refund")
    await expect(page.locator(".origins")).to_contain_text(".agents/agents/auditor.md")

    await page.get_by_role("tab", name="Steps").click()
    replies = [turn for turn in await h.agent("ticket-8472", tmp_path).transcript() if isinstance(turn, Reply)]
    cached = sum(reply.usage.cache_read_tokens for reply in replies)
    await expect(page.locator(".legend").first).to_contain_text(f"All 4 stepsInput from cache {cached:,}")
    await page.locator("svg").first.click(position={"x": 5, "y": 50})

    await page.get_by_role("button", name="Branch 1").click()
    await expect(page.get_by_text("I have no tool for store credit.")).to_be_visible()
    await expect(page.get_by_text("Refund the duplicate.")).to_have_count(0)
    assert requests == [(tmp_path / "session.html").as_uri()]


async def test_all_session_text_stays_text_and_fits_a_phone(page, show, tmp_path):
    markup = "</script><!--<script><img src=x onerror=alert(1)> $data " + "W" * 300

    @tool(approval=True)
    def echo(words: str, number: int) -> str:
        """Echo."""

    h = Harness.new(
        model=ScriptedModel(
            [[f"`{markup}`\n```\n{markup}", call(markup), call("echo", words="a\u202eb", number=2**63 + 1)]]
        ),
        skills=[code.skills(Skill(name="odd", description=markup, body=markup))],
        tools=[echo],
        store="memory://",
        workdir=tmp_path,
    )
    await h.agent(markup).run([markup, File(GIF, "image/gif"), File(b"<svg/>", "image/svg+xml", markup)])
    await page.set_viewport_size({"width": 360, "height": 700})
    await show(await export(h, markup))
    await expect(page.locator(".user p")).to_have_text(markup)
    await expect(page.locator(".reply pre")).to_have_text(markup)
    await expect(page.locator(".ask dd")).to_have_text(["a\\u202eb", str(2**63 + 1)])
    await expect(page.locator("img")).to_have_js_property("naturalWidth", 1)
    assert await page.title() == markup
    for tab in ("Transcript", "Steps", "Snapshot"):
        await page.get_by_role("tab", name=tab).click()
        await expect(page.get_by_role("tabpanel").locator(".card").first).to_be_visible()
        widths = await page.get_by_role("tabpanel").evaluate("box => [box.scrollWidth, document.body.scrollWidth]")
        assert widths == [360] * 2


@pytest.mark.parametrize(("verb", "outcome"), [("Approve", "refunded 4900 cents"), ("Deny", "Too much")])
async def test_a_served_page_lists_sessions_and_its_buttons_decide_and_resume(page, tmp_path, verb, outcome):
    h = await demo.build(tmp_path)
    async with serving(app_for(h)) as http:
        await page.goto(f"{http.base_url}/")
        await expect(page.get_by_role("alert")).to_contain_text("credentials")
        await page.goto(f"{http.base_url}/#token=sesame")
        await page.get_by_role("link", name="ticket-8472").click()
        await page.get_by_label("Reason, if you deny").fill("Too much")
        await expect(page.get_by_role("switch")).to_be_hidden()
        await page.get_by_role("button", name=verb).click()
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.get_by_text("The refund is on its way.")).to_be_visible()
        assert outcome in (await h.agent("ticket-8472").transcript())[-2].text
        assert "sesame" not in page.url


@pytest.mark.parametrize(
    ("inspect", "by", "origin"), [(True, " by sam", "ticket-8472"), (False, "", "another session")]
)
async def test_a_page_shows_the_title_a_fork_and_an_edited_approval(page, show, tmp_path, inspect, by, origin):
    h = await demo.build(tmp_path)
    session = await h.session("ticket-8472")
    (pending,) = (await session.state()).pending
    await session.approve(pending.call_id, arguments={"cents": 2**63 + 1}, by="sam")
    await session.rename("A double charge")
    await session.fork("copy")
    await show(await export(h, "copy", inspect=inspect))
    await expect(page.locator("#name")).to_have_text("A double charge")
    await expect(
        page.get_by_text(f"Approved refund (ch_302 · 4900){by}, with cents changed to {2**63 + 1}")
    ).to_be_visible()
    await expect(page.get_by_text(f"Forked from {origin}")).to_be_visible()


async def test_a_served_page_follows_a_run_and_offers_a_reader_no_buttons(page, tmp_path):
    opened = asyncio.Event()

    @tool
    async def slow() -> str:
        """Wait."""
        await opened.wait()
        return "waited"

    script = [call("slow"), call("refund", charge="c", cents=1), "Anew."]
    h = Harness.new(model=ScriptedModel(script), tools=[slow, demo.refund], store="memory://", workdir=tmp_path)
    async with serving(app_for(h, read_only=True)) as http:
        running = asyncio.create_task(h.agent("a/b #1").run("Go"))
        await page.goto(f"{http.base_url}/#token=sesame")
        await page.get_by_role("link", name="a/b #1").click()
        await page.locator("summary", has_text="slow").click()
        opened.set()
        await expect(page.locator(".call pre")).to_have_text("waited")
        await expect(page.locator(".ask")).to_be_visible()
        await expect(page.locator(".ask button")).to_have_count(0)
        await running
        await h.agent("a/b #1").delete()
        await h.agent("a/b #1").run("Again")
        await expect(page.locator("#turns p")).to_have_text(["Again", "Anew."])


async def test_an_export_without_inspect_holds_nothing_that_only_the_model_saw(tmp_path):
    model = ScriptedModel([ModelError("SECRET fault")])
    h = Harness.new(
        model=model, store="memory://", workdir=tmp_path, seed=lambda env: [text("SECRET", injection="meta")]
    )
    with pytest.raises(ModelError):
        await h.agent("s").run("Hello there")
    public = await export(h, "s", inspect=False)
    assert "Hello there" in public and "SECRET" not in public and str(tmp_path) not in public
    assert "SECRET" in await export(h, "s")
    with pytest.raises(SessionNotFound):
        await export(h, "other")


async def test_a_long_session_opens_at_its_end_and_a_bar_leads_to_its_step(page, tmp_path):
    script = [[f"Step {n}.\n" + "More.\n" * 5, call("missing")] for n in range(200)]
    h = Harness.new(model=ScriptedModel([*script, "The end."]), store="memory://", workdir=tmp_path, max_steps=300)
    await h.agent("long").run("Go")
    async with serving(app_for(h)) as http:
        await page.goto(f"{http.base_url}/#token=sesame&thread=long")
        await expect(page.get_by_text("The end.")).to_be_in_viewport()
        await page.get_by_role("tab", name="Steps").click()
        await page.locator("svg").first.click()
        await expect(page.get_by_text("Step 100.")).to_be_in_viewport()


async def test_a_call_that_waits_shows_its_progress_steps_and_late_result_and_is_no_approval(page):
    jobs = Jobs(timeout=1e30)
    model = ScriptedModel([call("export"), "Not yet.", "Here it is."])
    h = Harness.new(model=model, tools=jobs.tools, store="memory://")
    agent = h.agent("t")
    await agent.run("Export.")
    async with serving(app_for(h)) as http:
        await page.goto(f"{http.base_url}/#token=sesame&thread=t")
        await expect(page.locator(".wait")).to_contain_text("export waits for the signal “done” until ")
        await expect(page.locator(".call summary")).to_have_text("exportStarted.waiting")
        await expect(page.locator("#pending button, .ask")).to_have_count(0)

        await agent.run("Well?")
        await expect(page.locator(".call .state")).to_have_text("background")
        await expect(page.locator("#turns .note")).to_have_text("Calls that wait go on in the background")
        await expect(page.locator(".wait")).to_have_count(1)

        await h.signal(jobs.address, {"url": "orders.csv"})
        await agent.resume()
        await page.locator(".late summary").click()
        await expect(page.locator(".late pre")).to_have_text("orders.csv")
        await expect(page.locator(".wait")).to_have_count(0)
        await page.locator(".reply .call summary").click()
        journal = ["Step startfinished", "Started.", "Signal done came", "Step mailfinished", "Mailed."]
        await expect(page.locator(".journal li")).to_contain_text(journal)

        marks = [entry for entry in await agent.entries() if isinstance(entry, CallStarted | CallPaused | ToolResult)]
        started, paused, _, entered_again, ended = (entry.at for entry in marks)
        ran = (paused - started) + (ended - entered_again)
        await page.get_by_role("tab", name="Steps").click()
        tool_time = f"{round(ran * 1000)} ms" if ran < 1 else f"{ran:.1f} s"
        await expect(page.locator(".legend span:has(i.tools) b")).to_have_text(tool_time)


async def test_a_cache_miss_is_shown_beside_its_reply(page, show):
    first = Reply("", (call("nothing"),), usage=Usage(10_000, 10, 0, 10_000), model="anthropic/one")
    second = Reply("Done.", usage=Usage(15_000, 10, 0, 15_000), model="anthropic/two")
    h = Harness.new(model=ScriptedModel([first, second]), store="memory://")
    await h.agent("t").run("Go.")
    await show(await export(h, "t"))
    miss = "10,000 tokens missed the cache: the model changed from anthropic/one to anthropic/two"
    await expect(page.locator(".reply", has_text="Done.").locator(".miss")).to_have_text(miss)
