import pytest
from pydantic import BaseModel, Field

from durable import BuildChanged, ModelError, OutputInvalid, UsageError
from harness.testing import call
from tests.durable.kit import Desk, seen
from tests.support import provider as wire


class Verdict(BaseModel):
    score: int = Field(le=5)
    why: str = ""


async def test_validation_errors_go_back_to_a_model_that_refuses_a_forced_tool_choice(build, provider, api):
    provider.script = [wire.call("send"), wire.say('{"score": 9}', think="hm"), '{"score": 4}']
    agent = build(provider.model(api), tools=Desk().tools).agent("s")
    assert (await agent.run("Judge.", output=Verdict, key="k")).output == Verdict(score=4)
    assert '"maximum":5' in provider.requests[0].text and "- score:" in provider.requests[-1].last.text
    assert {request.tool_choice for request in provider.requests} == {"auto"}
    assert (await build().agent("s").run("Judge.", output=Verdict, key="k")).output == Verdict(score=4)


@pytest.mark.parametrize(
    "answer",
    [
        '{"score": 1, "why": "```"}',
        'Here:\n```json\n{"score": 1, "why": "```"}\n```\nThat is {all}.',
        '```json\r\n{"score": 1, "why": "```"}\r\n```',
        'Here it is: {"score": 1, "why": "```"}. Enjoy!',
    ],
)
async def test_a_fence_or_words_around_the_answer_cost_no_retry(build, answer):
    assert (await build([answer]).agent("s").run("Judge.", output=Verdict)).output == Verdict(score=1, why="```")


@pytest.mark.parametrize(("kind", "answer", "value"), [(list[int], "[1, 2]", [1, 2]), (bool, "false", False)])
async def test_any_type_that_pydantic_knows_will_do(build, kind, answer, value):
    assert (await build([answer]).agent("s").run("Go.", output=kind)).output == value


async def test_corrections_are_bounded_across_resumes_and_the_session_lives_on(build):
    agent = build(["no", "no", ModelError("down"), "no", "no", "Plain."]).agent("s")
    with pytest.raises(ModelError):
        await agent.run("Judge.", output=Verdict)
    with pytest.raises(OutputInvalid, match="3 corrections"):
        await agent.resume(output=Verdict)
    assert (await agent.run("Never mind.")).text == "Plain."


async def test_a_paused_run_needs_its_type_again(build):
    agent = build([call("pay"), '{"score": 2}'], tools=Desk().tools).agent("s")
    paused = await agent.run("Judge.", output=Verdict)
    assert paused.output is None
    await agent.approve(paused.pending[0].call_id)
    with pytest.raises(BuildChanged, match="output="):
        await agent.resume()
    assert (await agent.resume(output=Verdict)).output == Verdict(score=2)
    assert seen(agent.model.requests[-1]).count('"maximum"') == 1


async def test_a_type_first_given_at_resume_is_shown_to_the_model(build):
    agent = build([ModelError("down"), '{"score": 2}']).agent("s")
    with pytest.raises(ModelError):
        await agent.run("Judge.")
    await agent.resume(output=Verdict)
    assert '"maximum"' in seen(agent.model.requests[-1])


async def test_a_retry_of_an_earlier_run_needs_that_runs_type_and_not_the_latest(build):
    agent = build(["Plain.", "1", "Plain again.", "2"]).agent("s")
    await agent.run("Chat.")
    await agent.run("Count.", output=int)
    chat, _, count, _ = await agent.transcript()
    await agent.branch(chat.id)
    assert (await agent.resume()).text == "Plain again."
    await agent.branch(count.id)
    with pytest.raises(BuildChanged):
        await agent.resume()
    assert (await agent.resume(output=int)).output == 2


async def test_a_limit_gives_an_output_only_if_the_last_words_are_valid(build):
    harness = build(["Out of time.", '{"score": 3}'], max_steps=1)
    outcomes = [await harness.agent(name).run("Judge.", output=Verdict) for name in "ab"]
    assert [(result.status, result.output) for result in outcomes] == [("limit", None), ("limit", Verdict(score=3))]


def test_a_type_with_no_json_form_is_refused_at_once(build):
    with pytest.raises(UsageError, match="output="):
        build().agent("s").run("Go.", output=Desk)
