import asyncio
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from durable import (
    File,
    FileRejected,
    ReasoningDelta,
    Reply,
    StaleReasoning,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
    message,
)
from durable.models import ToolSpec
from tests.support.provider import APIS, Call, Provider, Turn, call, say
from tests.support.provider_talk import PDF, PNG, Talk
from tests.support.provider_types import misfits

every_api = pytest.mark.parametrize("api", APIS)
THOUGHTFUL = Turn("Looking.", think="I should look.", calls=(Call("look", {"what": "a"}), Call("look", {"what": "b"})))


def wire(seen):
    return seen.body.get("messages") or seen.body["input"]


@every_api
async def test_a_tool_calling_turn_is_streamed_and_replayed_with_its_reasoning(api):
    with Provider([replace(THOUGHTFUL, usage=(100, 7), cached=60), "Found."]) as provider:
        talk = Talk(provider.model(api))
        reply = await talk.ask("Find a and b.")
        assert (reply.text, reply.reasoning, reply.stop) == ("Looking.", "I should look.", "end")
        assert (reply.usage, reply.model) == (Usage(100, 7, 60), talk.model.name)
        assert [(c.name, c.arguments) for c in reply.calls] == [("look", {"what": "a"}), ("look", {"what": "b"})]
        assert "".join(d.text for d in talk.deltas if isinstance(d, TextDelta)) == reply.text
        assert "".join(d.text for d in talk.deltas if isinstance(d, ReasoningDelta)) == reply.reasoning
        assert "Looking" not in repr(reply.native) and "what" not in repr(reply.native)
        talk.answer("here")
        assert (await talk.ask()).native is None
    seen = provider.requests[1]
    assert (seen.system, seen.tools, seen.results) == ("Be brief.", ["look"], ["here", "here"])
    assert seen.messages[1].reasoned and seen.messages[1].text == "Looking."
    assert [said.call_id for said in seen.messages[2:]] == ["call_1_0", "call_1_1"]
    assert reply.calls[0].call_id.encode() not in seen.raw


@every_api
async def test_reasoning_from_before_the_mark_is_not_replayed(api):
    with Provider(lambda _: THOUGHTFUL) as provider:
        talk = Talk(provider.model(api))
        first = await talk.ask("Go.")
        talk.answer("ok")
        talk.settings |= {"system": "A new prompt.", "replay_after": first.id}
        await talk.ask()
        talk.answer("ok")
        await talk.ask()
    assert [said.reasoned for said in provider.requests[-1].messages if said.role == "assistant"] == [False, True]


async def test_a_changed_prefix_with_no_mark_is_reported_as_stale_reasoning():
    with Provider([say("Hi.", think="Greet.")]) as provider:
        talk = Talk(provider.model("anthropic"))
        await talk.ask("Hello.")
        talk.settings["system"] = "A new prompt."
        with pytest.raises(StaleReasoning):
            await talk.ask("Again.")


@every_api
async def test_reasoning_goes_only_to_the_endpoint_that_made_it(api):
    with Provider([THOUGHTFUL]) as first, Provider(["Fine."]) as second:
        talk = Talk(first.model(api))
        await talk.ask("Go.")
        talk.answer("ok")
        talk.model = second.model(api)
        await talk.ask()
    assert b"I should look" not in second.requests[0].raw


async def test_thinking_is_kept_between_claude_models():
    with Provider([say("Hi.", think="Greet."), "Bye."]) as provider:
        talk = Talk(provider.model("anthropic"))
        await talk.ask("Hello.")
        talk.model = provider.model("anthropic", "claude-opus-5-6")
        await talk.ask("Bye.")
    assert provider.requests[1].messages[1].reasoned


@every_api
@pytest.mark.parametrize(
    ("arguments", "stop", "advice"),
    [
        ('{"what": "a", "more": "hal', "length", "cut off"),
        ("", "length", "cut off"),
        ('{"what": ', "end", "valid JSON"),
        ('["a"]', "end", "JSON object"),
        ('{"what": NaN}', "end", "valid JSON"),
    ],
)
async def test_a_broken_call_carries_an_error_and_replays_as_a_valid_call(api, arguments, stop, advice):
    with Provider([Turn(calls=(Call("look", {"what": "a"}), Call("look", arguments)), stop=stop), "Ok."]) as provider:
        talk = Talk(provider.model(api))
        reply = await talk.ask("Go.")
        assert [(c.arguments, bool(c.error)) for c in reply.calls] == [({"what": "a"}, False), ({}, True)]
        assert advice in reply.calls[1].error and reply.stop == stop
        talk.answer("no")
        assert (await talk.ask()).text == "Ok."


async def test_a_paused_turn_is_resent_as_it_is_and_survives_being_interrupted():
    pause = say("Searching.", think="Search.", stop="pause")
    with Provider([pause, pause, say("Stopped.", think="Stop."), "Bye."]) as provider:
        talk = Talk(provider.model("anthropic"))
        assert (await talk.ask("News?")).stop == "pause"
        await talk.ask()
        assert wire(provider.requests[1])[-1]["content"][-1]["input"] == {"query": "news"}
        await talk.ask("Never mind.")
        talk.cache.clear()
        assert (await talk.ask("Bye.")).text == "Bye."


@every_api
async def test_files_reach_the_model_from_messages_and_results(api):
    with Provider([call("look"), "Seen."]) as provider:
        talk = Talk(provider.model(api))
        await talk.ask(message("See:", PNG, PDF, File("naïve = 1".encode(), "application/octet-stream", "a.toml")))
        talk.answer(PNG)
        await talk.ask()
    seen = provider.requests[1]
    assert [kind for said in seen.messages for kind in said.files] == ["image/png", "application/pdf", "image/png"]
    assert '<file name="a.toml">\nnaïve = 1\n</file>' in seen.messages[0].text


@every_api
@pytest.mark.parametrize("file", [File(b"PK\3\4\0", "application/zip", "a.zip"), File(b"not a picture", "image/png")])
async def test_a_file_that_cannot_be_read_is_named_and_the_session_goes_on_without_it(api, file):
    with Provider(["Nice.", "Fine."]) as provider:
        talk = Talk(provider.model(api))
        await talk.ask(PNG)
        with pytest.raises(FileRejected) as caught:
            await talk.ask(PNG, file)
        assert caught.value.entry_ids == (4,)
        talk.turns[3] = replace(talk.turns[3], content=("withheld",))
        assert (await talk.ask()).text == "Fine."


@every_api
async def test_any_unicode_crosses_the_wire(api):
    odd = "a\u2028b\x85c\r\nd\0 🙂"
    with Provider([Turn(odd + "\ud83d", calls=(Call("look", {"what": odd + "\udc00"}),))]) as provider:
        reply = await Talk(provider.model(api)).ask(odd + "\ud83d")
    assert reply.text == reply.calls[0].arguments["what"] == provider.requests[0].last.text == odd + "\ufffd"


class Tree(BaseModel):
    children: list["Tree"]


@every_api
async def test_schemas_get_a_plain_object_at_the_root(api):
    either = {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "string"}}}]}
    with Provider(["Ok."]) as provider:
        talk = Talk(provider.model(api))
        talk.settings["tools"] = (ToolSpec("tree", "", Tree.model_json_schema()), ToolSpec("either", "", either))
        await talk.ask("Go.")
    tools = [tool.get("function", tool) for tool in provider.requests[0].body["tools"]]
    assert [set(t.get("parameters", t.get("input_schema"))["properties"]) for t in tools] == [{"children"}, {"a", "b"}]


@every_api
async def test_an_empty_prompt_and_no_tools_are_left_out_and_forbidding_calls_keeps_the_tools(api):
    with Provider(["One.", "Two."]) as provider:
        talk = Talk(provider.model(api))
        talk.settings["tool_choice"] = "none"
        await talk.ask("Go.")
        talk.settings |= {"system": " ", "tools": ()}
        await talk.ask("Go.")
    first, second = provider.requests
    assert (first.tools, first.tool_choice) == (["look"], "none")
    assert misfits(api, first.body) == misfits(api, second.body) == []
    assert b"system" not in second.raw and b"tool" not in second.raw


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("anthropic", {"max_tokens": 99, "output_config": {"effort": "low"}, "cache_control": {"type": "ephemeral"}}),
        ("openai", {"max_output_tokens": 99, "reasoning": {"effort": "low", "summary": "auto"}, "store": False}),
        ("openai-chat", {"max_tokens": 99, "reasoning_effort": "low"}),
    ],
)
async def test_settings_reach_the_provider(api, expected):
    with Provider(["Ok."]) as provider:
        model = provider.model(api, effort="low", max_tokens=99, extra={"service_tier": "auto"}, headers={"x-a": "b"})
        await Talk(model).ask("Go.")
    assert (expected | {"service_tier": "auto"}).items() <= provider.requests[0].body.items()
    assert provider.requests[0].headers["x-a"] == "b"
    assert misfits(api, provider.requests[0].body) == []


async def test_extra_merges_objects_appends_lists_and_removes_with_none():
    search = {"type": "web_search_20250305", "name": "web_search"}
    with Provider(["One.", "Two."]) as provider:
        await Talk(provider.model(extra={"tools": [search], "cache_control": {"ttl": "1h"}})).ask("Go.")
        await Talk(provider.model(extra={"cache_control": None})).ask("Go.")
    body = provider.requests[0].body
    assert [tool["name"] for tool in body["tools"]] == ["look", "web_search"]
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert b"cache_control" not in provider.requests[1].raw


@pytest.mark.parametrize(
    ("id", "expected"),
    [
        ("deepseek-chat", b'"reasoning_content":""'),
        ("gemini-3-pro", b"skip_thought_signature_validator"),
        ("mistral-large", b'"id":"call00000"'),
    ],
)
async def test_another_models_calls_are_dressed_as_picky_servers_want(id, expected):
    with Provider(["Ok."]) as provider:
        talk = Talk(provider.model("openai-chat", id), "Go.", Reply(calls=(ToolCall("look", {}, provider_id="t_1"),)))
        talk.answer("ok")
        await talk.ask()
    assert expected in provider.requests[0].raw


@every_api
async def test_a_turn_is_encoded_once(api):
    class Counted(str):
        reads = 0

        def strip(self):
            Counted.reads += 1
            return super().strip()

    with Provider(lambda _: "Ok.") as provider:
        talk = Talk(provider.model(api), Counted("Hello."))
        for _ in range(3):
            await talk.ask("More.")
    assert Counted.reads == 1


texts = st.sampled_from(["", " \n", "words", "trailing "])
contents = st.lists(texts | st.sampled_from([PNG, PDF]), max_size=2).map(tuple)
names = st.sampled_from(["look", "", "multi_tool_use.parallel", "é" * 200])
ids = st.sampled_from(["", "call_0", "call00001", "a+/=", "x" * 70])
calls = st.lists(st.builds(Call, names, st.sampled_from([{}, {"what": "a"}, '{"wh']), ids), max_size=3).map(tuple)
turns = st.builds(Turn, texts, st.sampled_from(["", "Hm."]), calls, st.sampled_from(["end", "length", "pause"]))
steps = st.tuples(st.sampled_from(APIS), st.lists(contents, max_size=2), turns, contents, st.booleans())


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(steps, min_size=1, max_size=7), st.booleans())
def test_every_history_is_accepted_grows_only_and_encodes_the_same_after_a_restart(steps, reply_first):
    async def run(provider):
        models, before = {api: provider.model(api) for api in APIS}, {}
        talk = Talk(None, *([Reply(text="Welcome.")] if reply_first else []))
        for api, inputs, turn, result, edited in steps:
            turn = replace(turn, stop="end") if turn.stop == "pause" and (api != "anthropic" or turn.calls) else turn
            provider.script = [turn, turn]
            talk.model = models[api]
            talk.add(*(message(*content) for content in inputs))
            restarted = Talk(talk.model, *talk.turns)
            await restarted.ask()
            reply = await talk.ask()
            assert provider.requests[-1].raw == provider.requests[-2].raw
            # Only a server that sent `reasoning_content` gets it back.
            assert [m for m in misfits(api, provider.requests[-1].body) if "reasoning_content" not in m] == []
            sent = wire(provider.requests[-1])
            if "server_tool_use" not in json.dumps(before.get(api)):
                assert sent[: len(before.get(api, []))] == before.get(api, [])
            before[api] = sent
            talk.turns[-1] = replace(reply, native=None) if edited else reply
            talk.answer(*result, is_error=edited)

    with Provider() as provider:
        asyncio.run(run(provider))


@every_api
async def test_a_call_with_no_result_and_a_result_with_no_call_are_still_accepted(api):
    with Provider(["Ok."]) as provider:
        await Talk(provider.model(api)).ask(ToolResult(("stray",), "gone"), Reply(calls=(ToolCall("look", {}),)), "Go.")
    assert [said.role for said in provider.requests[0].messages] == ["user", "assistant", "tool", "user"]


async def test_a_paused_turn_that_another_provider_finished_is_accepted():
    with Provider([say(stop="pause"), "Finished.", "Ok."]) as provider:
        talk = Talk(None, "News?")
        for api in ("anthropic", "openai", "anthropic"):
            talk.model = provider.model(api)
            await talk.ask()
    assert b"server_tool_use" not in provider.requests[-1].raw


async def test_ollama_is_sent_no_tools_when_it_must_answer_because_it_ignores_tool_choice():
    asked = {"id": "call_1", "function": {"name": "look", "arguments": "{}"}}
    choice = {"message": {"tool_calls": [asked]}, "finish_reason": "tool_calls"}
    body = json.dumps({"system_fingerprint": "fp_ollama", "choices": [choice]}).encode()
    with Provider([Turn(raw=body), "Seen.", "Done."]) as provider:
        talk = Talk(provider.model("openai-chat"), "Look.")
        await talk.ask()
        talk.answer("A heron.")
        await talk.ask()
        talk.settings["tool_choice"] = "none"
        await talk.ask("Finish.")
    assert [seen.tools for seen in provider.requests] == [["look"], ["look"], []]
