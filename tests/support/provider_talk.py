"""A conversation with an adapter and no loop around it, for testing the adapter alone."""

from dataclasses import replace
from uuid import uuid4

from durable import File, Reply, ToolResult, message
from durable.models import Request, ToolSpec

PNG = File(b"\x89PNG\r\n\x1a\n", "image/png", "dot.png")
PDF = File(b"%PDF-1.7", "application/pdf", "paper.pdf")
TOOLS = (ToolSpec("look", "Look something up.", {"type": "object", "properties": {"what": {"type": "string"}}}),)


class Talk:
    def __init__(self, model, *opening):
        self.model, self.turns, self.deltas, self.cache = model, [], [], {}
        self.settings = {"system": "Be brief.", "tools": TOOLS}
        self.add(*opening)

    def add(self, *turns):
        for turn in turns:
            turn = message(turn) if isinstance(turn, str | File) else turn
            if isinstance(turn, Reply):
                turn = replace(turn, calls=tuple(replace(c, call_id=c.call_id or uuid4().hex) for c in turn.calls))
            self.turns.append(replace(turn, id=len(self.turns) + 1))

    def answer(self, *content, is_error=False):
        """Answer the last reply's calls, the last call first."""
        self.add(*(ToolResult(content, c.call_id, c.name, is_error) for c in reversed(self.turns[-1].calls)))

    async def ask(self, *turns):
        self.add(*turns)
        request = Request(self.model, messages=self.turns, cache=self.cache, **self.settings)
        self.add(await self.model.complete(request, self.deltas.append))
        return self.turns[-1]
