"""Small parts that many of the runtime's tests share."""

import asyncio

from durable import ToolResult, tool


class Desk:
    """Tools that note what they did in `done`. `hang` waits until `go` is set."""

    def __init__(self):
        self.done, self.entered, self.go = [], asyncio.Event(), asyncio.Event()

        async def act(label: str = "") -> str:
            self.done.append(label)
            return f"did {label}"

        async def hang(label: str = "") -> str:
            self.entered.set()
            await self.go.wait()
            return await act(label)

        self.tools = [tool(act, name="send"), tool(act, name="pay", approval=True), tool(hang)]


async def results(agent):
    return [turn.text for turn in await agent.transcript() if isinstance(turn, ToolResult)]


async def texts(agent):
    return [turn.text for turn in await agent.transcript()]


async def stored(agent, kind):
    return [entry for entry in await agent.entries() if isinstance(entry, kind)]


def seen(request):
    """All the text in a scripted model's request."""
    return "\n".join(turn.text for turn in request.messages)
