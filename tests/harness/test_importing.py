from base64 import b64encode

import pytest

from durable import (
    File,
    Message,
    Reply,
    SessionExists,
    SessionNotFound,
    Setup,
    ToolResult,
    UsageError,
    WrongOwner,
    text,
)
from harness import AgentDef, Harness, Skill
from harness.testing import ScriptedModel
from resolvers import code
from tests.support.provider import APIS, Provider

PNG = File(b"\x89PNG\r\n\x1a\n", "image/png")
PDF = File(b"%PDF-1.7", "application/pdf", "paper.pdf")
PNG64, PDF64 = b64encode(PNG.data).decode(), b64encode(PDF.data).decode()
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG64}", f"data:application/pdf;base64,{PDF64}"


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *calls):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def function(id, arguments='{"what": "tide"}'):
    return {"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat():
    from openai.types.chat import ChatCompletionMessage

    image = {"type": "image_url", "image_url": {"url": PNG_URL}}
    paper = {"type": "file", "file": {"filename": "paper.pdf", "file_data": PDF_URL}}
    return [
        user([{"type": "text", "text": "When?"}, image, paper]),
        ChatCompletionMessage(**assistant("Looking.", function("c1"))),
        result("c1", "Noon."),
        assistant("At noon."),
    ]


def responses():
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

    image = {"type": "input_image", "image_url": PNG_URL}
    paper = {"type": "input_file", "filename": "paper.pdf", "file_data": PDF_URL}
    words = [{"type": "output_text", "text": "Looking.", "annotations": []}]
    return [
        user([{"type": "input_text", "text": "When?"}, image, paper]),
        ResponseOutputMessage(id="msg_1", type="message", role="assistant", status="completed", content=words),
        ResponseFunctionToolCall(type="function_call", call_id="c1", name="look", arguments='{"what": "tide"}'),
        {"type": "function_call_output", "call_id": "c1", "output": "Noon."},
        assistant("At noon."),
    ]


def messages():
    from anthropic.types import TextBlock, ToolUseBlock

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG64}}
    source = {"type": "base64", "media_type": "application/pdf", "data": PDF64}
    use = ToolUseBlock(type="tool_use", id="c1", name="look", input={"what": "tide"})
    return [
        user([{"type": "text", "text": "When?"}, image, {"type": "document", "title": "paper.pdf", "source": source}]),
        assistant([TextBlock(type="text", text="Looking."), use]),
        user([{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Noon."}]}]),
        assistant("At noon."),
    ]


AWKWARD = [
    {"role": "system", "content": "Be brief."},
    result("gone", "Stray."),
    assistant("Hello."),
    assistant("Anyone?"),
    user([{"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}]),
    {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "summary": [{"type": "x", "text": "Hm."}]},
    {"type": "web_search_call", "id": "ws_1"},
    assistant(None, function("same.id", "{broken"), function("same.id")),
    user("Hurry."),
    result("same.id", ""),
    user([{"type": "input_file", "filename": "a.zip", "file_data": "AAAA"}]),
    assistant([{"type": "thinking", "thinking": "So.", "signature": "sealed"}], function("same.id")),
]
TWO_TURNS = [user("One?"), assistant("1."), user("Two?"), assistant("2.")]


def look(what: str) -> str:
    """Look something up."""
    raise AssertionError("an imported call ran")


def harness(*script, **options):
    model = ScriptedModel(script)
    return Harness.new(model=model, store="memory://", seed=lambda env: [text("Seed.", injection="meta")], **options)


def last_request(h):
    return [turn.text for turn in h.options.model.requests[-1].messages]


@pytest.mark.parametrize("history", [chat, responses, messages])
async def test_each_format_gives_the_same_turns(history):
    session = await harness().session("s", missing_ok=True)
    assert await session.import_history(history()) == []
    asked, looking, found, answer = await session.transcript()
    assert asked.content == ("When?", PNG, PDF)
    assert (looking.text, [(c.name, c.arguments) for c in looking.calls]) == ("Looking.", [("look", {"what": "tide"})])
    assert (found.text, found.name, found.call_id) == ("Noon.", "look", looking.calls[0].call_id)
    assert (answer.text, answer.usage.total_tokens, (await session.info()).status) == ("At noon.", 0, "idle")


@pytest.mark.parametrize("tools", [[look], []])
@pytest.mark.parametrize("api", APIS)
async def test_the_next_request_is_valid(api, tools):
    with Provider(lambda seen: "Fine.") as provider:
        async with Harness.new(model=provider.model(api), store="memory://", tools=tools) as h:
            agent = h.agent("s")
            await agent.import_history([*AWKWARD, *chat(), *responses(), *messages()])
            assert (await agent.run("And now?")).text == (await agent.run("And then?")).text == "Fine."
    assert (provider.rejections, len(provider.requests)) == ([], 2)
    assert provider.requests[0].results[-3:] == ["Noon."] * 3
    assert b"sealed" not in provider.requests[0].raw


async def test_every_change_is_named():
    agent = harness().agent("s")
    assert await agent.import_history(AWKWARD) == [
        "messages[0]: a system message is kept for the model, and hidden from the transcript",
        "messages[1]: a result that has no call is kept for the model, and hidden from the transcript",
        "messages[4]: an image is replaced by a line that names it",
        "messages[5]: reasoning is kept only as far as it is readable, and is not sent to a model",
        "messages[6]: web_search_call, of a provider's own tool, is left out",
        "messages[7]: arguments that are not a JSON object are kept under 'input'",
        "messages[7]: a call of 'look' has no result, and is closed with an error",
        "messages[10]: a file of type application/zip is replaced by a line that names it",
        "messages[11]: reasoning is kept only as far as it is readable, and is not sent to a model",
        "messages[11]: a call of 'look' has no result, and is closed with an error",
    ]
    turns = await agent.transcript()
    assert [turn.text for turn in turns if isinstance(turn, Message)] == [
        "[Not imported: an image, https://example.invalid/a.png]",
        "Hurry.",
        "[Not imported: a file of type application/zip, a.zip]",
    ]
    assert [turn.reasoning for turn in turns if isinstance(turn, Reply)] == ["", "", "Hm.", "So."]
    assert [turn.is_error for turn in turns if isinstance(turn, ToolResult)] == [False, True, True]


@pytest.mark.parametrize(
    "bad",
    [
        "Hello.",
        {"role": "model", "content": "Hi."},
        {"role": "user", "parts": [{"text": "Hi."}]},
        {"type": "item_reference", "id": "msg_1"},
        user([{"type": "video"}]),
        user(7),
        user([{"type": "input_image", "image_url": "data:image/png;base64,???"}]),
        assistant([{"type": "tool_use", "id": "c", "name": "look", "input": {"what": object()}}]),
    ],
)
async def test_a_bad_message_imports_nothing(bad):
    h = harness()
    agent = h.agent("s")
    with pytest.raises(UsageError, match=r"messages\[4\]|JSON values only"):
        await agent.import_history([*TWO_TURNS, bad])
    assert await h.sessions() == []
    await agent.import_history(TWO_TURNS)
    assert len(await agent.transcript()) == 4


async def test_only_a_session_without_a_history_takes_one(tmp_path):
    h = harness("Hello.")
    ran, set_up = h.agent("ran"), h.agent("set-up")
    await ran.run("Hi.")
    await ran.branch(0)
    async with set_up.edit() as editor:
        editor.add(Setup(str(tmp_path)))
    await set_up.import_history(TWO_TURNS)
    for agent in (ran, set_up):
        with pytest.raises(SessionExists):
            await agent.import_history(TWO_TURNS)


async def test_an_import_belongs_to_the_agents_owner_and_bills_nothing():
    h = harness()
    opened = await h.open("opened", create=True, meta={"user": "ann"})
    with pytest.raises(WrongOwner):
        await h.agent("opened", meta={"user": "bob"}).import_history(TWO_TURNS)
    for agent in (opened, h.agent("made", meta={"user": "ann"})):
        await agent.import_history(TWO_TURNS)
        await agent.branch(0)
    assert await h.usage() == {}
    assert sorted(await h.erase(where={"user": "ann"})) == ["made", "opened"]


async def test_the_seed_goes_in_once_and_every_branch_keeps_the_history_before_it():
    h = harness("3.", "4.", "Again.", "Other.")
    await (await h.session("s", missing_ok=True)).import_history(TWO_TURNS)
    agent = await h.open("s")
    with pytest.raises(SessionNotFound, match="no run to resume"):
        await agent.resume()
    await agent.run("Three?")
    assert last_request(h) == ["One?", "1.", "Two?", "2.", "Seed.", "Three?"]
    _, _, two, _, three, _ = await agent.transcript()

    await agent.branch(three.parent)
    await agent.run("Four?")
    assert last_request(h) == ["One?", "1.", "Two?", "2.", "Seed.", "Four?"]
    await agent.branch(two.id)
    assert (await agent.resume()).text == (await agent.resume()).text == "Again."
    assert last_request(h) == ["One?", "1.", "Two?", "Seed."]
    fork = await agent.fork("t")
    await fork.branch(two.parent)
    await fork.run("Other?")
    assert last_request(h) == ["One?", "1.", "Seed.", "Other?"]


async def test_an_imported_question_is_answered_with_the_roles_skills():
    role = AgentDef(name="pilot", description="Flies.", prompt="Fly.", skills=("a",))
    skills = [code.skills(Skill(name="a", description="A.", body="Body."))]
    h = harness("1.", role="pilot", agents=[code.agents(role)], skills=skills)
    agent = h.agent("s")
    await agent.import_history([user("One?")])
    await agent.resume()
    assert last_request(h) == ["One?", "Seed.", '<skill name="a">\nBody.\n</skill>']


async def test_an_imported_history_can_be_compacted_before_its_first_run():
    h = harness("Notes.", "3.", "4.")
    agent = h.agent("s")
    await agent.import_history([user("Long. " * 2000), assistant("Long. " * 2000), *TWO_TURNS])
    await agent.compact()
    await agent.run("Three?")
    before = last_request(h)
    assert "Notes." in before[0]
    assert before[1:] == ["1.", "Two?", "2.", "Seed.", "Three?"]
    await agent.branch((await agent.transcript())[-2].parent)
    await agent.run("Four?")
    assert last_request(h) == [*before[:-1], "Four?"]
