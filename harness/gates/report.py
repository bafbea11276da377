"""What gates found, arranged so that the first line is the first thing to fix."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import takewhile
from typing import Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from durable import Log, Reply, UsageError
from harness.gates.stored import is_report

_HINT_FROM = 3
_SHOWN = 100


@dataclass(frozen=True)
class Failure:
    """A stable `code`, the object that it concerns, and a one-line `fix`. A `warning` can be acknowledged instead.

    `follows` names its causes: a code on the same subject, or "code:subject". `hint` is advice for the code at large.
    """

    code: str
    subject: str
    fix: str
    _: KW_ONLY
    warning: bool = False
    follows: tuple[str, ...] = ()
    hint: str = ""
    detail: str = ""

    def __post_init__(self) -> None:
        if ":" in self.code or isinstance(self.follows, str):
            raise UsageError(f"failure {self.code!r}: a code has no colon, and follows= takes a tuple of causes")
        for name in ("code", "subject", "fix", "hint"):  # They often quote the model, which must not forge a line.
            line = "".join(c if c.isprintable() else " " for c in str(getattr(self, name)))
            object.__setattr__(self, name, line.strip())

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
        found, reasons = list(found), acknowledged or {}
        accepted = {item.id: reasons[item.id] for item in found if item.warning and item.id in reasons}
        found = [item for item in found if not (item.warning and item.id in accepted)]
        present = {item.id for item in found}
        effects: dict[str, list[Failure]] = defaultdict(list)
        for item in found:
            for cause in present & {name if ":" in name else f"{name}:{item.subject}" for name in item.follows}:
                effects[cause].append(item)
        # Only what follows from a root is hidden, so that failures which blame each other stay in sight.
        caused, hidden = {item.id for group in effects.values() for item in group}, set[Failure]()
        queue = [item.id for item in found if item.id not in caused]
        unvisited = dict(effects)
        while queue:
            hidden.update(group := unvisited.pop(queue.pop(), []))
            queue += (item.id for item in group)

        groups: dict[str, list[Failure]] = defaultdict(list)
        subjects: dict[str, set[str]] = defaultdict(set)
        shown = sorted((item for item in found if item not in hidden), key=lambda f: (f.id not in effects, f.warning))
        for item in shown:
            groups[item.subject].append(item)
            subjects[item.code].add(item.subject)
        advice = {item.code: item.hint for item in shown if item.hint}
        hints = {
            code: advice.get(code, f"this hits {len(hit)} objects, so look for one cause behind them all")
            for code, hit in subjects.items()
            if len(hit) >= _HINT_FROM
        }
        failures = tuple(item for group in groups.values() for item in group)
        return Report(failures, tuple(item for item in found if item in hidden), hints, accepted)

    @staticmethod
    def last(log: Log) -> "Report | None":
        """The report on the model's latest reply, if the gates have judged that one."""
        for entry in takewhile(lambda entry: not isinstance(entry, Reply), log.backwards()):
            if is_report(entry):
                return TypeAdapter(Report).validate_python(entry.data)
        return None

    @property
    def count(self) -> int:
        """All that stands in the way, hidden failures included. The gates pass at 0."""
        return len(self.failures) + len(self.hidden)

    def render(self, form: Literal["text", "lines", "json"] = "text") -> str:
        """As grouped text (the first 100), as one line for each failure, or as JSON."""
        if form == "json":
            return to_json(self).decode()
        if form == "lines":
            return "\n".join(f"{item.subject}: {item.label}: {item.fix}" for item in self.failures)
        if form != "text":
            raise UsageError(f'a report renders as "text", "lines" or "json", not {form!r}')
        lines, subject = [f"{self.count} to fix:" if self.count else "All checks pass."], None
        for item in self.failures[:_SHOWN]:
            if item.subject != subject:
                lines.append(subject := item.subject)
            lines.append(f"  {item.label}: {item.fix}")
            lines += (f"    | {line}" for line in item.detail.splitlines())
        if len(self.failures) > _SHOWN:
            lines.append(f"Not listed: {len(self.failures) - _SHOWN} more.")
        if self.hidden:
            lines.append(f"Hidden: {len(self.hidden)} that follow from the above.")
        lines += (f"Hint for {code}: {hint}" for code, hint in self.hints.items())
        lines += (f"Acknowledged {id}: {reason}" for id, reason in self.acknowledged.items())
        return "\n".join(lines)
