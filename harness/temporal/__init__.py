"""Sessions on a fleet of workers. Temporal decides who runs what and when; the session store holds all the state."""

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(
        'a worker fleet needs Temporal\'s SDK: in a clone of pigo-harness, run pip install ".[temporal]"'
    ) from error

from harness.temporal.client import Client, RunFailed
from harness.temporal.connection import ADDRESS, TASK_QUEUE, TemporalUnavailable
from harness.temporal.worker import serve

__all__ = ["ADDRESS", "TASK_QUEUE", "Client", "RunFailed", "TemporalUnavailable", "serve"]
