"""Noticing when a request no longer repeats the one before it."""

from dataclasses import replace
from hashlib import blake2b

from pydantic_core import to_json

from durable import codec
from durable.entries import Reply, Turn
from durable.log import Log
from durable.models.base import Request


class Prefix:
    """Running fingerprints of a request's system prompt, tools and messages, which cost only what each step adds."""

    def __init__(self) -> None:
        self._head: object = None
        self._given: tuple[Turn, ...] = ()
        self._sums: list[bytes] = []
        self.messages: list[Turn] = []
        """The messages to send: an edited reply loses its provider's form, which would undo the edit."""

    def follow(self, request: Request, log: Log) -> None:
        head, given = (request.system, request.tools), tuple(request.messages)
        if head != self._head or given[: len(self._given)] != self._given:
            self._head, self._given, self._sums, self.messages = head, (), [_digest(to_json(head))], []
        for turn in given[len(self._given) :]:
            logged = 0 < turn.id <= log.head and ((stored := log[turn.id]) is turn or stored == turn)
            self._sums.append(_digest(self._sums[-1] + (b"%d" % turn.id if logged else codec.encode(turn))))
            if not logged:
                turn = codec.clean(replace(turn, native=None) if isinstance(turn, Reply) else turn)
            self.messages.append(turn)
        self._given = given

    def fingerprint(self, length: int | None = None) -> str:
        """Of the first `length` messages, or of all."""
        length = len(self._given) if length is None else min(length, len(self._given))
        return f"{length}:{self._sums[length].hex()}"

    def extends(self, fingerprint: str) -> bool:
        return self.fingerprint(int(fingerprint.partition(":")[0])) == fingerprint


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()
