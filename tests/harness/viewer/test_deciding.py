"""A person decides in the served page, and exactly what they meant happens."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import expect

from durable import Decision, ModelError
from harness import AgentDef, Harness, Middleware, tool
from harness.server import ALL_SESSIONS, Access, create_app
from harness.testing import ScriptedModel, call
from harness.tools import ask_user
from resolvers import code
from tests.harness.server.web import serving
from tests.harness.viewer.browsing import app_for, top_of, two_polls, visit

pytestmark = pytest.mark.browser
TWO_REFUNDS = [call("refund", charge="upper", cents=1), call("refund", charge="lower", cents=2)]


class Shop:
    def __init__(self, folder):
        self.folder, self.paid = folder, []

        @tool(approval=True)
        def refund(charge: str, cents: int) -> str:
            """Refund a charge."""
            self.paid.append((charge, cents))
            return "refunded"

        self.refund = refund

    async def paused(self, *script, store="memory://", **options):
        tools = [self.refund, ask_user]
        self.h = Harness.new(model=ScriptedModel(script), tools=tools, store=store, workdir=self.folder, **options)
        assert (await self.h.agent("t").run("Go")).status == "paused"
        return self.h

    async def decisions(self):
        entries = await (await self.h.session("t")).entries()
        return [(item.approved, item.text, item.by) for item in entries if isinstance(item, Decision)]


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def press(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def middle_of(button):
    await expect(button).to_have_attribute("aria-disabled", "false")
    box = await button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def test_a_second_click_on_approve_never_reaches_another_card(page, shop):
    h = await shop.paused(["A line.\n" * 100, *TWO_REFUNDS], "Done.")
    async with serving(app_for(h)) as http:
        await visit(page, http)
        upper, lower = page.locator(".ask").first, page.locator(".ask").last
        spot = await middle_of(press(lower, "Approve"))
        upper_was_at = await top_of(upper)
        await page.mouse.dblclick(*spot, delay=100)
        await expect(lower.locator(".outcome")).to_have_text("Approved refund (lower · 2)")
        await middle_of(press(upper, "Approve"))
        assert await top_of(upper) == upper_was_at
        await page.mouse.click(*spot)
        await two_polls(page)
        assert await shop.decisions() == [(True, "", "")]

        await press(upper, "Deny").click()
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.locator(".ask")).to_have_count(0)
    assert shop.paid == [("lower", 2)]


async def test_a_card_that_takes_the_place_of_another_takes_no_click_that_was_meant_for_that_one(page, shop):
    h = await shop.paused(["A line.\n" * 100, TWO_REFUNDS[0]], TWO_REFUNDS[1], "Done.")
    async with serving(app_for(h)) as http:
        await visit(page, http)
        spot = await middle_of(press(page, "Approve"))
        await page.evaluate(
            """() => new MutationObserver((_, observer) => {
                const card = document.querySelector(".ask");
                if (!card?.textContent.includes("lower")) return;
                observer.disconnect();
                card.querySelector(".primary").click();
            }).observe(document.body, { childList: true, subtree: true })"""
        )
        await page.mouse.click(*spot)
        await expect(page.locator(".ask")).to_contain_text("lower")
        assert await middle_of(press(page, "Approve")) == pytest.approx(spot, abs=1)
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await two_polls(page)
    assert (await shop.decisions(), shop.paid) == ([(True, "", "")], [("upper", 1)])


async def test_a_reason_outlasts_another_decision_and_a_denial_is_no_error(page, shop):
    h = await shop.paused(TWO_REFUNDS, "Done.")
    async with serving(app_for(h, name="sam", inspect=True)) as http:
        await visit(page, http)
        upper, lower = page.locator(".ask").first, page.locator(".ask").last
        await upper.get_by_label("Reason").fill("Refunded last week")
        await upper.get_by_label("Reason").press("Enter")
        await press(lower, "Approve").click()
        await expect(lower.locator(".outcome")).to_be_visible()
        await page.evaluate("location.hash = ''")
        await page.get_by_role("link", name="t").click()
        await press(page, "Deny").click()
        await expect(page.locator("#status")).to_have_text("completed")
        outcomes = ["Approved refund (lower · 2) by sam", "Denied refund (upper · 1) by sam: Refunded last week"]
        await expect(page.locator(".decision")).to_have_text(outcomes)
        await expect(page.locator(".call .badge")).to_have_text(["denied"])
    assert await shop.decisions() == [(True, "", "sam"), (False, "Refunded last week", "sam")]


@pytest.mark.parametrize("lack", ["tool refund", "is gone"])
async def test_a_server_that_cannot_run_a_session_says_so_before_any_decision(page, shop, tmp_path, lack):
    shop.folder = tmp_path / "shop"
    shop.folder.mkdir()
    h = await shop.paused(TWO_REFUNDS[0], "Done.")
    server = Harness.new(model=ScriptedModel([]), store=h.store) if lack == "tool refund" else h
    if lack == "is gone":
        shutil.rmtree(shop.folder)
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url.split("/")[-1]))
    async with serving(app_for(server, inspect=True)) as http:
        await visit(page, http)
        await expect(page.locator(".warning")).to_contain_text(lack)
        await expect(page.locator("#pending button")).to_have_text(["Check again", "Decide anyway"])
        await press(page, "Decide anyway").click()
        await press(page, "Approve").click()
        await expect(page.locator(".call .badge")).to_have_text("approved")
        await two_polls(page)
        await expect(page.locator("#pending button")).to_have_text(["Check again"])
        assert posts == ["check?thread=t", "decide?thread=t"]

        if lack == "is gone":
            shop.folder.mkdir()
            await press(page, "Check again").click()
            await press(page, "Resume").click()
            await expect(page.locator("#status")).to_have_text("completed")
        else:
            await h.agent("t").resume()
    assert shop.paid == [("upper", 1)]


async def test_a_reader_is_told_why_they_cannot_decide_and_gets_no_dead_control(page, shop):
    h = await shop.paused(TWO_REFUNDS[0], "Done.")
    granted = [Access(ALL_SESSIONS, read_only=True)]
    async with serving(create_app(h, auth=lambda request: granted[-1])) as http:
        await visit(page, http)
        why, controls = page.locator(".why:visible"), page.locator("#pending :is(button, input)")
        await expect(why).to_have_text("Your access is read-only, so you cannot decide or resume here.")
        await expect(controls).to_have_count(0)

        granted.append(Access(ALL_SESSIONS))
        await expect(why).to_have_text("You may deny this call, but you do not have the right to approve it.")
        await expect(controls).to_have_text(["", "Deny"])
        await page.get_by_label("Reason").fill("Not mine")

        granted.append(None)
        await expect(why).to_contain_text("credentials are missing or wrong. Sign in again")
        await expect(controls).to_have_count(0)

        granted.append(Access(ALL_SESSIONS, approve=True))
        await expect(controls).to_have_text(["", "Edit", "Deny", "Approve"])
        await expect(page.get_by_label("Reason")).to_have_value("Not mine")
        await expect(why).to_have_count(0)


async def test_enter_answers_a_question_and_an_empty_answer_is_refused(page, shop):
    h = await shop.paused(call("ask_user", question="Which card?"), "Done.")
    async with serving(app_for(h, approve=False)) as http:
        await visit(page, http)
        await page.get_by_label("Your answer").fill("  ")
        await press(page, "Answer").click()
        await expect(page.locator(".ask .problem")).to_have_text("Type an answer, or choose Deny to give none.")
        await page.get_by_label("Your answer").fill("The Visa")
        await page.keyboard.press("Enter")
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.locator(".decision")).to_have_text("Answered ask_user (Which card?): The Visa")
    assert await shop.decisions() == [(True, "The Visa", "")]


@pytest.mark.parametrize(("charge", "typed"), [("two\r\nlines", None), ("ch_1", "42")])
async def test_arguments_are_edited_exactly_and_a_bad_edit_decides_nothing(page, shop, charge, typed):
    h = await shop.paused(call("refund", charge=charge, cents=1), "Done.")
    async with serving(app_for(h)) as http:
        await visit(page, http)
        await press(page, "Edit").click()
        for wrong, told in [("five", "is not valid JSON"), ('"five"', "valid integer")]:
            await page.get_by_label("cents").fill(wrong)
            await press(page, "Approve as edited").click()
            await expect(page.locator(".ask .problem")).to_contain_text(told)
        assert await shop.decisions() == []
        await page.get_by_label("cents").fill(str(2**63 + 1))
        if typed:
            await page.get_by_label("charge").fill(typed)
        await press(page, "Approve as edited").click()
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.locator(".call .gist")).to_have_text(re.compile(f" · {2**63 + 1}$"))
    assert shop.paid == [(typed or charge, 2**63 + 1)]


class Screening(Middleware):
    async def wrap_run(self, run, next):
        return await next()


@pytest.mark.parametrize(("middleware", "quoted"), [([], ["Stop, I found the parcel"]), ([Screening()], [])])
async def test_a_card_names_the_sub_agent_that_asks_and_shows_queued_steering(page, shop, middleware, quoted):
    agents = code.agents(*(AgentDef(name=name, description="Works.", prompt="Work.") for name in ("lead", "clerk")))
    script = [call("agent", name="lead", task="See to it"), call("clerk", task="Pay"), TWO_REFUNDS[0], *["Done."] * 4]
    h = await shop.paused(*script, agents=[agents], middleware=middleware, max_depth=2)
    async with serving(app_for(h)) as http:
        await visit(page, http)
        await expect(page.locator(".asker")).to_have_text("Asked by the sub-agent lead › clerk")
        await h.agent("t").steer("Stop, I found the parcel")
        await expect(page.locator(".ask .queued")).to_contain_text("1 message came in meanwhile")
        await middle_of(press(page, "Deny"))
        await expect(page.locator(".ask blockquote")).to_have_text(quoted)
        await press(page, "Deny").click()
        await expect(page.locator("#status")).to_have_text("completed")
        await page.locator(".agent > summary").click()
        await page.locator(".agent .agent > summary").click()
        await expect(page.locator(".agent .agent .call .badge")).to_have_text("denied")


async def test_a_session_opens_on_its_cards_whichever_tab_was_on_show(page, shop):
    h = await shop.paused(TWO_REFUNDS, "Hello.")
    await h.agent("other").run("Hi")
    async with serving(app_for(h)) as http:
        await visit(page, http, "other")
        await page.get_by_role("tab", name="Steps").click()
        await page.get_by_role("link").filter(has_text="paused").click()
        await expect(page.get_by_role("tab", name="Transcript")).to_have_attribute("aria-selected", "true")
        await expect(page.locator(".ask").first).to_be_visible()


async def test_a_frozen_server_is_reported_and_holds_the_buttons_until_it_answers(page, shop):
    h = await shop.paused(TWO_REFUNDS[0], ModelError("down"), "Done.")
    answering = asyncio.Event()

    async def auth(request):
        await answering.wait()
        return Access(ALL_SESSIONS, approve=True)

    answering.set()
    async with serving(create_app(h, auth=auth)) as http:
        await visit(page, http)
        await middle_of(press(page, "Approve"))
        answering.clear()
        await expect(page.locator("#problem")).to_have_text("This page is not up to date. The server is not answering.")
        await expect(press(page, "Approve")).to_have_attribute("aria-disabled", "true")
        answering.set()
        await expect(page.locator("#problem")).to_be_hidden()
        await press(page, "Approve").click()
        await expect(page.locator("#status")).to_have_text("failed")
        await press(page, "Resume").click()
        await expect(page.locator("#status")).to_have_text("completed")
    assert shop.paid == [("upper", 1)]
