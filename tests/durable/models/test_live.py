"""Real models behind real servers. `make test-live` runs these, as docs/reference/building.md describes."""

import json
import os
import struct
import zlib

import pytest
from pydantic import BaseModel

from durable import Compacted, File, PrefixChanged, ReasoningDelta, Reply
from durable.models import resolve
from harness import Tuning, tool

CHEAPEST = {"ANTHROPIC_API_KEY": "anthropic/claude-haiku-5-5", "OPENAI_API_KEY": "openai/gpt-6-luna"}
# These are read now, because every test starts with the providers' variables removed.
VARIABLES = {name: value for name, value in os.environ.items() if name.startswith(("ANTHROPIC_", "OPENAI_"))}
MODELS = os.environ.get("LIVE_MODELS", "").split() or [name for key, name in CHEAPEST.items() if VARIABLES.get(key)]
OPTIONS = {"max_tokens": 4000} | json.loads(os.environ.get("LIVE_OPTIONS") or "{}")

pytestmark = pytest.mark.skipif(not os.environ.get("LIVE"), reason="only `make test-live` calls real models")


@pytest.fixture(params=MODELS or [None])
def agent(request, build, monkeypatch):
    """Opens one session, each time through a new harness and model, as another process would."""
    if request.param is None:
        pytest.fail("set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name models in LIVE_MODELS", pytrace=False)
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    named = resolve(request.param)

    def agent(effort=None, **options):
        model = type(named)(named.id, effort=effort, **OPTIONS)
        return build(model, tuning=Tuning(), max_steps=3, **options).agent("live")

    return agent


def weather(asked, **options):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return f"It is 17 degrees and foggy in {city}. Now tell the user in one plain sentence."

    return tool(get_weather, **options)


def logbook(days):
    return " ".join(f"Day {day} was calm." for day in range(days))


def red_square():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * 64) * 64))
    return File(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""), "image/png", "square.png")


async def test_a_tool_is_called_and_its_result_is_read(agent):
    asked = []
    session = agent(tools=[weather(asked)])
    await session.run("What is the weather in Paris right now?")
    assert "Paris" in asked[0]
    # A small model may make nothing of the result, but the provider's count shows that it was read.
    calling, answering, *_ = [turn for turn in await session.transcript() if isinstance(turn, Reply)]
    assert answering.usage.input_tokens > calling.usage.input_tokens + 20


async def test_a_paused_run_is_resumed_by_another_harness(agent):
    asked = []
    tools = [weather(asked, approval=True)]
    paused = await agent(tools=tools).run("What is the weather in Paris right now?")
    assert (paused.status, asked) == ("paused", [])
    later = agent(tools=tools)
    await later.approve(paused.pending[0].call_id)
    await later.resume()
    assert len(asked) == 1
    assert len([turn for turn in await later.transcript() if isinstance(turn, Reply)]) >= 2


async def test_thinking_is_shown_and_is_taken_back_in_the_next_run(agent):
    run = agent(effort="high").run("How many primes lie between 100 and 150? Think it through, then give the number.")
    assert [event async for event in run if isinstance(event, ReasoningDelta)]
    later = agent(effort="high")
    assert (await later.run("Which is the smallest of them?")).text
    assert not [entry for entry in await later.entries() if isinstance(entry, PrefixChanged)]


async def test_an_image_is_seen(agent):
    result = await agent().run(["What colour is this square? Answer in one word.", red_square()])
    assert "red" in result.text.lower()


async def test_a_typed_answer_validates(agent):
    class Capital(BaseModel):
        city: str

    result = await agent().run("Which city is the capital of France?", output=Capital)
    assert result.output == Capital(city="Paris")


async def test_a_run_goes_on_after_a_compaction(agent):
    session = agent()
    await session.run("My boat is called Petrel. Tell me a story about it, in 300 words.")
    await session.run("Now tell me how sails work, in 300 words.")
    await session.run("Just say OK.")
    await session.compact("the name of the boat alone, in one sentence")
    assert [entry for entry in await session.entries() if isinstance(entry, Compacted)]
    assert (await session.run("What is my boat called?")).text


async def test_a_later_request_is_a_cache_hit(agent):
    # A hosted model may cache no prefix under 4,096 tokens. A local one caches any, and reads slowly.
    is_hosted = agent().model.window() is not None
    days, least = (800, 4096) if is_hosted else (60, 300)
    await agent().run(f"{logbook(days)} Just say OK.")
    later = [await agent().run("Say OK once more.") for _ in range(2)]
    assert max(result.usage.cache_read_tokens for result in later) > least
