"""What the runtime reports is true, a decision answers one question, and no key is reported at all."""

import logging

import pytest

from durable import (
    OUTCOME_UNKNOWN,
    DecisionConflict,
    KeyConflict,
    Middleware,
    OutputInvalid,
    Suspended,
    ToolContext,
    ToolError,
    Tuning,
    text,
    tool,
)
from harness import Instructions, Limits
from harness.gates import Failure, Gates
from harness.policies.permissions import Permissions, Unattended, deny
from harness.testing import call
from resolvers import code
from tests.durable.kit import Desk, results

KEY = "sk-test-0123456789abcdefghij"
HAD_STARTED = "This call had started, and it stopped at its question. What it did before that stands."


def cleaning(done):
    @tool(approval=True)
    def cleanup(ctx: ToolContext):
        done.append("counted")
        ctx.ask("This drops 40,000 rows. Go on?")
        done.append("dropped")

    return cleanup


async def test_approving_a_call_does_not_answer_what_its_tool_then_asks(build):
    done = []
    agent = build([call("cleanup"), "Done."], tools=[cleaning(done)]).agent("s")
    (first,) = (await agent.run("Go.")).pending
    await agent.approve(first.call_id, asked=first.reason)
    (second,) = (await agent.resume()).pending
    assert (first.reason, second.reason) == ("cleanup needs approval", "This drops 40,000 rows. Go on?")

    await agent.approve(first.call_id, asked=first.reason)  # A late repeat.
    assert ((await agent.resume()).pending, done) == ((second,), ["counted", "counted"])
    with pytest.raises(DecisionConflict):
        await agent.approve(first.call_id, asked="something else")

    await agent.approve(second.call_id)
    assert ((await agent.resume()).text, done[-1]) == ("Done.", "dropped")


async def test_a_question_that_holds_a_key_or_half_a_character_can_be_answered(build, monkeypatch):
    def odd(ctx: ToolContext):
        return ctx.ask(f"Use {KEY} for \ud83d?", question=True)

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    agent = build([call("odd"), "Done."], tools=[odd]).agent("s")
    (pending,) = (await agent.run("Go.")).pending
    await agent.approve(pending.call_id, "Yes.")
    await agent.resume()
    assert (pending.reason, await results(agent)) == ("Use [API key] for \ufffd?", ["Yes."])


@pytest.mark.parametrize("ending", ["deny", "cancel", "new input", "unattended", "rule"])
async def test_a_call_that_started_and_then_asked_is_never_called_not_run(build, ending):
    def agent(*middleware):
        return build(["Done."], tools=[cleaning([])], middleware=middleware).agent("s")

    (first,) = (await build([call("cleanup")], tools=[cleaning([])]).agent("s").run("Go.")).pending
    await agent().approve(first.call_id)
    await (agent(Unattended()) if ending == "unattended" else agent()).resume()
    if ending == "deny":
        await agent().deny(first.call_id)
        await agent().resume()
    elif ending == "cancel":
        await agent().cancel()
    elif ending == "new input":
        await agent().run("Leave it.")
    elif ending == "rule":
        await agent(Permissions(deny("cleanup"))).resume()
    (told,) = await results(agent())
    assert told.startswith(f"{HAD_STARTED} It goes no further: ")


class Refuse(Middleware):
    async def wrap_tool(self, run, call, next):
        raise ToolError("No.")


class Ask(Middleware):
    async def wrap_tool(self, run, call, next):
        run.ask(call, "Again?")
        return await next(call)


@pytest.mark.parametrize("policy", [Refuse(), Ask(), Permissions(deny("hang"))], ids=["refuse", "ask", "rule"])
async def test_a_call_that_was_cut_off_and_is_then_refused_has_an_unknown_outcome(build, policy):
    desk = Desk()
    hang = tool(desk.tools[-1].function, idempotent=True)
    run = build([call("hang")], tools=[hang], tuning=Tuning(grace_seconds=0)).agent("s").run("Go.")
    await anext(aiter(run))
    await desk.entered.wait()
    await run.suspend()
    with pytest.raises(Suspended):
        await run
    agent = build(["Done."], tools=[hang], middleware=[policy]).agent("s")
    for pending in (await agent.resume()).pending:
        await agent.deny(pending.call_id)
        await agent.resume()
    (told,) = await results(agent)
    assert told.startswith(OUTCOME_UNKNOWN) and "Not carried out" not in told


async def test_a_known_key_with_other_input_is_an_error_that_changes_nothing(build):
    agent = build([call("pay"), "Paid."], tools=Desk().tools).agent("s")
    paused = await agent.run([text("It is noon.", injection="meta"), "Pay A."], key="k")
    before = await agent.entries()
    with pytest.raises(KeyConflict):
        await agent.run("Pay B.", key="k")
    assert await agent.entries() == before
    assert await agent.run([text("It is one.", injection="meta"), "Pay A."], key="k") == paused


@pytest.mark.parametrize("retries", [0, 2])
async def test_after_an_invalid_output_a_resume_asks_the_model_again(build, retries):
    agent = build(["No."] * (retries + 1) + ["7"], tuning=Tuning(output_retries=retries)).agent("s")
    with pytest.raises(OutputInvalid):
        await agent.run("Go.", output=int)
    assert (await agent.resume(output=int)).output == 7


@pytest.mark.parametrize("limits", [[], [Limits(steps=1)]], ids=["refused", "never judged"])
async def test_an_answer_that_has_not_passed_the_gates_is_no_output(build, limits):
    gates = Gates(lambda run: [Failure("wrong", "answer", "mend it")])
    h = build(lambda request: "7")
    gated = h.agent("s", middleware=[gates, *limits])
    for agent in (gated, gated, h.agent("s")):
        result = await agent.run("Go.", output=int, key="k")
        assert (result.status, result.text, result.output, result.unchecked) == ("limit", "7", None, True)
    assert (await (await h.open("s")).resume(output=int)).output is None


async def test_a_key_in_a_traceback_or_an_instruction_reaches_no_log_store_or_model(
    build, monkeypatch, caplog, tmp_path
):
    def embed():
        raise RuntimeError(f"the script failed with --key {KEY}")

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    rules = code.instructions(Instructions(content=f"The key is {KEY}."))
    h = build([call("embed"), "Done."], tools=[embed], instructions=[rules])
    with caplog.at_level(logging.WARNING):
        await (agent := h.agent("s")).run("Go.")
    await h.close()
    assert "RuntimeError: the script failed with --key [API key]" in caplog.text
    assert "The key is [API key]." in agent.model.requests[0].system
    assert KEY not in caplog.text
    assert KEY.encode() not in (tmp_path / "sessions.db").read_bytes()
