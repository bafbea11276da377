"""What gates found, arranged so that the first line is the first thing to fix."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from durable import Entry, Log, Reply, UsageError
from harness.gates.stored import is_report

_OBJECTS_FOR_A_HINT = 3
_MOST_LISTED = 100


@dataclass(frozen=True)
class Failure:
    """A stable `code`, the object that it concerns, and a one-line `fix`. A `warning` can be acknowledged instead.

    `follows` names its causes: a code on the same subject, or "code:subject". `hint` is advice for the code at large.
    `count` is how many failures it stands for, or None if it keeps the gate from counting them.
    """

    code: str
    subject: str
    fix: str
    _: KW_ONLY
    warning: bool = False
    follows: tuple[str, ...] = ()
    hint: str = ""
    detail: str = ""
    count: int | None = 1

    def __post_init__(self) -> None:
        if ":" in str(self.code) or isinstance(self.follows, str):
            raise UsageError(f"failure {self.code!r}: a code has no colon, and follows= takes a tuple of causes")
        if self.count is not None and not (isinstance(self.count, int) and self.count >= 1):
            raise UsageError(f"failure {self.code!r}: count= takes a whole number from 1, or None, not {self.count!r}")
        for name in ("code", "subject", "fix", "hint"):  # They often quote the model, which must not forge a line.
            object.__setattr__(self, name, _one_line(getattr(self, name)))
        object.__setattr__(self, "follows", tuple(map(_one_line, self.follows)))
        object.__setattr__(self, "detail", str(self.detail or ""))

    @property
    def id(self) -> str:
        return f"{self.code}:{self.subject}"

    @property
    def label(self) -> str:
        return f"{self.code} (warning)" if self.warning else self.code


@dataclass(frozen=True)
class Report:
    """`failures` are grouped by subject, causes first; `hidden` ones follow from those. Reasons are by failure id."""

    failures: tuple[Failure, ...] = ()
    hidden: tuple[Failure, ...] = ()
    hints: Mapping[str, str] = field(default_factory=dict)
    acknowledged: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(found: Iterable[Failure], acknowledged: Mapping[str, str] | None = None) -> "Report":
        """Arrange failures, given in the order of their gates."""
        reasons = acknowledged or {}
        accepted: dict[str, str] = {}
        standing: list[Failure] = []
        for failure in found:
            if failure.warning and failure.id in reasons:
                accepted[failure.id] = reasons[failure.id]
            else:
                standing.append(failure)

        effects = _effects_by_cause(standing)
        explained = _explained(standing, effects)
        hidden = [failure for failure in standing if failure in explained]
        shown = [failure for failure in standing if failure not in explained]
        # Causes come first, then errors, then warnings.
        shown.sort(key=lambda failure: (failure.id not in effects, failure.warning))
        return Report(_grouped_by_subject(shown), tuple(hidden), _hints(shown), accepted)

    @staticmethod
    def last(log: Log) -> "Report | None":
        """The report on the model's latest reply, if the gates have judged that one."""
        for entry in log.backwards():
            if isinstance(entry, Reply):
                break
            report = report_in(entry)
            if report is not None:
                return report
        return None

    @property
    def count(self) -> int:
        """All that stands in the way, hidden failures included. The gates pass at 0."""
        return _total(self.failures) + _total(self.hidden)

    @property
    def is_exact(self) -> bool:
        """Whether every gate could count its failures. If not, there are at least `count`."""
        return all(failure.count is not None for failure in (*self.failures, *self.hidden))

    def render(self, form: Literal["text", "lines", "json"] = "text") -> str:
        """As grouped text (the first 100), as one line for each failure, or as JSON."""
        if form == "text":
            return self._as_text()
        if form == "lines":
            return "\n".join(f"{failure.subject}: {failure.label}: {failure.fix}" for failure in self.failures)
        if form == "json":
            return to_json(self).decode()
        raise UsageError(f'a report renders as "text", "lines" or "json", not {form!r}')

    def _as_text(self) -> str:
        lines = [f"{self.count} to fix:" if self.count else "All checks pass."]
        subject = None
        for failure in self.failures[:_MOST_LISTED]:
            if failure.subject != subject:
                subject = failure.subject
                lines.append(subject)
            lines.append(f"  {failure.label}: {failure.fix}")
            lines += [f"    | {line}" for line in failure.detail.splitlines()]
        if len(self.failures) > _MOST_LISTED:
            lines.append(f"Not listed: {_total(self.failures[_MOST_LISTED:])} more.")
        if self.hidden:
            lines.append(f"Hidden: {_total(self.hidden)} that follow from the above.")
        lines += [f"Hint for {code}: {hint}" for code, hint in self.hints.items()]
        lines += [f"Acknowledged {id}: {reason}" for id, reason in self.acknowledged.items()]
        return "\n".join(lines)


def report_in(entry: Entry) -> Report | None:
    """The report that an entry holds, if it is one."""
    return _reader().validate_python(entry.data) if is_report(entry) else None


@cache
def _reader() -> TypeAdapter[Report]:
    return TypeAdapter(Report)


def _one_line(value: object) -> str:
    text = str(value)
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text.strip()


def _total(failures: Iterable[Failure]) -> int:
    return sum(failure.count or 1 for failure in failures)


def _effects_by_cause(failures: Sequence[Failure]) -> dict[str, list[Failure]]:
    """By the id of each failure that is present, those that say that they follow from it."""
    present = {failure.id for failure in failures}
    effects: dict[str, list[Failure]] = {}
    for failure in failures:
        for cause in failure.follows:
            cause_id = cause if ":" in cause else f"{cause}:{failure.subject}"
            if cause_id in present:
                effects.setdefault(cause_id, []).append(failure)
    return effects


def _explained(failures: Sequence[Failure], effects: Mapping[str, list[Failure]]) -> set[Failure]:
    """What follows from a failure that has no cause itself. Failures that only blame each other stay in sight."""
    have_a_cause = {failure for group in effects.values() for failure in group}
    waiting = [failure.id for failure in failures if failure not in have_a_cause]
    unvisited = dict(effects)
    explained: set[Failure] = set()
    while waiting:
        for effect in unvisited.pop(waiting.pop(), []):
            explained.add(effect)
            waiting.append(effect.id)
    return explained


def _grouped_by_subject(failures: Iterable[Failure]) -> tuple[Failure, ...]:
    groups: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        groups[failure.subject].append(failure)
    return tuple(failure for group in groups.values() for failure in group)


def _hints(failures: Iterable[Failure]) -> dict[str, str]:
    """Advice for each code that hits several objects."""
    subjects: dict[str, set[str]] = defaultdict(set)
    advice: dict[str, str] = {}
    for failure in failures:
        subjects[failure.code].add(failure.subject)
        if failure.hint:
            advice[failure.code] = failure.hint
    hints = {}
    for code, hit in subjects.items():
        if len(hit) >= _OBJECTS_FOR_A_HINT:
            hints[code] = advice.get(code, f"this hits {len(hit)} objects, so look for one cause behind them all")
    return hints
