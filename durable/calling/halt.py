"""Telling a run to stop."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from types import MappingProxyType
from typing import Literal, TypeAlias

Reason: TypeAlias = Literal["cancelled", "suspended", "interrupted", "lost"]
"""Only "cancelled" is final. "suspended" lets tools finish and "interrupted" does not; "lost" is a lost lease."""
Grace: TypeAlias = Mapping[Reason, float]
"""The seconds that some work may go on after a request to stop, for each reason that gives it any."""
NO_GRACE: Grace = MappingProxyType({})


def grace_for_every_reason(seconds: float) -> Grace:
    return {"cancelled": seconds, "suspended": seconds, "interrupted": seconds, "lost": seconds}


class Halted(BaseException):
    """Unwinds a run that was told to stop."""


class Halt:
    """A request to stop, which interrupts only the waits that are marked as safe to interrupt."""

    def __init__(self) -> None:
        self.reason: Reason | None = None
        self._waits: dict[asyncio.Timeout, Grace] = {}
        self._followers: set[Halt] = set()

    def request(self, reason: Reason) -> None:
        """The first reason stands, except that a cancel overrides a request to set the run aside."""
        if self.reason == reason or self.reason in ("cancelled", "lost"):
            return
        if self.reason is not None and reason != "cancelled":
            return
        self.reason = reason
        for wait, grace in self._waits.items():
            deadline = asyncio.get_running_loop().time() + grace.get(reason, 0)
            earlier = wait.when()
            if not wait.expired() and (earlier is None or deadline < earlier):
                wait.reschedule(deadline)
        for follower in self._followers:
            self._pass_on(follower)

    def check(self) -> None:
        if self.reason:
            raise Halted

    @asynccontextmanager
    async def interruptible(self, grace: Grace = NO_GRACE) -> AsyncIterator[None]:
        """After a request to stop, and the grace for its reason, the block is cancelled and raises `Halted`."""
        delay = grace.get(self.reason, 0) if self.reason else None
        try:
            async with asyncio.timeout(delay) as wait:
                self._waits[wait] = grace
                yield
        except TimeoutError:
            if wait.expired():
                raise Halted from None
            raise
        finally:
            del self._waits[wait]

    @contextmanager
    def followed_by(self, follower: "Halt") -> Iterator[None]:
        """During the block, a request to stop also reaches a sub-agent's run."""
        self._followers.add(follower)
        self._pass_on(follower)
        try:
            yield
        finally:
            self._followers.remove(follower)

    def _pass_on(self, follower: "Halt") -> None:
        if self.reason == "lost":  # The sub-agent still has its own lease, and the new owner will carry it on.
            follower.request("suspended")
        elif self.reason:
            follower.request(self.reason)
