"""A host's own say in which local files are read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Screen: TypeAlias = Callable[[str, bool], str | None]
# Not an argument of `resolve`, so that it also binds a file resolver inside a resolver of the host's own.
_screen: ContextVar[Screen | None] = ContextVar("screen", default=None)


@contextmanager
def screening(screen: Screen) -> Iterator[None]:
    """In this block, a local file is read only if `screen(path, is_indirect)` gives no reason against it.

    A file is indirect if an import or a link chose it, and not the source. One in a remote workspace is given by its
    `workspace://` address.
    """
    token = _screen.set(screen)
    try:
        yield
    finally:
        _screen.reset(token)


class Answers:
    """What the screen said during one pass. A later build may reuse that pass only if its own screen says the same."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._given: dict[tuple[str, bool], str | None] = {}

    def reason_against(self, path: str, is_indirect: bool) -> str | None:
        screen = _screen.get()
        reason = screen(self._prefix + path, is_indirect) if screen else None
        self._given[path, is_indirect] = reason
        return reason

    def still_hold(self) -> bool:
        screen = _screen.get()
        if screen is None:
            return not any(self._given.values())
        return all(screen(*question) == reason for question, reason in self._given.items())
