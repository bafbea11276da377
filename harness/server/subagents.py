"""What sub-agents say of their progress, for a stream that follows the log. Each has a log of its own."""

from collections.abc import AsyncIterator

from durable import CallPaused, CallStarted, Entry, Handle, Log, Progress, Reply, Setup, SubagentEvent, ToolResult

_DELEGATES = "agent"


class SubagentNotes:
    """The notes of a session's sub-agents, at any depth, from the time `since`."""

    def __init__(self, session: Handle, since: float) -> None:
        self._session = session
        self._since = since
        self._readers: dict[str, _Reader] = {}
        self._at_work: dict[str, _Reader] = {}

    def join(self, log: Log, entry_id: int) -> None:
        """Start with the sub-agents that were at work as of this entry."""
        stopped = set()
        for entry in log.backwards(entry_id):
            if isinstance(entry, Reply):  # The model is asked only while no call is at work.
                break
            if isinstance(entry, CallPaused | ToolResult):
                stopped.add(entry.call_id)
            elif isinstance(entry, CallStarted) and entry.name == _DELEGATES and entry.call_id not in stopped:
                self._watch(entry)

    async def ahead_of(self, entry: Entry) -> AsyncIterator[SubagentEvent]:
        """The notes that must be sent before the session's next entry."""
        if isinstance(entry, CallStarted) and entry.name == _DELEGATES:
            self._watch(entry)
        elif isinstance(entry, CallPaused | ToolResult) and entry.call_id in self._at_work:
            async for event in self._at_work.pop(entry.call_id).new():
                yield event

    async def new(self) -> AsyncIterator[SubagentEvent]:
        for reader in self._at_work.values():
            async for event in reader.new():
                yield event

    def _watch(self, started: CallStarted) -> None:
        call_id = started.call_id
        if call_id not in self._readers:
            self._readers[call_id] = _Reader(self._session.subagent(call_id), call_id, self._since)
        self._at_work[call_id] = self._readers[call_id]


class _Reader:
    """How far one sub-agent's log has been read."""

    def __init__(self, session: Handle, call_id: str, since: float) -> None:
        self._session = session
        self._call_id = call_id
        self._since = since
        self._below = SubagentNotes(session, since)
        self._role = ""
        self._seen = 0

    async def new(self) -> AsyncIterator[SubagentEvent]:
        for entry in await self._session.entries(self._seen):
            self._seen = entry.id
            async for event in self._below.ahead_of(entry):
                yield self._passed_up(event)
            if isinstance(entry, Setup):
                self._role = entry.build.get("role", "")
            elif isinstance(entry, Progress) and entry.at >= self._since:
                yield self._passed_up(entry)
        async for event in self._below.new():
            yield self._passed_up(event)

    def _passed_up(self, event: Progress | SubagentEvent) -> SubagentEvent:
        return SubagentEvent(self._role, self._session.session_id, self._call_id, event)
