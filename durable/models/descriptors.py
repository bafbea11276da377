"""The process's limit on open files. Each request in flight takes one, and the usual soft limit is 1,024."""

import sys
from contextlib import suppress

_NO_LIMIT = 2**20
_FEW = 64  # No system's limit is near this, so it need not be looked up.


def most_requests() -> int:
    """How many may be in flight. The other half is left for stores, tools and the host's own clients."""
    _, hard = _limits()
    return max(1, hard // 2)


def make_room_for(requests: int) -> None:
    """Raise the soft limit if so many would take half of it. Only a process that needs more is ever changed."""
    if requests < _FEW:
        return
    soft, hard = _limits()
    if requests * 2 > soft and soft < hard and sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
            _, as_reported = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft * 2, hard), as_reported))


def _limits() -> tuple[int, int]:
    if sys.platform == "win32":
        return _NO_LIMIT, _NO_LIMIT
    import resource

    soft, hard = (
        _NO_LIMIT if limit == resource.RLIM_INFINITY else limit for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    return soft, hard
