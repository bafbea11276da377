"""How much a run may use."""

import math
from dataclasses import dataclass, fields

from durable.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for one run, with its resumes and its sub-agents. `cost` is in US dollars; time spent paused is free.

    The step that gives the final answer counts in `steps`. It comes on top of the other limits.
    """

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, amount in self.amounts.items():
            is_number = isinstance(amount, int | float) and not isinstance(amount, bool)
            least = 1 if name == "steps" else 0
            must_be_whole = name in ("steps", "tool_calls")
            if not (is_number and least <= amount < math.inf) or (must_be_whole and amount % 1):
                kind = "whole number" if must_be_whole else "number"
                raise UsageError(f"{type(self).__name__}({name}=) takes a positive {kind}, not {amount!r}")

    @property
    def amounts(self) -> dict[str, float]:
        """The limits that are set, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(Budget)}
        return {name: amount for name, amount in values.items() if amount is not None}
