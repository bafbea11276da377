"""The middleware that a build's skills need."""

from collections.abc import Iterator

from durable import Middleware
from harness.builtin.skills.choosing import Choosing
from harness.builtin.skills.preloading import Preloading
from harness.builtin.skills.requests import Requests
from harness.builtin.skills.suggesting import Suggesting
from harness.snapshot import Snapshot


def skills_middleware(snapshot: Snapshot) -> Iterator[Middleware]:
    """Only what its skills call for, so that a step costs the others nothing."""
    library = snapshot.library
    yield Preloading(library)
    if library.acting:
        yield Requests()
    if library.asks_first and "skill" in snapshot.tools:
        yield Choosing(library)
    if library.for_paths and "skill" in snapshot.tools:
        yield Suggesting(library.for_paths)
