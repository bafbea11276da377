"""The runtime's numbers."""

import math
from dataclasses import dataclass, fields

from durable.errors import UsageError

_NEVER_ZERO = ("attempts", "lease_seconds", "result_chars", "compact_at", "preview_above", "preview_chars")


@dataclass(frozen=True, slots=True)
class Tuning:
    """Timings and sizes that few hosts need to change."""

    attempts: int = 5
    """How often a model call is tried when the provider is unavailable."""
    backoff_seconds: float = 0.5
    """The wait before the second attempt; it doubles from there, or grows sixfold after a rate limit."""
    max_backoff_seconds: float = 90
    """The longest wait. A provider that asks for more gets no further attempt."""
    lease_seconds: float = 10
    """How long a session stays locked after its writer vanishes on another machine."""
    grace_seconds: float = 5
    """How long a cancel waits for a sync tool, and a shutdown for any tool."""
    result_chars: int = 40_000
    """The most of a tool result that the model sees at a time."""
    compact_at: float = 0.8
    """The share of the model's window at which the history is compacted."""
    output_retries: int = 3
    """How often an invalid typed answer goes back to the model."""
    preview_above: int = 6_000
    """The length in characters past which the model is shown only the start and end of a result, until it asks."""
    preview_chars: int = 1_500
    """How many characters it is then shown."""
    compact_above: int = 100_000
    """The size in tokens from which the history is compacted as soon as that costs less than carrying it on."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float) or math.isnan(value):
                raise UsageError(f"Tuning.{field.name} must be a number, not {value!r}")
            if field.name in _NEVER_ZERO and value <= 0:
                raise UsageError(f"Tuning.{field.name} must be above 0, not {value}")
            if value < 0:
                raise UsageError(f"Tuning.{field.name} must be 0 or more, not {value}")
