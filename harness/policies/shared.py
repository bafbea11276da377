"""The rules of one run that come from files, skills and hooks, which every `Permissions` of the run takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from durable import Call, RunContext
from harness.policies.rules import Rule
from harness.policies.sieve import Sieve


@dataclass
class Shared:
    """`rules` are those of files, `of_skills` those of loaded skills, and `by_call` has what a hook said of a call."""

    rules: Sieve = field(default_factory=Sieve)
    of_skills: Sequence[Rule] = ()
    by_call: dict[str, Rule] = field(default_factory=dict)

    @classmethod
    def of(cls, run: RunContext) -> "Shared":
        if cls not in run.locals:
            run.locals[cls] = cls()
        shared: Shared = run.locals[cls]
        return shared

    def sieves(self, call: Call | None) -> list[Sieve]:
        of_call = [self.by_call[call.call_id]] if call and call.call_id in self.by_call else []
        of_skills_and_hooks = [*self.of_skills, *of_call]
        return [self.rules, Sieve(of_skills_and_hooks)] if of_skills_and_hooks else [self.rules]
