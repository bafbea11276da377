"""What particular models and their chat templates insist on, or send."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from durable import AccessDenied, Middleware, ReasoningDelta, Reply, TextDelta, ToolCall, tool
from tests.support.provider import Call, Turn, call, fail, say, streamed
from tests.support.provider_talk import PDF, PNG, Talk


def roles(seen):
    return [message["role"] for message in seen.body["messages"]]


async def test_user_and_assistant_alternate_through_a_failure_a_restart_and_a_compaction(build, provider):
    provider.script = lambda seen: fail(401) if seen.last.text.endswith("Lost.") else "Ok."
    model = provider.model("openai-chat", "gemma-3")
    await build(model).agent("s").run("word " * 500)
    with pytest.raises(AccessDenied):
        await build(model).agent("s").run("Lost.")
    agent = build(model).agent("s")
    await agent.run("Again.")
    assert roles(provider.requests[0]) == ["system", "user"]
    assert provider.requests[-1].last.text == "Lost.\n\nAgain."
    await agent.compact()
    assert (await agent.run("Last.")).text == "Ok."


async def test_messages_stay_merged_when_middleware_edits_the_reply(build, provider):
    class Shout(Middleware):
        async def wrap_model(self, run, request, next):
            reply = await next(request)
            return replace(reply, text=reply.text.upper())

    provider.script = lambda _: "Ok."
    for _ in range(2):
        await build(provider.model("openai-chat", "gemma-3"), middleware=[Shout()]).agent("s").run("Go.")
    assert roles(provider.requests[-1]) == ["system", "user", "assistant", "user"]


async def test_messages_that_an_earlier_version_sent_apart_stay_apart_and_later_ones_are_merged(provider):
    provider.script = lambda _: "Ok."
    model = provider.model("openai-chat")
    talk = Talk(model, "Seed.", "Go.", Reply(text="Done.", model=model.name))
    await talk.ask("One.", "Two.")
    talk.cache.clear()
    await talk.ask("Three.")
    first, second = provider.requests
    assert [said.text for said in first.messages] == ["Seed.", "Go.", "Done.", "One.\n\nTwo."]
    assert second.raw.startswith(first.raw.removesuffix(b"]}"))


@pytest.mark.parametrize(("model", "replay_after"), [("openai-chat/other", 0), ("openai-chat/gemma-3", 4)])
async def test_an_earlier_versions_messages_are_merged_where_there_is_no_request_to_repeat(
    provider, model, replay_after
):
    provider.script = ["Ok."]
    talk = Talk(provider.model("openai-chat", "gemma-3"), "Seed.", "Go.", Reply(text="Done.", model=model))
    talk.settings["replay_after"] = replay_after
    await talk.ask("More.")
    assert roles(provider.requests[0]) == ["system", "user", "assistant", "user"]


async def test_ministral_gets_turns_that_alternate_after_a_result_with_an_image(provider):
    provider.script = [call("look"), "Seen."]
    talk = Talk(provider.model("openai-chat", "ministral-3:8b"))
    await talk.ask("Go.")
    talk.answer(PNG)
    await talk.ask("Well?")
    assert roles(provider.requests[1]) == ["system", "user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(("id", "kind"), [("mistral-large-latest", "document_url"), ("mistralai/mistral", "file")])
async def test_a_pdf_goes_to_mistrals_own_api_as_a_document_url(provider, id, kind):
    provider.script = ["Read."]
    await Talk(provider.model("openai-chat", id)).ask(PDF)
    assert [part["type"] for part in provider.requests[0].body["messages"][1]["content"]] == [kind]


@pytest.mark.parametrize(
    ("written", "reasoning", "answer"),
    [
        ('<think>Is 1 <2? {"a": </think>\n\n{"a": 1}', 'Is 1 <2? {"a":', '{"a": 1}'),
        ("\n<think>\n\n</think>\n\nHi.", "", "Hi."),
        ("<think>Cut of", "Cut of", ""),
        ("Write <think> and </think> around it.", "", "Write <think> and </think> around it."),
        ("<thing> is a tag.", "", "<thing> is a tag."),
        ("<", "", "<"),
    ],
)
async def test_think_tags_are_reasoning_however_the_text_is_split(provider, written, reasoning, answer):
    for size in (1, 3, len(written)):
        pieces = [written[at : at + size] for at in range(0, len(written), size)]
        events = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
        provider.script = [streamed(*events, {"choices": [{"finish_reason": "stop"}]}, "[DONE]")]
        talk = Talk(provider.model("openai-chat"))
        reply = await talk.ask("Go.")
        assert (reply.reasoning, reply.text) == (reasoning, answer)
        assert "".join(delta.text for delta in talk.deltas if isinstance(delta, TextDelta)) == answer
        assert "".join(delta.text for delta in talk.deltas if isinstance(delta, ReasoningDelta)).strip() == reasoning


@pytest.mark.parametrize("written", ["<think>Hm.</think>Six.", "Hm.\n</think>\n\nSix."])
async def test_a_local_models_think_tags_are_understood_on_every_api(provider, api, written):
    provider.script = [written]
    reply = await Talk(provider.model(api, "qwen3")).ask("Go.")
    assert (reply.reasoning, reply.text) == ("Hm.", "Six.")


@pytest.mark.parametrize(("id", "think"), [("claude-sonnet-5-6", ""), ("qwen3", "Really.")])
async def test_think_tags_are_text_from_a_model_that_reasons_in_another_way(provider, api, id, think):
    provider.script = [say("<think>Hm.</think>Six.", think=think)]
    talk = Talk(provider.model(api, id))
    reply = await talk.ask("Go.")
    assert (reply.reasoning, reply.text) == (think, "<think>Hm.</think>Six.")
    assert "".join(delta.text for delta in talk.deltas if isinstance(delta, TextDelta)) == reply.text


async def test_reasoning_in_tags_goes_back_in_tags_with_its_calls(provider):
    provider.script = [Turn("<think>\nLook.\n</think>\n\n", calls=(Call("look"),)), "Seen."]
    talk = Talk(provider.model("openai-chat"))
    await talk.ask("Go.")
    talk.answer("A heron.")
    await talk.ask()
    assert provider.requests[1].messages[1].text == "<think>\nLook.\n</think>\n\n"


@pytest.mark.parametrize("id", ["local", "anthropic/claude-sonnet-5.6"])
async def test_a_tool_whose_parameters_are_not_named_in_ascii_works_and_requests_only_grow(build, provider, api, id):
    @tool
    def measure(größe: int, 城市: str, 国家: str, unit: str) -> str:
        return f"{größe} {unit} in {城市}, {国家}"

    def script(seen):
        if seen.last.role == "tool":
            return seen.last.text
        sent = next(sent for sent in seen.body["tools"] if "measure" in json.dumps(sent))
        schema = sent.get("input_schema") or sent.get("function", sent)["parameters"]
        assert schema["required"] == list(schema["properties"])
        assert "城市" in json.dumps(schema, ensure_ascii=False)
        made.append(dict(zip(schema["properties"], [3, "Xi'an", "China", "km"], strict=True)))
        return call("measure", **made[-1])

    made = []
    provider.script = script
    for _ in range(2):
        agent = build(provider.model(api, id, extra={"cache_control": None}), tools=[measure]).agent("s")
        assert (await agent.run("Go.")).text == "3 km in Xi'an, China"
    assert [said.calls[0].arguments for said in provider.requests[-1].messages if said.calls] == made
    logged = [turn.calls[0] for turn in await agent.transcript() if isinstance(turn, Reply) and turn.calls]
    assert list(logged[0].arguments) == ["größe", "城市", "国家", "unit"]
    for earlier, later in pairwise(provider.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))


async def test_an_argument_that_is_no_parameter_goes_back_as_it_came(provider):
    provider.script = ["Ok."]
    talk = Talk(provider.model("anthropic"), "Go.", Reply(calls=(ToolCall("look", {"größe": 1}),)))
    talk.answer("No such parameter.")
    await talk.ask()
    assert provider.requests[0].messages[1].calls[0].arguments == {"größe": 1}
