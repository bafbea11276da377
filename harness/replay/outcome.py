"""What a replay found."""

import json
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from durable import ToolCall, Usage
from harness.replay.exposure import Hit

Ending: TypeAlias = Literal["completed", "stopped", "limit"]


@dataclass(frozen=True)
class Divergence:
    """The log has the call `expected`, and the model made `actual`. Either is None if there was no such call.

    `entry_id` is the recorded reply at which they part, in the session `subagent` if that is set. With a
    `refusal` the calls are the same, and a rule in an edited skill or agent would not let it run.
    """

    expected: ToolCall | None
    actual: ToolCall | None
    entry_id: int
    subagent: str = ""
    refusal: str = ""

    def __str__(self) -> str:
        who = "a sub-agent " if self.subagent else ""
        if self.refusal:
            return f"{who}called {written(self.actual)}, which is now refused: {self.refusal}"
        if self.actual is None:
            return f"{who}did not call {written(self.expected)}"
        if self.expected is None:
            return f"{who}called {written(self.actual)}, which the log does not have"
        return f"{who}called {written(self.actual)} where the log has {written(self.expected)}"


@dataclass(frozen=True)
class Attempt:
    """One way through a session. `steps`, `usage` and `cost` are for all of it, with sub-agents and the shared start.

    It is "stopped" at a call that the log lacks, and "limit" if a limit cut it short. `answers` has one for each turn
    that it reached, from the first affected one on.
    """

    status: Ending
    answers: tuple[str, ...]
    steps: int
    usage: Usage
    cost: float | None
    divergences: tuple[Divergence, ...] = ()

    @property
    def diverged(self) -> bool:
        return bool(self.divergences)


@dataclass(frozen=True)
class Outcome:
    """The session as `recorded`, and its `runs` on the candidate and on the unchanged build, which is the `baseline`.

    `start` is the hit from which the model ran again. If nothing is affected there is none, and there are no runs.
    `spent` is the list price of the replay's own model calls, if that is known.
    """

    session_id: str
    start: Hit | None
    recorded: Attempt
    runs: tuple[Attempt, ...] = ()
    baseline: tuple[Attempt, ...] = ()
    spent: float | None = 0.0
    limited: bool = field(default=False, kw_only=True)
    """Whether a limit ended a run, or left some of the repeats undone."""

    @property
    def diverged(self) -> bool:
        """Whether the candidate strays from the log more often than the unchanged build does.

        If the unchanged build always strays, this is whether the candidate strays in some other way.
        """
        usual = _share_that_diverged(self.baseline)
        if usual == 1:
            return self._first_new() is not None
        return _share_that_diverged(self.runs) > usual

    @property
    def divergence(self) -> Divergence | None:
        """Where behaviour first diverged."""
        if not self.diverged:
            return None
        return self._first_new() or next(run.divergences[0] for run in self.runs if run.diverged)

    @property
    def old_answer(self) -> str:
        """The recorded answer to the last turn that the replay reached."""
        return self.recorded.answers[len(self._shown.answers) - 1] if self._shown.answers else ""

    @property
    def new_answer(self) -> str:
        """Empty if the replay stopped before the model had answered that turn."""
        return self._shown.answers[-1] if self._shown.answers else ""

    @property
    def steps_change(self) -> int:
        return self._shown.steps - self.recorded.steps

    @property
    def cost_change(self) -> float | None:
        """In US dollars, or None if a price is unknown."""
        if self._shown.cost is None or self.recorded.cost is None:
            return None
        return self._shown.cost - self.recorded.cost

    @property
    def _shown(self) -> Attempt:
        """The run that has the divergence, or else the first."""
        divergence = self.divergence
        with_it = (run for run in self.runs if divergence in run.divergences)
        return next(with_it, self.runs[0] if self.runs else self.recorded)

    def _first_new(self) -> Divergence | None:
        usual = [item for run in self.baseline for item in run.divergences]
        return next((item for run in self.runs for item in run.divergences if item not in usual), None)


def written(call: ToolCall | None) -> str:
    """As in `refund(order="A1")`."""
    if call is None:
        return "nothing"
    arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def _share_that_diverged(runs: tuple[Attempt, ...]) -> float:
    """A run that a limit ended before it had diverged tells nothing."""
    telling = [run for run in runs if run.diverged or run.status != "limit"]
    return sum(run.diverged for run in telling) / len(telling) if telling else 0
