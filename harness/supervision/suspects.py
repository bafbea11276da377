"""Telling the session that kills a process from those that die with it."""

from durable import SessionInfo, Store

_DEATHS_OF_A_SUSPECT = 3


class Suspects:
    """In one process, sessions that have died often go one at a time until each makes progress.

    Otherwise the one that kills the process would get the others given up too.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._at_work: str | None = None

    async def admit(self, session: SessionInfo) -> bool:
        """Whether the session may run now. If so, `dismiss` it afterwards."""
        if session.deaths < _DEATHS_OF_A_SUSPECT:
            return True
        other = self._at_work
        if other is not None and await self._is_still_suspect(other):
            return False
        if self._at_work not in (None, other):  # A third was admitted while the store was read.
            return False
        self._at_work = session.id
        return True

    def dismiss(self, session_id: str) -> None:
        if self._at_work == session_id:
            self._at_work = None

    async def _is_still_suspect(self, session_id: str) -> bool:
        stored = await self._store.read(session_id, None)
        return stored is not None and stored.info.deaths > 0
