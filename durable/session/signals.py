"""Addresses, and delivering a signal to the call that an address stands for."""

import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal, TypeAlias

from durable.calling.op import verb
from durable.content.meta import as_stored
from durable.entries import Json, Signalled, Step
from durable.errors import SessionNotFound, UsageError
from durable.log import codec
from durable.log.fold import Log
from durable.log.waiting import steering_can_go_in, wakes_at
from durable.session.family import subagent_id
from durable.session.handle import Handle
from durable.session.mail import signals_in, steering_in
from durable.session.replica import read_once
from durable.stores import Store, Stored

Delivery: TypeAlias = Literal["accepted", "repeat", "over"]
_MOST_BYTES = 1_000_000
_LONGEST_ADDRESS = 1200


def new_secret() -> str:
    return secrets.token_hex(16)


def address_of(session_id: str, secret: str) -> str:
    """It is safe in a URL as it is."""
    session = urlsafe_b64encode(session_id.encode(errors="surrogatepass")).decode().rstrip("=")
    return f"{session}.{secret}"


@verb
async def signal(store: Store, address: str, data: Json = None) -> Delivery:
    """Store a signal for the call that gave out this address. `resume` acts on it. Raises `SessionNotFound`.

    Only the first is "accepted", and a later one is a "repeat". One that nothing can wait for any more is "over".
    """
    data = as_stored(data, "a signal's data")
    stored, log, issued = await _look_up(store, address)
    if issued.call_id not in log.unanswered or _has_timed_out(log, issued):
        return "over"
    call_id = issued.call_id
    while stored.info.parent:  # Only a top-level session is woken, so the signal goes there.
        child_id = stored.info.id
        stored, log = await _read(store, stored.info.parent)
        above = [call_id for call_id in log.unanswered if subagent_id(stored.info.id, call_id) == child_id]
        if not above:
            return "over"
        [call_id] = above
    unread = {(item.to, item.name) for item in signals_in(stored.mail)}
    if log.signal(issued.call_id, issued.name) or (issued.call_id, issued.name) in unread:
        return "repeat"
    row, _ = codec.for_storing(Signalled(call_id, issued.call_id, issued.name, data))
    if len(row) > _MOST_BYTES:
        raise UsageError(f"a signal takes at most {_MOST_BYTES:,} bytes of JSON: send a link to the rest")
    await store.post(stored.info.id, row)
    return "accepted"


@verb
async def is_due(session: Handle) -> bool:
    """Whether `resume` now has work in a session that waits: a signal, a time or steering has come."""
    log = await session.log(lazy=True)
    due = wakes_at(log)
    if due is None:
        return False
    if due <= time.time():
        return True
    stored = await session.store.read(session.session_id, None)
    mail = stored.mail if stored else ()
    if any(item.call_id in log.unanswered for item in signals_in(mail)):
        return True
    return steering_can_go_in(log) and bool(steering_in(mail, log))


async def _look_up(store: Store, address: str) -> tuple[Stored, Log, Step]:
    if not isinstance(address, str):
        raise UsageError(f"an address is the text that ctx.address() gave, not {address!r:.60}")
    if len(address) > _LONGEST_ADDRESS or not address.isascii():
        raise _unknown()
    session, _, secret = address.partition(".")
    try:
        session_id = urlsafe_b64decode(session + "==").decode(errors="surrogatepass")
    except ValueError:
        raise _unknown() from None
    stored, log = await _read(store, session_id)
    await log.recall(Step, "address")
    for step in log.everywhere(Step, "address"):
        if secrets.compare_digest(step.value, secret):
            return stored, log, step
    raise _unknown()


async def _read(store: Store, session_id: str) -> tuple[Stored, Log]:
    found = await read_once(store, session_id)
    if found is None:
        raise _unknown()
    return found


def _has_timed_out(log: Log, issued: Step) -> bool:
    waits = (step for step in log.steps(issued.call_id) if step.kind == "signal" and step.name == issued.name)
    return any(step.status == "failed" for step in waits)


def _unknown() -> SessionNotFound:
    """The same whatever is wrong, so that it does not tell a stranger which sessions exist."""
    return SessionNotFound("no call in this store has that address: it is mistyped, or its session was deleted")
