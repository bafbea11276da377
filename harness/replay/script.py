"""How far a replay has come in one recorded turn, and which recorded call a new one repeats."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from durable import Call, Json, Message, RunContext, ToolCall, ToolError, UsageError, resolve_call
from harness.builtin import nested
from harness.builtin.deferring import as_meant
from harness.index.search import SearchTool
from harness.replay.outcome import Divergence
from harness.replay.recording import Exchange, Recording, Step

_WORDING = ("agent.task", "ask_user", "todo")


class Wording:
    """The arguments that are not compared, each written as "tool.argument", or as "tool" for all of them."""

    def __init__(self, ignore: Iterable[str]) -> None:
        listed = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else None
        if listed is None or not all(isinstance(item, str) for item in listed):
            raise UsageError(f'ignore= takes a list such as ["send_email.body"], not {ignore!r:.60}')
        self.given = listed
        self._all = {*_WORDING, *listed}

    def left_out_of(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        if tool in self._all:
            return {}
        return {name: value for name, value in arguments.items() if f"{tool}.{name}" not in self._all}


@dataclass
class _Left:
    """A step, and those of its calls that the model has yet to make."""

    step: Step
    exchanges: list[Exchange]

    @property
    def is_a_barrier(self) -> bool:
        """Whether later calls must wait for this step, as they respond to an answer or to the user's words."""
        return self.step.is_answer or any(not note.injection for note in self.step.notes)


class Script:
    """The steps that are left of a turn. Divergences from them are added to `found`."""

    def __init__(
        self, steps: Iterable[Step], subagent: Recording | None, wording: Wording, found: list[Divergence]
    ) -> None:
        self._left = [_Left(step, list(filter(_is_behaviour, step.exchanges))) for step in steps]
        self._subagent = subagent.session_id if subagent else ""
        self._wording = wording
        self._found = found
        self._entry_id = 0
        self._reported: set[Exchange] = set()
        self._has_an_ending = bool(self._left) and self._left[-1].step.is_answer

    @property
    def has_run_out(self) -> bool:
        """Whether the turn was recorded without an answer, and all that it did has been done again."""
        return not self._has_an_ending and not any(left.exchanges or left.is_a_barrier for left in self._left)

    def take(self, run: RunContext, call: Call) -> Exchange | None:
        """The recorded call that this one repeats. Each is repeated only once."""
        within_reach = list(self._within_reach(run))
        same = [item for item in within_reach if self._is_same(run, item, call)]
        if not same:
            of_the_tool = [item for item in within_reach if item.name == call.name]
            if within_reach:
                self._report(run, (of_the_tool or within_reach)[0], call)
            else:
                self.report_unknown(call)
            return None
        exchange = max(same, key=lambda item: _likeness(item, call))
        earlier = (item for item in within_reach if item.reply_id < exchange.reply_id)
        if skipped := next((item for item in earlier if self._is_out_of_order(run, item, call)), None):
            self._report(run, skipped, call)
        next(left for left in self._left if exchange in left.exchanges).exchanges.remove(exchange)
        return exchange

    def notes_due(self, run: RunContext) -> list[Message]:
        """The messages that followed the recorded steps whose calls the model has now all made."""
        notes: list[Message] = []
        while self._left and not self._left[0].step.is_answer and not self._open_in(run, self._left[0]):
            step = self._pop().step
            if step.reply.calls or step.reply.stop == "pause":  # The loop itself asks again after a blank reply.
                notes += step.notes
            else:
                notes += [note for note in step.notes if not note.injection]
        return notes

    def after_an_answer(self, run: RunContext) -> list[Message]:
        """Report the calls that were not made. Returns what kept the recorded run going, if anything did."""
        for exchange in self._within_reach(run):
            if exchange not in self._reported:
                self._report(run, exchange, None)
        while self._left:
            left = self._pop()
            if left.is_a_barrier:
                return left.step.notes if self._left else []
        return []

    def _pop(self) -> _Left:
        self._entry_id = self._left[0].step.reply.id
        return self._left.pop(0)

    def _within_reach(self, run: RunContext) -> Iterator[Exchange]:
        for left in self._left:
            yield from self._open_in(run, left)
            if left.is_a_barrier:
                return

    def _open_in(self, run: RunContext, left: _Left) -> list[Exchange]:
        return [item for item in left.exchanges if not _is_a_slip(run, item) and not _is_a_search(run, item)]

    def _is_same(self, run: RunContext, exchange: Exchange, call: Call) -> bool:
        recorded = _resolved(run, exchange.call)
        if recorded is None or recorded.name != call.name:
            return False
        # The values have the defaults filled in, and the arguments can be compared whatever types the tool takes.
        pairs = ((recorded.arguments, call.arguments), (recorded.values, call.values))
        compared = self._wording.left_out_of
        return any(compared(call.name, old) == compared(call.name, new) for old, new in pairs)

    def _is_out_of_order(self, run: RunContext, earlier: Exchange, call: Call) -> bool:
        """Order counts unless both calls only read. Calls that are made together count as being in order."""
        tool = run.agent.tools.get(earlier.name)
        if earlier in self._reported or (tool and tool.read_only and call.tool.read_only):
            return False
        together = (_resolved(run, other) for other in run.log.open_calls.values() if other.call_id != call.call_id)
        return not any(other and self._is_same(run, earlier, other) for other in together)

    def report_unknown(self, call: Call) -> None:
        """Report a call that stands in the place of none in the log."""
        entry_id = self._left[0].step.reply.id if self._left else self._entry_id
        self._found.append(Divergence(None, ToolCall(call.name, call.arguments), entry_id, self._subagent))

    def report_refused(self, exchange: Exchange, call: Call, refusal: str) -> None:
        made = ToolCall(call.name, call.arguments)
        self._found.append(Divergence(made, made, exchange.reply_id, self._subagent, refusal))

    def _report(self, run: RunContext, exchange: Exchange, call: Call | None) -> None:
        actual = ToolCall(call.name, call.arguments) if call else None
        self._reported.add(exchange)
        expected = _resolved(run, exchange.call) or as_meant(exchange.call, [exchange.name])
        instead_of = ToolCall(expected.name, expected.arguments)
        self._found.append(Divergence(instead_of, actual, exchange.reply_id, self._subagent))


def only_looks_up(call: Call, tools: Collection[object]) -> bool:
    """Whether a call only searches the agent's own lists or rereads its log, which is no behaviour to compare."""
    return call.tool in tools and (call.name == "read_result" or isinstance(call.tool, SearchTool))


def _resolved(run: RunContext, asked: ToolCall) -> Call | None:
    try:
        return resolve_call(run, replace(asked, call_id=""))
    except ToolError:
        return None


def _likeness(exchange: Exchange, call: Call) -> float:
    """Of calls that differ only in wording, such as two tasks for one agent, the one with the most words in common."""
    old, new = (
        set(re.findall(r"\w+", str(arguments).lower())) for arguments in (exchange.call.arguments, call.arguments)
    )
    return len(old & new) / (len(old | new) or 1)


def _is_behaviour(exchange: Exchange) -> bool:
    """False for a malformed call, and for one that was refused until a folder's instructions had been read."""
    result = exchange.result
    was_put_off = result is not None and not exchange.started_as and nested.UNREAD in result.text
    return exchange.call.error is None and not was_put_off


def _is_a_slip(run: RunContext, exchange: Exchange) -> bool:
    """A call that named no tool, or whose arguments did not fit, did nothing that the model has to do again."""
    return not exchange.started_as and _resolved(run, exchange.call) is None


def _is_a_search(run: RunContext, exchange: Exchange) -> bool:
    return exchange.name == "read_result" or isinstance(run.agent.tools.get(exchange.name), SearchTool)
