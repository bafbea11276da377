"""What the runtime relies on in a `Store`, as checks that hosts can run on their own, under any test runner.

Each check makes sessions with fresh ids and leaves them behind, so give it a scratch store.
"""

from durable.calling.op import verb
from durable.stores.base import Store
from durable.stores.conformance import directory, sessions
from durable.stores.conformance.kit import Check

__all__ = ["CHECKS", "Check", "verify"]

CHECKS: list[Check] = [*sessions.CHECKS, *directory.CHECKS]
"""Each takes a store, and raises if the store breaks the promise that is the check's name.

The checks of `Directory` pass over a store that lacks its methods.
"""


@verb
async def verify(store: Store) -> None:
    """Run every check. Raises an `ExceptionGroup` that names each broken promise."""
    failures = {}
    for check in CHECKS:
        try:
            await check(store)
        except Exception as error:
            error.add_note(f"in the check {check.__name__}")
            failures[check.__name__] = error
    if failures:
        raise ExceptionGroup(f"{type(store).__name__} fails {', '.join(failures)}", list(failures.values()))
