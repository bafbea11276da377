"""Passing a session's commits on to the middleware that watches them."""

from collections.abc import Sequence

from durable.content.secrets import get_logger
from durable.entries import Entry
from durable.middleware.hooks import Middleware, overriding
from durable.session.writer import Listener

logger = get_logger(__name__)


class Observers(Listener):
    """Tells middleware of each entry that a session commits."""

    def __init__(self, session_id: str, middleware: Sequence[Middleware]) -> None:
        self._session_id = session_id
        self._observers = overriding(middleware, "observe")

    def committed(self, entry: Entry) -> None:
        for observe in self._observers:
            try:
                observe(self._session_id, entry)
            except Exception:
                logger.exception("an observer of session %r failed", self._session_id)
