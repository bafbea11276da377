"""Noticing when a request no longer repeats the one before it."""

from dataclasses import replace
from hashlib import blake2b

from pydantic_core import to_json

from durable.content.size import CHARS_PER_TOKEN, tokens_as_sent
from durable.content.surrogates import clean
from durable.entries import Reply, Turn
from durable.log import codec
from durable.log.fold import Log
from durable.models import Request


class Prefix:
    """Running fingerprints of a request's system prompt, tools and messages, which cost only what each step adds."""

    def __init__(self) -> None:
        self.tokens = 0
        """An estimate of the request's size."""
        self._head: object = None
        self._given: tuple[Turn, ...] = ()
        self._to_send: list[Turn] = []
        self._digests: list[bytes] = []  # That of the head, and then one more for each message.

    def follow(self, request: Request, log: Log) -> None:
        """Take in the next request."""
        head = (request.system, request.tools)
        given = tuple(request.messages)
        if head != self._head or given[: len(self._given)] != self._given:
            self._start_over(head)
        for turn in given[len(self._given) :]:
            self._append(turn, log)
        self._given = given

    def prepared(self, request: Request, log: Log) -> Request:
        """The request that was followed last, as it is to be sent."""
        return replace(request, messages=self._to_send, replay_after=log.replay_after)

    def fingerprint(self) -> str:
        return self._fingerprint_of_first(len(self._given))

    def extends(self, fingerprint: str) -> bool:
        """Whether this request starts with the one that had the fingerprint."""
        length = int(fingerprint.partition(":")[0])
        return length <= len(self._given) and self._fingerprint_of_first(length) == fingerprint

    def _fingerprint_of_first(self, length: int) -> str:
        return f"{length}:{self._digests[length].hex()}"

    def _start_over(self, head: object) -> None:
        encoded = to_json(head)
        self.tokens = len(encoded) // CHARS_PER_TOKEN
        self._head = head
        self._given = ()
        self._to_send = []
        self._digests = [_digest(encoded)]

    def _append(self, turn: Turn, log: Log) -> None:
        if _is_as_logged(turn, log):
            identity = b"%d" % turn.id
        else:
            identity = codec.encode(turn)
            if isinstance(turn, Reply):  # The provider's form of the reply would undo the edit.
                turn = replace(turn, native=None)
            turn = clean(turn)
        self._digests.append(_digest(self._digests[-1] + identity))
        self._to_send.append(turn)
        self.tokens += tokens_as_sent(turn, log.replay_after)


def _is_as_logged(turn: Turn, log: Log) -> bool:
    if not 1 <= turn.id <= log.head:
        return False
    logged = log[turn.id]
    return logged is turn or logged == turn


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()
