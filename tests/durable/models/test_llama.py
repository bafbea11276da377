"""A real model behind a real server. Opt in with LLAMA_URL; docs/models.md says how to start one."""

import os

import pytest

from durable.entries import Reply, ToolResult
from durable.models import AnthropicModel, OpenAIChatModel, OpenAIModel

URL = os.environ.get("LLAMA_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = [pytest.mark.llama, pytest.mark.skipif(not URL, reason="LLAMA_URL is not set")]


@pytest.mark.parametrize(("adapter", "path"), [(AnthropicModel, ""), (OpenAIModel, "/v1"), (OpenAIChatModel, "/v1")])
async def test_a_real_model_calls_a_tool_and_remembers_it_when_resumed_by_id(adapter, path, tmp_path):
    from harness import Harness, tool

    @tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "It is 17 degrees and foggy."

    def build():
        # Greedy, so that a small model does the same on every run.
        model = adapter("local", base_url=URL + path, api_key="none", max_tokens=80, extra={"temperature": 0})
        return Harness.new(model=model, tools=[get_weather], store=f"sqlite:///{tmp_path}/sessions.db", max_steps=3)

    cities, first = [], build()
    await first.agent("weather", tmp_path).run("What is the weather in Paris? Use get_weather.")
    await first.close()
    assert cities[0] == "Paris"

    second = build()
    agent = await second.open("weather")
    result = await agent.run("How many degrees did you say it is?")
    entries = await agent.entries()
    await second.close()
    assert "17" in result.text
    assert any(isinstance(entry, ToolResult) and not entry.is_error for entry in entries)
    assert all(entry.usage.input_tokens and entry.usage.output_tokens for entry in entries if isinstance(entry, Reply))
