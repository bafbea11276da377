"""A real model behind a real server. Opt in with LLAMA_URL; docs/models.md says how to start one."""

import os
from dataclasses import replace

import pytest

from durable.entries import Reply, ToolResult
from durable.models import AnthropicModel, OpenAIChatModel, OpenAIModel
from harness import Harness, Middleware, tool

URL = os.environ.get("LLAMA_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = [pytest.mark.llama, pytest.mark.skipif(not URL, reason="LLAMA_URL is not set")]


class OneCall(Middleware):
    """A model small enough for this test keeps calling tools for as long as it is shown any."""

    async def wrap_model(self, run, request, next):
        answered = any(isinstance(turn, ToolResult) for turn in request.messages)
        return await next(replace(request, tools=()) if answered else request)


@pytest.mark.parametrize(("adapter", "path"), [(AnthropicModel, ""), (OpenAIModel, "/v1"), (OpenAIChatModel, "/v1")])
async def test_a_real_model_calls_a_tool_and_is_resumed_by_id(adapter, path, tmp_path):
    @tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return f"It is 17 degrees and foggy in {city}. Now tell the user in one plain sentence."

    def build():
        # Greedy, so that a small model does the same on every run.
        model = adapter("local", base_url=URL + path, api_key="none", max_tokens=80, extra={"temperature": 0})
        store = f"sqlite:///{tmp_path}/sessions.db"
        return Harness.new(model=model, tools=[get_weather], middleware=[OneCall()], store=store, max_steps=6)

    cities, first = [], build()
    answer = await first.agent("weather", tmp_path).run("What is the weather in Paris right now?")
    await first.close()
    assert cities == ["Paris"] and "17" in answer.text

    second = build()
    agent = await second.open("weather")
    result = await agent.run("How many degrees was that? Answer with the number.")
    entries = await agent.entries()
    await second.close()
    assert result.status == "completed" and result.text and cities == ["Paris"]
    # So small a model may answer wrongly. The server's cache shows that it was sent the same conversation again.
    *_, before, after = (entry.usage for entry in entries if isinstance(entry, Reply))
    assert after.input_tokens > after.cache_read_tokens >= before.input_tokens > 0
