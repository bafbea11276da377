"""What an evaluation found."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

from durable import Json, Usage
from resolvers import Diagnostic
from resolvers.evals import Case

Arm: TypeAlias = Literal["new", "old", "without"]
"""The skill as it is now, as it was, or not at all."""
_Z = 1.96


@dataclass(frozen=True)
class Grade:
    """The verdict on one check. `by` names the model that gave it, and is empty for an exact check."""

    check: str
    passed: bool
    evidence: str = ""
    by: str = ""

    def __str__(self) -> str:
        label = f" [graded by the model {self.by}]" if self.by else ""
        return f"{self.check}{label}: {self.evidence}" if self.evidence else self.check + label


@dataclass(frozen=True)
class Trial:
    """One run of a case. `loaded` has the skills that the model chose, and `calls` has all its other calls.

    `error` says why the run did not finish. `usage` and `cost` include the grading.
    """

    grades: tuple[Grade, ...] = ()
    answer: str = ""
    loaded: tuple[str, ...] = ()
    calls: tuple[tuple[str, dict[str, Json]], ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """The start of each file that the run wrote."""
    error: str = ""
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0

    @property
    def passed(self) -> bool:
        return not self.error and all(grade.passed for grade in self.grades)


@dataclass(frozen=True)
class Outcome:
    """One case in one arm. It has passed if more than half of its trials did."""

    skill: str
    case: Case
    arm: Arm
    trials: tuple[Trial, ...]

    @property
    def passed(self) -> bool:
        return 2 * sum(trial.passed for trial in self.trials) > len(self.trials)

    @property
    def faults(self) -> list[str]:
        """What went wrong in any of its trials."""
        found = [trial.error for trial in self.trials if trial.error]
        found += [str(grade) for trial in self.trials for grade in trial.grades if not grade.passed]
        return list(dict.fromkeys(found))

    @property
    def instead(self) -> list[str]:
        """The skills that were loaded where this one should have been and was not, the most frequent first."""
        missed = [trial for trial in self.trials if self.case.should_trigger and self.skill not in trial.loaded]
        return [key for key, _ in Counter(key for trial in missed for key in trial.loaded).most_common()]


@dataclass(frozen=True)
class Rate:
    """How many cases passed. Repeats of one case are not independent, so they count as one."""

    passed: int
    total: int

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> Self:
        verdicts = [outcome.passed for outcome in outcomes]
        return cls(sum(verdicts), len(verdicts))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        if not self.total:
            return 0.0, 1.0
        centre = self.passed + _Z**2 / 2
        spread = _Z * math.sqrt(self.passed * (self.total - self.passed) / self.total + _Z**2 / 4)
        scale = self.total + _Z**2
        return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)

    def __str__(self) -> str:
        if not self.total:
            return "-"
        low, high = self.interval
        return f"{self.passed}/{self.total} = {self.passed / self.total:.0%} ({low:.0%} to {high:.0%})"


@dataclass(frozen=True)
class Evaluation:
    """`diagnostics` are about skills, files and cases that could not be used.

    `unfinished` counts the trials that a cost limit kept from running, and `kept` those of an interrupted call.
    """

    model: str
    outcomes: tuple[Outcome, ...]
    diagnostics: tuple[Diagnostic, ...] = ()
    unfinished: int = 0
    kept: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    """The list price of `usage` in US dollars, or None if that of some model is unknown."""

    def of(self, arm: Arm = "new", skill: str | None = None) -> list[Outcome]:
        """The outcomes in one arm, for one skill or for all."""
        return [outcome for outcome in self.outcomes if outcome.arm == arm and skill in (None, outcome.skill)]

    def rate(self, arm: Arm = "new", skill: str | None = None) -> Rate:
        return Rate.of(self.of(arm, skill))

    @property
    def failures(self) -> list[Outcome]:
        """The cases that fail with the skills as they are now."""
        return [outcome for outcome in self.of("new") if not outcome.passed]

    @property
    def regressions(self) -> list[Outcome]:
        """Those of the failures that pass with the old skills."""
        passed = {(outcome.skill, outcome.case.name) for outcome in self.of("old") if outcome.passed}
        return [outcome for outcome in self.failures if (outcome.skill, outcome.case.name) in passed]

    def passes(self, min_pass: float = 1.0) -> bool:
        """Whether every case could be read and was run, and at least this share of them passed."""
        rate = self.rate()
        is_whole = not self.unfinished and not any(item.severity == "error" for item in self.diagnostics)
        return is_whole and rate.total > 0 and rate.passed / rate.total >= min_pass


def total_cost(costs: Iterable[float | None]) -> float | None:
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total
