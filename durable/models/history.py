"""Turns a conversation into wire messages that a provider accepts, encoding each turn once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from durable.entries import Json, Message, Part, Reply, ToolCall, ToolResult, Turn
from durable.models.aliases import Aliases
from durable.models.parts import parts
from durable.models.wire import dump

# Providers refuse an empty reply, and a request that does not end with the user's turn.
NO_REPLY = "(no reply)"
_CONTINUE = "Continue."
_NO_RESULT = ToolResult(("This call has no result.",), is_error=True)
_CALLS_OF_A_WIDE_STEP = 8  # Claude looks for a cached prefix only 20 blocks back, and a call with its result is two.
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class History(ABC):
    """The encoded messages of one conversation. The bytes depend on the turns alone, not on how they were added."""

    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def __init__(self, origin: str, replay_after: int) -> None:
        self.origin = origin
        self.replay_after = replay_after
        self.aliases = Aliases()
        self.turns: list[Turn] = []
        self.encoded: list[bytes] = []
        self.sources: list[Sequence[Turn]] = []  # The turns behind each encoded message.
        self.awaits_user = True
        self.before_wide_step: int | None = None  # The position of the message ahead of a wide last reply.
        self._ids: set[str] = set()
        self._unanswered: list[ToolCall] = []

    @abstractmethod
    def user(self, parts: list[Part]) -> Json:
        """The wire message for a user's text and files."""

    @abstractmethod
    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, with_reasoning: bool) -> list[Json]:
        """The wire messages for a reply. `calls` have valid names and ids; `native` is None unless it is ours."""

    @abstractmethod
    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        """Add the results of one reply, each with its call's wire id."""

    def container(self) -> str | None:
        """The id of the provider's sandbox in which this conversation runs code, if it has one."""
        return None

    def add_user(self, parts: list[Part], *sources: Turn) -> None:
        self.add(self.user(parts), *sources)

    def add(self, message: Json, *sources: Turn) -> None:
        self.encoded.append(dump(message))
        self.sources.append(sources)

    def leads_to(self, turns: list[Turn], replay_after: int, aliases: Aliases) -> bool:
        """Whether a request with these turns only adds to what is encoded."""
        known = len(self.turns)
        if replay_after != self.replay_after or aliases.by_tool != self.aliases.by_tool:
            return False
        if len(turns) > known and isinstance(turns[known], ToolResult):
            return False  # It belongs with the last reply's results, which are encoded already.
        return turns[:known] == self.turns

    def extend(self, turns: list[Turn]) -> None:
        """Encode those of the turns that are new."""
        results: list[ToolResult] = []
        for turn in turns[len(self.turns) :]:
            if isinstance(turn, ToolResult):
                results.append(turn)
                continue
            self._answer(results)
            results = []
            if isinstance(turn, Reply):
                self._reply(turn)
            else:
                self._say(turn)
        self._answer(results)
        self.turns = turns

    def to_send(self) -> list[bytes]:
        """All the messages of the next request."""
        if self.awaits_user:
            # The same words stand between adjacent replies, so the request after this one will repeat it.
            return [*self.encoded, dump(self.user([_CONTINUE]))]
        return self.encoded

    def is_after_mark(self, reply: Reply) -> bool:
        """Whether the request that this reply answered is still the start of the conversation."""
        return not self.replay_after or reply.id > self.replay_after

    def _say(self, turn: Message | ToolResult) -> None:
        self.add_user(parts(turn), turn)
        self.awaits_user = False

    def _reply(self, reply: Reply) -> None:
        if self.awaits_user:
            self._say(Message((_CONTINUE,)))
        self._unanswered = [self._wire_call(call) for call in reply.calls]
        self.before_wide_step = len(self.encoded) - 1 if len(reply.calls) >= _CALLS_OF_A_WIDE_STEP else None
        native = None
        if reply.native and reply.native.origin == self.origin:
            native = reply.native.data
        self.awaits_user = True
        for message in self.assistant(reply, self._unanswered, native, self.is_after_mark(reply)):
            self.add(message, reply)

    def _wire_call(self, call: ToolCall) -> ToolCall:
        name = _NOT_IN_NAME.sub("_", call.name)[:64] or "_"
        wire_id = call.provider_id
        if wire_id in self._ids or not self.valid_id.fullmatch(wire_id):
            wire_id = self._unused_id()
        self._ids.add(wire_id)
        return ToolCall(name, self.aliases.arguments_to_send(call), call.call_id, wire_id)

    def _unused_id(self) -> str:
        """Nine letters and digits, which even Mistral takes."""
        number = len(self._ids)
        while f"call{number:05}" in self._ids:
            number += 1
        return f"call{number:05}"

    def _answer(self, results: list[ToolResult]) -> None:
        """Pair results with calls in the calls' order, which is all that some chat templates go by."""
        by_call: dict[str, list[ToolResult]] = {}
        for result in results:
            by_call.setdefault(result.call_id, []).append(result)
        answers = []
        for call in self._unanswered:
            candidates = by_call.get(call.call_id)
            answers.append((call.provider_id, candidates.pop(0) if candidates else _NO_RESULT))
        if answers:
            self.results(answers)
            self._unanswered = []
            self.awaits_user = False
        for strays in by_call.values():
            for stray in strays:
                self._say(stray)
