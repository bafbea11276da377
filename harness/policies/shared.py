"""The rules of one run that come from files and hooks, which every `Permissions` of the run takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from durable import Call, RunContext
from harness.policies.rules import Rule


@dataclass
class Shared:
    """`rules` are for every call, and `by_call` has what a hook said of one."""

    rules: Sequence[Rule] = ()
    by_call: dict[str, Rule] = field(default_factory=dict)

    @classmethod
    def of(cls, run: RunContext) -> "Shared":
        shared: Shared = run.locals.setdefault(cls, cls())
        return shared

    def of_call(self, call: Call | None) -> list[Rule]:
        return [self.by_call[call.call_id]] if call and call.call_id in self.by_call else []
