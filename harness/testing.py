"""A scripted model, for testing a host with no network and no key."""

import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from durable import ContextOverflow, ModelError, Reply, Request, TextDelta, ToolCall, Usage, estimate_tokens
from durable.models import OnDelta

__all__ = ["ScriptedModel", "call"]

Answer: TypeAlias = str | ToolCall | Sequence[str | ToolCall] | Reply | Exception
Script: TypeAlias = Callable[[Request], Answer | Awaitable[Answer]]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script."""
    return ToolCall(tool, arguments)


class ScriptedModel:
    """Answers from a list of turns, in order, or from a function of the request. `requests` keeps what it was sent.

    A turn is text, a `call(...)`, a list of those, a `Reply`, an exception to raise, or a function that gives one.
    Usage is estimated from the text; with a `window`, a larger request overflows.
    """

    def __init__(
        self, script: Iterable[Answer | Script] | Script, *, name: str = "scripted", window: int | None = None
    ) -> None:
        self.name, self._window = name, window
        self.requests: list[Request] = []
        self._script = script if callable(script) else deque([script] if isinstance(script, str) else script)

    def window(self) -> int | None:
        return self._window

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        request = replace(request, messages=tuple(request.messages))
        self.requests.append(request)
        size = estimate_tokens(request.system, *request.messages)
        if self._window and size > self._window:
            raise ContextOverflow(f"{size} tokens do not fit the scripted model's window of {self._window}")
        if not self._script:
            raise ModelError(f"the scripted model has no turn for request {len(self.requests)}: add one to its script")
        turn = self._script if callable(self._script) else self._script.popleft()
        answer = turn(request) if callable(turn) else turn
        reply = _reply(await answer if inspect.isawaitable(answer) else answer)
        for word in re.findall(r"\s*\S+|\s+", reply.text):
            on_delta(TextDelta(word))
        usage = reply.usage if reply.usage.total_tokens else Usage(size, estimate_tokens(reply))
        return replace(reply, usage=usage, model=reply.model or self.name)

    async def close(self) -> None:
        pass


def _reply(answer: Answer) -> Reply:
    if isinstance(answer, Exception):
        raise answer
    if isinstance(answer, Reply):
        return answer
    parts = [answer] if isinstance(answer, str | ToolCall) else answer
    calls = tuple(part for part in parts if not isinstance(part, str))
    return Reply("".join(part for part in parts if isinstance(part, str)), calls)
