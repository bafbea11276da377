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
    Usage is estimated from all that is sent; with a `window`, a larger request overflows.
    """

    def __init__(
        self, script: Iterable[Answer | Script] | Script, *, name: str = "scripted", window: int | None = None
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        self._window = window
        self._function: Script | None = None
        self._turns: deque[Answer | Script] = deque()
        if callable(script):
            self._function = script
        elif isinstance(script, str):
            self._turns.append(script)
        else:
            self._turns.extend(script)

    def window(self) -> int | None:
        return self._window

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        request = replace(request, messages=tuple(request.messages))
        self.requests.append(request)
        size = _tokens_in(request)
        if self._window and size > self._window:
            raise ContextOverflow(f"{size} tokens do not fit the scripted model's window of {self._window}")
        reply = _as_reply(await self._next_answer(request))
        for word in re.findall(r"\s*\S+|\s+", reply.text):
            on_delta(TextDelta(word))
        if not reply.usage.total_tokens:
            reply = replace(reply, usage=Usage(size, estimate_tokens(reply, reply.reasoning)))
        return replace(reply, model=reply.model or self.name)

    async def close(self) -> None:
        pass

    async def _next_answer(self, request: Request) -> Answer:
        turn: Answer | Script
        if self._function:
            turn = self._function
        elif self._turns:
            turn = self._turns.popleft()
        else:
            raise ModelError(f"the scripted model has no turn for request {len(self.requests)}: add one to its script")
        if not callable(turn):
            return turn
        answer = turn(request)
        return await answer if inspect.isawaitable(answer) else answer


def _tokens_in(request: Request) -> int:
    """All that a provider would count: the prompt, the tools, the messages and the reasoning that is replayed."""
    tools = map(str, request.tools)
    replies = [turn for turn in request.messages if isinstance(turn, Reply)]
    reasoning = [reply.reasoning for reply in replies if reply.id > request.replay_after]
    return estimate_tokens(request.system, *tools, *request.messages, *reasoning)


def _as_reply(answer: Answer) -> Reply:
    if isinstance(answer, Exception):
        raise answer
    if isinstance(answer, Reply):
        return answer
    parts = [answer] if isinstance(answer, str | ToolCall) else answer
    words = "".join(part for part in parts if isinstance(part, str))
    calls = tuple(part for part in parts if not isinstance(part, str))
    return Reply(words, calls)
