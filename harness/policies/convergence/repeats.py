"""Noticing that the model makes the same call again and again, and learns nothing from it."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from durable import (
    AnyTool,
    Entry,
    Message,
    Middleware,
    NextModel,
    Reply,
    Request,
    RunContext,
    ToolCall,
    ToolResult,
    UsageError,
)
from harness.policies.diagnosis import Origin, unknown_names
from harness.policies.scope import names
from resolvers import Diagnostic


class StopRepeats(Middleware):
    """Warns the model when a call has given the same result `times` times, with nothing new learned in between.

    One more repeat ends the run. Name tools that are meant to be polled in `ignore`.
    """

    def __init__(self, times: int = 3, *, ignore: Collection[str] = ()) -> None:
        if not isinstance(times, int) or times < 2:
            raise UsageError(f"StopRepeats takes a whole number from 2, not {times!r}")
        self._times = times
        self._ignore = names("ignore", ignore)
        self._origin = Origin.of_caller()

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        return unknown_names("StopRepeats(ignore=)", self._ignore, tools, self._origin)

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return await next(request)
        if self not in run.locals:
            run.locals[self] = _Repeats(self._ignore)
        repeats: _Repeats = run.locals[self]
        repeats.catch_up(run.entries)
        name, count = repeats.worst()
        fact = f"the same {name} call gave the same result {count} times"
        if count > self._times:
            request = run.last_answer(request, fact)
        elif count == self._times:
            request = run.tell(request, f"No progress: {fact}. Try another way, or answer. A repeat ends the run.")
        return await next(request)


class _Outcome(NamedTuple):
    """A call with its result."""

    tool: str
    fingerprint: int


class _Repeats:
    """How often each outcome has come since anything new was learned. Equal calls within one reply count once."""

    def __init__(self, ignore: Collection[str]) -> None:
        self._ignore = ignore
        self._entries_read = 0
        self._calls: dict[str, ToolCall] = {}
        self._this_step: set[_Outcome] = set()
        self._ever_seen: set[_Outcome] = set()
        self._counts: Counter[_Outcome] = Counter()

    def catch_up(self, entries: Sequence[Entry]) -> None:
        for entry in entries[self._entries_read :]:
            if isinstance(entry, Reply):
                self._close_step()
                self._calls = {call.call_id: call for call in entry.calls}
            elif isinstance(entry, ToolResult) and not entry.late:
                self._note(entry)
            elif isinstance(entry, ToolResult) or (isinstance(entry, Message) and not entry.injection):
                # A background call has finished or the user has spoken, so the same call may now give more.
                self._close_step()
                self._counts.clear()
        self._entries_read = len(entries)
        self._close_step()

    def worst(self) -> tuple[str, int]:
        """The tool of the most repeated outcome, and its count."""
        if not self._counts:
            return "", 0
        [(outcome, count)] = self._counts.most_common(1)
        return outcome.tool, count

    def _note(self, result: ToolResult) -> None:
        call = self._calls.get(result.call_id)
        if call is not None and result.name not in self._ignore:
            arguments = json.dumps(call.arguments, sort_keys=True)
            self._this_step.add(_Outcome(result.name, hash((arguments, result.content))))

    def _close_step(self) -> None:
        if not self._this_step <= self._ever_seen:
            self._counts.clear()
        self._counts.update(self._this_step)
        self._ever_seen |= self._this_step
        self._this_step = set()
