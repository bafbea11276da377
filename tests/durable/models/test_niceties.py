"""What an adapter asks for of its own accord, and does without where a server refuses it."""

import json

import pytest

from durable import AccessDenied, ReasoningDelta, RequestRejected, Usage
from tests.support.provider import Turn, call, fail, say, streamed
from tests.support.provider_talk import PNG, Talk
from tests.support.provider_types import misfits

MARK = {"type": "ephemeral"}
GATEWAY_CLAUDE = "anthropic/claude-sonnet-5.6"
FORBIDDEN = {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}


@pytest.mark.parametrize(
    ("api", "id", "sent", "refusal"),
    [
        ("openai-chat", None, b"stream_options", fail(422, {"message": FORBIDDEN})),
        ("openai-chat", GATEWAY_CLAUDE, b"cache_control", fail(400, "cache_control is not allowed")),
        ("openai", None, b'"include"', fail(400, {"message": "Not with this model.", "param": "include"})),
        ("openai", None, b'"summary"', fail(400, "You must be verified to generate reasoning summaries.")),
        ("anthropic", None, b'"thinking"', fail(400, "thinking.adaptive.display: Extra inputs are not permitted")),
    ],
)
async def test_a_field_that_a_server_refuses_is_left_out_from_then_on(provider, api, id, sent, refusal):
    provider.script = lambda seen: refusal if sent in seen.raw else "Ok."
    model = provider.model(api, id)
    assert [(await Talk(model).ask("Go.")).text for _ in range(2)] == ["Ok.", "Ok."]
    assert [sent in seen.raw for seen in provider.requests] == [True, False, False]


@pytest.mark.parametrize(
    "refusal",
    [fail(400, "Unexpected role 'user' after role 'tool'"), fail(500, "Conversation roles must alternate")],
)
async def test_a_template_that_refuses_a_user_after_a_result_is_served_under_any_name(build, provider, refusal):
    def look():
        return PNG

    def roles(seen):
        return " ".join(said.role for said in seen.messages)

    def script(seen):
        if "tool user" in roles(seen):
            return refusal
        return "Seen." if seen.results else call("look")

    provider.script = script
    agent = build(provider.model("openai-chat", "local"), tools=[look]).agent("s")
    assert [(await agent.run(words)).text for words in ("Look.", "Again.")] == ["Seen.", "Seen."]
    assert [roles(seen) for seen in provider.requests] == [
        "user",
        "user assistant tool user",
        "user assistant tool assistant user",
        "user assistant tool assistant user assistant user",
    ]


async def test_a_field_that_the_host_set_is_never_dropped(provider):
    provider.script = lambda _: fail(400, "Unknown parameter: 'stream_options'")
    with pytest.raises(RequestRejected, match="stream_options"):
        await Talk(provider.model("openai-chat", extra={"stream_options": {"include_usage": True}})).ask("Go.")
    assert all("stream_options" in seen.body for seen in provider.requests)


async def test_a_field_is_sent_again_if_leaving_it_out_did_not_help(provider):
    refusal = fail(400, "Unsupported value for reasoning.effort")
    provider.script = [refusal, refusal, "Ok."]
    talk = Talk(provider.model("openai", effort="odd"), "Go.")
    with pytest.raises(RequestRejected):
        await talk.ask()
    await talk.ask()
    assert [list(seen.body["reasoning"]) for seen in provider.requests] == [
        ["effort", "summary"],
        ["effort"],
        ["effort", "summary"],
    ]


async def test_where_the_top_level_cache_mark_is_refused_the_last_block_has_it(provider):
    refusal = fail(400, "cache_control: Extra inputs are not permitted")
    provider.script = lambda seen: refusal if "cache_control" in seen.body else say("Ok.", think="Hm.")
    talk = Talk(provider.model("anthropic"))
    await talk.ask("One.")
    await talk.ask("Two.")
    body = provider.requests[-1].body
    assert [message["content"][-1].get("cache_control") for message in body["messages"]] == [None, None, MARK]
    assert (body["system"][0]["cache_control"], len(provider.requests)) == (MARK, 3)


async def test_where_every_cache_mark_is_refused_none_is_sent(provider):
    provider.script = lambda seen: fail(400, "No prompt caching here.") if b"cache_control" in seen.raw else "Ok."
    assert (await Talk(provider.model("anthropic")).ask("Go.")).text == "Ok."


@pytest.mark.parametrize(
    ("api", "id", "extra", "expected"),
    [
        ("anthropic", "claude-opus-5-6", {}, {"type": "adaptive", "display": "summarized"}),
        ("anthropic", "us.anthropic.claude-sonnet-5-6", {}, {"type": "adaptive", "display": "summarized"}),
        ("anthropic", "claude-haiku-4-5-20251001", {}, None),
        ("anthropic", "claude-3-5-sonnet-20241022", {}, None),
        ("anthropic", "claude-haiku-5-5", {"thinking": {"type": "disabled"}}, {"type": "disabled"}),
        ("openai", "gpt-6.2-sol", {}, {"summary": "auto"}),
        ("openai", "gpt-6.2-sol", {"reasoning": None}, None),
        ("openai", "gpt-4.1", {}, None),
    ],
)
async def test_a_model_that_reasons_anyway_is_asked_to_show_it(provider, api, id, extra, expected):
    provider.script = ["Ok."]
    await Talk(provider.model(api, id, extra=extra)).ask("Go.")
    body = provider.requests[0].body
    assert body.get("thinking", body.get("reasoning")) == expected
    assert misfits(api, body) == []


async def test_the_parts_of_a_reasoning_summary_are_paragraphs(provider):
    delta = {"type": "response.reasoning_summary_text.delta", "output_index": 0}
    pieces = [delta | {"summary_index": at, "delta": text} for at, text in [(0, "Fir"), (0, "st."), (1, "Second.")]]
    item = {"type": "reasoning", "summary": [{"text": "First."}, {"text": "Second."}]}
    provider.script = [streamed(*pieces, {"type": "response.completed", "response": {"output": [item]}})]
    talk = Talk(provider.model("openai"))
    assert (await talk.ask("Go.")).reasoning == "First.\n\nSecond."
    assert talk.deltas == [ReasoningDelta(text) for text in ("Fir", "st.", "\n\n", "Second.")]


def marked_texts(seen):
    lists = [message["content"] for message in seen.body["messages"] if isinstance(message["content"], list)]
    return [(part["text"], part["cache_control"]) for parts in lists for part in parts if "cache_control" in part]


async def test_claude_through_openrouter_is_cached_up_to_the_prompt_and_up_to_the_end(provider):
    provider.script = [call("look"), "Seen.", "Ok."]
    talk = Talk(provider.model("openai-chat", GATEWAY_CLAUDE))
    await talk.ask("Go.")
    talk.answer("A heron.")
    await talk.ask()
    await talk.ask("And this?", PNG)
    assert [marked_texts(seen) for seen in provider.requests] == [
        [("Be brief.", MARK), (last, MARK)] for last in ("Go.", "A heron.", "And this?")
    ]


@pytest.mark.parametrize(
    ("id", "extra", "marks"),
    [
        (GATEWAY_CLAUDE, {"cache_control": {"ttl": "1h"}}, [MARK | {"ttl": "1h"}] * 2),
        (GATEWAY_CLAUDE, {"cache_control": None}, []),
        ("qwen/qwen3", {}, []),
    ],
)
async def test_cache_marks_at_a_gateway_follow_extra_and_are_for_claude_alone(provider, id, extra, marks):
    provider.script = ["Ok."]
    await Talk(provider.model("openai-chat", id, extra=extra)).ask("Go.")
    assert [mark for _, mark in marked_texts(provider.requests[0])] == marks


def in_container(expires_at):
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}},
        {"type": "tool_use", "id": "t", "name": "look", "input": {}},
    ]
    ending = {"stop_reason": "tool_use", "container": {"id": "box", "expires_at": expires_at}}
    starts = [{"type": "content_block_start", "index": at, "content_block": block} for at, block in enumerate(blocks)]
    return streamed(*starts, {"type": "message_delta", "delta": ending}, {"type": "message_stop"})


@pytest.mark.parametrize(
    ("expires_at", "extra", "expected"),
    [
        ("2999-01-01T00:00:00Z", {}, "box"),
        ("2999-01-01T00:00:00Z", {"container": {"skills": []}}, {"id": "box", "skills": []}),
        ("2001-01-01T00:00:00Z", {}, None),
    ],
)
async def test_a_container_goes_back_after_a_restart_until_it_expires(build, provider, expires_at, extra, expected):
    def look() -> str:
        return "A heron."

    provider.script = [in_container(expires_at), fail(401), "Seen."]
    with pytest.raises(AccessDenied):
        await build(provider.model(extra=extra), tools=[look]).agent("s").run("Go.")
    await build(provider.model(extra=extra), tools=[look]).agent("s").resume()
    assert [seen.body.get("container") for seen in provider.requests[1:]] == [expected, expected]
    assert misfits("anthropic", provider.requests[-1].body) == []


async def test_a_container_that_is_gone_costs_no_other_conversation_its_own(provider):
    provider.script = [in_container(None), fail(400, "container box is gone"), "Ok.", in_container(None), "Ok."]
    model = provider.model()
    for talk in (Talk(model), Talk(model)):
        await talk.ask("Go.")
        talk.answer("A heron.")
        await talk.ask()
    assert [seen.body.get("container") for seen in provider.requests] == [None, "box", None, None, "box"]


SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
FOUND = {"type": "text", "text": "Found."}


def searched(blocks, **usage):
    starts = [{"type": "content_block_start", "index": at, "content_block": block} for at, block in enumerate(blocks)]
    return streamed(
        {"type": "message_start", "message": {"usage": {"input_tokens": 60_000}}},
        *starts,
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage | {"output_tokens": 50}},
        {"type": "message_stop"},
    )


def searched_on_responses():
    output = [{"type": "web_search_call"}, {"type": "message", "content": [{"text": "Found."}]}]
    usage = {"input_tokens": 210_000, "output_tokens": 50}
    return Turn(raw=json.dumps({"status": "completed", "output": output, "usage": usage}).encode())


PASSES = [{"type": "message", "input_tokens": count, "output_tokens": 25} for count in (60_000, 150_000)]


@pytest.mark.parametrize(
    ("api", "turn", "size"),
    [
        ("anthropic", searched([*SEARCH, FOUND], input_tokens=210_000), 150_050),
        ("anthropic", searched([*SEARCH, *SEARCH, FOUND], input_tokens=210_000), 80_050),
        ("anthropic", searched([*SEARCH, FOUND], input_tokens=210_000, iterations=PASSES), 150_025),
        ("anthropic", searched([FOUND], input_tokens=210_000), 210_050),
        ("openai", searched_on_responses(), 105_050),
    ],
)
async def test_a_server_tools_passes_are_all_charged_but_are_not_the_contexts_size(build, provider, api, turn, size):
    provider.script = [turn]
    assert (await build(provider.model(api)).agent("s").run("Go.")).usage == Usage(210_000, 50)
    assert (await (await build().session("s")).log()).tokens == size
