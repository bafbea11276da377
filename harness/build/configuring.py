"""Asking the host's `configure` hook for a session's options."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from durable import UsageError, in_thread
from harness.options import Options, Overlay, SessionRef


async def awaited(options: Options, session: SessionRef) -> Overlay:
    """A sync hook runs on a thread, where it may block or use an ORM."""
    if options.configure is None:
        return Overlay()
    with explaining_missing_meta(session, "configure="):
        if inspect.iscoroutinefunction(options.configure):
            answer: object = options.configure(_copy(session))
        else:
            answer = await in_thread(options.configure, _copy(session))
        if inspect.isawaitable(answer):
            answer = await answer
    return _as_overlay(answer)


def at_once(options: Options, session: SessionRef) -> Overlay:
    if options.configure is None:
        return Overlay()
    with explaining_missing_meta(session, "configure="):
        answer = options.configure(_copy(session))
    if inspect.iscoroutine(answer):
        answer.close()
    if inspect.isawaitable(answer):
        raise UsageError("h.agent cannot await this harness's configure=: use await h.open(id, create=True, meta=...)")
    return _as_overlay(answer)


def _copy(session: SessionRef) -> SessionRef:
    return replace(session, meta=dict(session.meta))


@contextmanager
def explaining_missing_meta(session: SessionRef, hook: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        if session.meta:
            raise
        raise UsageError(
            f"{hook} looked for {error}, and was given no meta for session {session.id!r}: "
            "pass meta=, or if the session has some, read it with await h.open(id)"
        ) from error


def _as_overlay(answer: object) -> Overlay:
    if not isinstance(answer, Mapping):  # A hook that forgot its `return` must not run a tenant on the defaults.
        raise UsageError(f"configure= must return a dict of options, which may be empty, not {answer!r:.60}")
    return cast(Overlay, dict(answer))
