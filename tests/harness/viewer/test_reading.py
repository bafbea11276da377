"""Reading in the page: replies, the list, the reader's place, the charts and what changed."""

import asyncio

import pytest
from playwright.async_api import expect

from durable import CallStarted, Reply, ToolResult, Tuning, Usage
from harness import AgentDef, Harness, Middleware, Skill, tool
from harness.server import ALL_SESSIONS, Access, create_app
from harness.testing import ScriptedModel, call
from harness.viewer import export
from resolvers import code
from tests.harness.server.web import serving
from tests.harness.viewer import demo
from tests.harness.viewer.browsing import app_for, top_of, two_polls, visit

pytestmark = pytest.mark.browser
CLERK = code.agents(AgentDef(name="clerk", description="Works.", prompt="Work."))
AS_WRITTEN = [
    "2 ** 10 is 1024 and 2 ** 20",
    "2*3*4 in __init__.py and snake_case_name",
    "[pay](https://example.com/x) ![i](https://example.com/i.png) <https://example.com> &amp; <b>bold</b> *",
    "| a |\n|---|\n| one | a cell too many |",
    "> " * 30 + "too deep",
    "*a " * 2000 + "b* " * 2000 + "too deep",
    "far" + "\n" * 90_000 + "apart",
]


async def test_a_reply_is_rendered_as_markdown_and_loses_nothing(page, show):
    rich = "## Plan\n```c#\nvar a = 1;\n```\nThen **go**.\n\n"
    rich += "| Item | Cents |\n|---|--:|\n| `tea` | 350 |\n\n3. one\n7. two"
    h = Harness.new(model=ScriptedModel([*AS_WRITTEN, rich]), store="memory://")
    for _ in range(len(AS_WRITTEN) + 1):
        await h.agent("t").run("Next")
    await show(await export(h, "t"))
    replies = page.locator(".reply")
    await expect(replies).to_have_count(len(AS_WRITTEN) + 1)
    assert (await replies.all_text_contents())[:-1] == AS_WRITTEN
    await expect(page.locator(".reply :is(a, img, b)")).to_have_count(0)
    await expect(replies.last.locator("h2, pre[data-language='c#'], p")).to_have_text(
        ["Plan", "var a = 1;", "Then go."]
    )
    await expect(replies.last.locator("th, td")).to_have_text(["Item", "Cents", "tea", "350"])
    await expect(replies.last.locator("td").last).to_have_css("text-align", "right")
    assert await replies.last.locator("ol li").evaluate_all("items => items.map((item) => item.value)") == [3, 7]


async def test_a_session_is_found_by_words_status_meta_or_the_inbox(page):
    h = Harness.new(
        model=ScriptedModel([call("refund", charge="c", cents=1), "Hi."]), tools=[demo.refund], store="memory://"
    )
    await h.agent("Ticket-A", meta={"tenant": "acme", "seat": 4}).run("Refund")
    await h.agent("Ticket-B", meta={"tenant": "mossgrove", "seat": "4"}).run("Hello")
    await h.agent("Ticket-B").rename("Lost Parcel")
    for number in range(148):
        await (await h.session(f"other-{number}", missing_ok=True)).assign({"tenant": "acme"})
    async with serving(app_for(h, inspect=True)) as http:
        await page.goto(f"{http.base_url}/#token=sesame")
        names, search, meta = page.locator("#list b"), page.get_by_label("Search sessions"), page.get_by_label("Meta")
        await expect(names).to_have_count(50)
        await page.get_by_role("button", name="Show more").click()
        await expect(names).to_have_count(100)
        for words, found in [
            ("ket-a", ["Ticket-A"]),
            ("parcel LOST", ["Lost Parcel"]),
            ("zebra", []),
            ("MOSS", ["Lost Parcel"]),
        ]:
            await search.fill(words)
            await expect(names).to_have_text(found)
        await search.fill("")
        for pairs, found in [("tenant=acme, seat=4", ["Ticket-A"]), ('seat="4"', ["Lost Parcel"])]:
            await meta.fill(pairs)
            await expect(names).to_have_text(found)
        await meta.fill("")
        await expect(names).to_have_count(50)
        await page.get_by_label("Status").select_option("completed")
        await expect(names).to_have_text(["Lost Parcel"])
        await page.get_by_role("button", name="Inbox 1").click()
        await expect(names).to_have_text(["Ticket-A"])


async def test_the_list_keeps_the_focus_and_a_click_in_progress_while_it_changes(page):
    h = Harness.new(model=ScriptedModel(lambda request: "Hi."), store="memory://")
    for name in "abc":
        await h.agent(name).run("Hello")
    async with serving(app_for(h)) as http:
        await page.goto(f"{http.base_url}/#token=sesame")
        link = page.locator("a[href='#thread=a']")
        await link.focus()
        await h.agent("a").run("Again")
        await expect(page.locator("#list b")).to_have_text(["a", "c", "b"])
        await expect(link).to_be_focused()

        await link.hover()
        await page.mouse.down()
        await h.agent("a").rename("Renamed")
        await expect(link).to_contain_text("Renamed")
        await page.mouse.up()
        await expect(page.locator("#name")).to_have_text("Renamed")


async def test_the_readers_place_outlasts_a_tab_a_branch_and_a_slow_poll(page):
    steps = [[f"Step {n}.\n" + "More.\n" * 5, call("missing")] for n in range(60)]
    script = [*steps, "The fork.", "Short.", "Long.\n" * 80, "Newest.", "Elsewhere."]
    h = Harness.new(model=ScriptedModel(script), store="memory://", max_steps=100)
    agent = h.agent("t")
    await agent.run("Go")
    fork = (await agent.state()).leaf
    await agent.run("One way")
    await agent.branch(fork)
    await agent.run("Another way")
    answering, held = asyncio.Event(), asyncio.Event()

    async def auth(request):
        if request.url.path == "/entries" and not answering.is_set():
            held.set()
            await answering.wait()
        return Access(ALL_SESSIONS)

    answering.set()
    async with serving(create_app(h, auth=auth)) as http:
        await visit(page, http)
        await expect(page.locator("#status")).to_have_text("completed")
        answering.clear()
        await held.wait()
        mark, opened = page.get_by_text("The fork."), page.locator(".call").last
        await opened.locator("summary").click()
        await mark.evaluate("node => node.scrollIntoView({ block: 'center' })")
        place = pytest.approx(await top_of(mark), abs=1)
        await expect(page.locator("#problem")).to_contain_text("not answering")
        assert await top_of(mark) == place
        await agent.run("More")
        answering.set()
        await expect(page.get_by_text("Newest.")).to_be_attached()
        assert await top_of(mark) == place

        await page.get_by_role("tab", name="Steps").click()
        await page.get_by_role("tab", name="Transcript").click()
        assert await top_of(mark) == place

        for branch, words in [("Branch 1", "Short."), ("Branch 2", "Another way")]:
            await page.get_by_role("button", name=branch).click()
            await expect(page.get_by_text(words)).to_be_in_viewport()
            await expect(page.get_by_role("button", name=branch)).to_be_focused()
            assert await top_of(mark) == place
        await expect(opened.locator("pre")).to_be_visible()

        await agent.branch(fork)
        await expect(page.get_by_role("button", name="Branch 3")).to_be_visible()
        await two_polls(page)
        assert await top_of(mark) == place


async def test_the_costliest_of_500_steps_counts_its_sub_agent_and_is_reached_by_tap_or_keyboard(page, show):
    def step(text, *calls, tokens=100):
        return Reply(text, calls, usage=Usage(tokens, 10))

    script = [step(f"Step {n}.", call("missing")) for n in range(1, 500)]
    script[316:317] = [step("Step 317.", call("agent", name="clerk", task="Dig")), step("Dug.", tokens=9000)]
    h = Harness.new(model=ScriptedModel([*script, step("End.")]), agents=[CLERK], store="memory://", max_steps=600)
    await h.agent("t").run("Go")
    await page.set_viewport_size({"width": 360, "height": 700})
    await show(await export(h, "t", inspect=False))
    await page.get_by_role("tab", name="Steps").click()
    await expect(page.locator(".legend").first).to_contain_text("Other input 50,000Output 5,000Sub-agents 9,010")
    costliest = page.locator(".largest button").first
    await expect(costliest).to_have_text("Step 317 9,120")
    assert (await costliest.bounding_box())["height"] >= 36
    await costliest.click()
    await expect(page.get_by_text("Step 317.")).to_be_in_viewport()

    await page.get_by_role("tab", name="Steps").click()
    await page.get_by_role("slider", name="Tokens per step").focus()
    for key in ("End", "PageUp", "ArrowLeft", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(".reply:focus")).to_contain_text("Step 474.")
    await expect(page.get_by_text("Step 474.")).to_be_in_viewport()


@pytest.mark.parametrize("verb", ["resume", "cancel"])
async def test_an_outage_is_not_counted_as_tool_time(page, show, verb):
    started = asyncio.Event()

    @tool
    async def hang() -> str:
        """Never finish."""
        started.set()
        await asyncio.Event().wait()

    model = ScriptedModel([call("hang"), "Back."])
    h = Harness.new(model=model, tools=[hang], store="memory://", tuning=Tuning(grace_seconds=0))
    running = asyncio.create_task(h.agent("t").run("Go"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    last_alive = (await h.agent("t").entries())[-1].at
    await getattr(h.agent("t"), verb)()
    began, ended = (entry.at for entry in await h.agent("t").entries() if isinstance(entry, CallStarted | ToolResult))
    page_of_a_longer_outage = (await export(h, "t")).replace(repr(ended), repr(ended + 86400))
    await show(page_of_a_longer_outage)
    await expect(page.locator(".call .badge")).to_have_text("interrupted")
    await page.get_by_role("tab", name="Steps").click()
    ran = last_alive - began
    tool_time = f"{round(ran * 1000)} ms" if ran < 1 else f"{ran:.1f} s"
    await expect(page.locator(".legend span:has(i.tools) b")).to_have_text(tool_time)


class Audit(Middleware):
    pass


async def test_what_changed_has_the_model_middleware_and_a_skills_text_against_its_own_branch(page, show):
    store = Harness.new(store="memory://").store

    def agent(model, body, source, **options):
        skills = [code.skills(Skill(name="refunds", description="Refunds.", body=body, source=source))]
        return Harness.new(model=ScriptedModel(["Ok."], name=model), skills=skills, store=store, **options).agent("t")

    first = agent("small", "Up to 50.", "user/SKILL.md")
    await first.run("One")
    fork = (await first.state()).leaf
    abandoned = agent("small", "Never.", "user/SKILL.md")
    await abandoned.run("Two")
    await abandoned.branch(fork)
    await agent("large", "Up to 500.", "project/SKILL.md", middleware=[Audit()]).run("Three")
    await show(await export(first.harness, "t"))
    await expect(page.locator(".setup .note")).to_have_text("New build: changed skill refunds, added middleware Audit")
    await expect(page.get_by_text("The model is now large")).to_be_visible()
    await page.get_by_role("tab", name="Snapshot").click()
    await expect(page.locator("#snapshot > details")).to_have_count(2)
    changes = ["changed model from small to large", "changed skill refunds", "added middleware Audit"]
    await expect(page.locator(".changes li")).to_contain_text(changes)
    await expect(page.locator("del")).to_have_text(["-source: user/SKILL.md", "-Up to 50."])
    await expect(page.locator("ins")).to_have_text(["+source: project/SKILL.md", "+Up to 500."])


async def test_a_fork_shows_the_sub_agents_of_its_origins_and_of_skills(page, show):
    skills = code.skills(Skill(name="dig", description="Digs.", body="Dig.", fork=True))
    script = [call("agent", name="clerk", task="Go"), call("one"), "A.", "Ok."]
    script += [call("skill", name="dig"), call("two"), "B.", "Ok."]
    h = Harness.new(model=ScriptedModel(script), agents=[CLERK], skills=[skills], store="memory://")
    await h.agent("first").run("Go")
    second = await h.agent("first").fork("second")
    await second.run("Again")
    await second.fork("t")

    async def inner_calls():
        await expect(page.locator(".agent > summary .tool")).to_have_text(["agent clerk", "skill dig"])
        for summary in await page.locator(".agent > summary").all():
            await summary.click()
        return page.locator(".agent .call .tool")

    await show(await export(h, "t"))
    await expect(await inner_calls()).to_have_text(["one", "two"])
    async with serving(app_for(h)) as http:
        await visit(page, http)
        await expect(await inner_calls()).to_have_text(["one", "two"])
    await h.agent("first").delete()
    await show(await export(h, "t"))
    await expect(await inner_calls()).to_have_text(["two"])
    await expect(page.get_by_text("The sub-agent's session is not available.")).to_be_visible()
