"""What the runtime relies on in a `Store`, as checks that hosts can run on their own, under any test runner.

Each check makes sessions with fresh ids and leaves them behind, so give it a scratch store.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeAlias

from durable.calling.op import verb
from durable.calling.threads import in_thread
from durable.errors import LeaseLost, SessionBusy, SessionNotFound
from durable.stores.base import Commit, Lease, Store, Stored

Check: TypeAlias = Callable[[Store], Awaitable[None]]
CHECKS: list[Check] = []
"""Each takes a store, and raises if the store breaks the promise that is the check's name."""
_BRIEF = 0.2


@verb
async def verify(store: Store) -> None:
    """Run every check. Raises an `ExceptionGroup` that names each broken promise."""
    failures = {}
    for check in CHECKS:
        try:
            await check(store)
        except Exception as error:
            error.add_note(f"in the check {check.__name__}")
            failures[check.__name__] = error
    if failures:
        raise ExceptionGroup(f"{type(store).__name__} fails {', '.join(failures)}", list(failures.values()))


def _check(check: Check) -> Check:
    CHECKS.append(check)
    return check


@_check
async def entries_come_back_exactly_and_in_order(store: Store) -> None:
    rows = [b"\0\xff'%s?\\", b"x" * 2**21, *(b"%d" % n for n in range(600))]
    lease = await _start(store, rows[0])
    await store.append(lease, Commit(1, rows[1:]))
    for after, expected in ((0, rows), (600, rows[600:]), (602, []), (None, [])):
        stored = await _read(store, lease, after)
        _same((stored.info.head, list(stored.rows)), (602, expected))
    await store.release(lease)
    acquired = await store.acquire(_lease(lease.session_id), 601)
    _same(list(acquired.rows), rows[601:])


@_check
async def any_text_is_an_id_or_a_workdir(store: Store) -> None:
    base = _name()
    endings = ("a", "A", "a ", "%", "%25", "_", "'\";--", "\0", "\ud800", "é", "e\u0301", "😀" * 190)
    names = [base + ending for ending in endings]
    for name in names:
        lease = await _acquire(store, name)
        await store.append(lease, Commit(0, [b"1"], workdir=name, release=True))
    listed = await store.sessions(prefix=base)
    _same(sorted((info.id, info.workdir) for info in listed), sorted((name, name) for name in names))
    for ending in ("a", "%", "_", "😀"):
        prefix = base + ending
        _same(set(await _ids(store, prefix=prefix)), {name for name in names if name.startswith(prefix)})


@_check
async def a_session_without_entries_does_not_exist(store: Store) -> None:
    lease = await _acquire(store)
    _same(await store.read(lease.session_id), None)
    _same(await store.sessions(prefix=lease.session_id), [])
    await store.release(lease)
    await _raises(SessionNotFound, store.post(lease.session_id, b"mail"))


@_check
async def one_of_many_racing_writers_gets_the_lease(store: Store) -> None:
    name = _name()
    outcomes = await asyncio.gather(*(store.acquire(_lease(name)) for _ in range(8)), return_exceptions=True)
    _same(sorted(type(outcome).__name__ for outcome in outcomes), ["SessionBusy"] * 7 + ["Stored"])
    waits = [outcome.retry_after for outcome in outcomes if isinstance(outcome, SessionBusy)]
    _same([seconds for seconds in waits if not 0 < seconds <= 61], [])


@_check
async def a_commit_at_the_wrong_head_writes_nothing(store: Store) -> None:
    lease = await _start(store, b"1")
    for head in (0, 2):
        await _raises(LeaseLost, store.append(lease, Commit(head, [b"other"], "failed")))
    stored = await _read(store, lease)
    _same((list(stored.rows), stored.info.status), ([b"1"], "running"))


@_check
async def every_write_is_safe_to_repeat(store: Store) -> None:
    lease = await _start(store, b"1")
    await store.acquire(lease)
    last = Commit(3, [b"4"], "completed", release=True)
    for commit in (Commit(1, [b"2", b"3"]), Commit(3), last):
        await asyncio.gather(store.append(lease, commit), store.append(lease, commit))
    successor = await _acquire(store, lease.session_id)
    await store.append(lease, last)
    for _ in range(2):
        await store.append(successor, Commit(4, release=True))
        await store.release(successor)
    _same(await _rows(store, lease), [b"1", b"2", b"3", b"4"])


@_check
async def a_released_lease_is_free_and_writes_no_more(store: Store) -> None:
    lease = await _start(store, b"1")
    await store.release(lease)
    _same(dict(await store.renew([lease])), {})
    await _raises(LeaseLost, store.append(lease, Commit(1, [b"late"])))
    await store.acquire(_lease(lease.session_id))


@_check
async def an_expired_lease_is_taken_over_and_its_owner_shut_out(store: Store) -> None:
    old = await _start(store, b"1", seconds=_BRIEF)
    await asyncio.sleep(_BRIEF * 1.5)
    for status, expected in (("interrupted", [old.session_id]), ("running", [])):
        _same(await _ids(store, status=status, prefix=old.session_id), expected)
    new = await _acquire(store, old.session_id)
    await _raises(LeaseLost, store.append(old, Commit(1, [b"stale"])))
    await _raises(LeaseLost, store.delete(old))
    await store.release(old)
    _same(list(await store.renew([old, new])), [new.token])
    await store.append(new, Commit(1, [b"2"]))
    _same(await _rows(store, new), [b"1", b"2"])


@_check
async def one_renewal_extends_many_leases(store: Store) -> None:
    leases = [replace(await _start(store, b"1", seconds=_BRIEF), seconds=60) for _ in range(5)]
    _same(set(await store.renew(leases)), {lease.token for lease in leases})
    await asyncio.sleep(_BRIEF * 1.5)
    for lease in leases:
        await _raises(SessionBusy, store.acquire(_lease(lease.session_id)))


@_check
async def mail_stays_in_order_until_a_commit_takes_it(store: Store) -> None:
    lease = await _start(store, b"1")
    for body in (b"same", b"same", b"\0last"):
        await store.post(lease.session_id, body)
    mail = list((await _read(store, lease)).mail)
    _same([item.body for item in mail], [b"same", b"same", b"\0last"])
    renewed = await store.renew([lease])
    _same(list(renewed[lease.token]), mail)
    _same(list(await store.append(lease, Commit(1, [b"2"], taken=mail[1].number))), mail[2:])
    await store.release(lease)
    lease = _lease(lease.session_id)
    acquired = await store.acquire(lease)
    _same(list(acquired.mail), mail[2:])
    _same(list(await store.append(lease, Commit(2, taken=mail[2].number))), [])
    await asyncio.gather(*(store.post(lease.session_id, b"%d" % n) for n in range(8)))
    stored = await _read(store, lease)
    numbers = [mail[2].number, *(item.number for item in stored.mail)]
    _same(len(numbers), 9)
    _same(numbers, sorted(set(numbers)))


@_check
async def listing_filters_pages_and_puts_the_latest_first(store: Store) -> None:
    base = _name()
    a, b, c = [await _start(store, b"1", name=base + end) for end in "abc"]
    await _start(store, b"1", name=base + "child", parent=a.session_id)
    await asyncio.sleep(0.02)
    await store.append(a, Commit(1, [b"2"], "paused", release=True))
    _same(await _ids(store, prefix=base), [a.session_id, c.session_id, b.session_id])
    _same(await _ids(store, prefix=base, limit=1, offset=1), [c.session_id])
    _same(await _ids(store, prefix=base, status="paused"), [a.session_id])
    _same(await _ids(store, prefix=base, status="running", offset=1), [b.session_id])
    children = await store.sessions(parent=a.session_id)
    _same([(info.id, info.parent) for info in children], [(base + "child", a.session_id)])


@_check
async def a_copied_session_keeps_its_times(store: Store) -> None:
    lease = await _acquire(store)
    await store.append(lease, Commit(0, [b"1"], "completed", times=(1_700_000_000.125, 1_700_000_001.5)))
    info = (await _read(store, lease)).info
    _same((info.created, info.updated), (1_700_000_000.125, 1_700_000_001.5))


@_check
async def delete_erases_descendants_and_nothing_else(store: Store) -> None:
    root = await _start(store, b"1")
    other = await _start(store, b"1")
    child = await _start(store, b"1", parent=root.session_id)
    grandchild = await _start(store, b"1", parent=child.session_id)
    await store.post(root.session_id, b"mail")
    for _ in range(2):
        await store.delete(root)
    _same([await store.read(lease.session_id) for lease in (root, child, grandchild)], [None] * 3)
    await _raises(LeaseLost, store.append(child, Commit(1, [b"2"])))
    anew = await store.acquire(_lease(root.session_id))
    _same((anew.info.head, list(anew.mail)), (0, []))
    _same(await _rows(store, other), [b"1"])


@_check
async def delete_reaches_the_children_of_a_session_without_entries(store: Store) -> None:
    name = _name()
    child = await _start(store, b"1", parent=name)
    lease = await _acquire(store, name)
    await store.delete(lease)
    _same(await store.read(child.session_id), None)


@_check
async def blobs_are_kept_once(store: Store) -> None:
    blobs = {secrets.token_hex(32): b"\0%d" % n for n in range(600)}
    await asyncio.gather(store.save_blobs(blobs), store.save_blobs(dict(reversed(blobs.items()))))
    await store.save_blobs(dict.fromkeys(blobs, b"other"))
    _same(await store.load_blobs([*blobs, secrets.token_hex(32)]), blobs)
    _same(await store.load_blobs([]), {})


@_check
async def a_store_works_after_close_and_from_another_event_loop(store: Store) -> None:
    lease = await _start(store, b"1")
    await store.close()
    await in_thread(asyncio.run, store.append(lease, Commit(1, [b"2"])))
    _same(await _rows(store, lease), [b"1", b"2"])


def _name() -> str:
    return f"conformance-{secrets.token_hex(6)}"


def _lease(name: str = "", seconds: float = 60) -> Lease:
    return Lease(name or _name(), secrets.token_hex(12), "unknown 0 0", seconds)


async def _acquire(store: Store, name: str = "", seconds: float = 60, parent: str | None = None) -> Lease:
    lease = _lease(name, seconds)
    await store.acquire(lease, 0, parent)
    return lease


async def _start(store: Store, row: bytes, *, name: str = "", seconds: float = 60, parent: str | None = None) -> Lease:
    lease = await _acquire(store, name, seconds, parent)
    await store.append(lease, Commit(0, [row], "running"))
    return lease


async def _read(store: Store, lease: Lease, after: int | None = 0) -> Stored:
    stored = await store.read(lease.session_id, after)
    if stored is None:
        raise AssertionError("a session with entries was read as None")
    return stored


async def _rows(store: Store, lease: Lease) -> list[bytes]:
    stored = await _read(store, lease)
    return list(stored.rows)


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [info.id for info in await store.sessions(**filters)]


def _same(found: object, expected: object) -> None:
    if found != expected:  # Not `assert`, which -O would turn into a pass.
        raise AssertionError(f"expected {expected!r:.300}, found {found!r:.300}")


async def _raises(expected: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except expected:
        return
    raise AssertionError(f"expected {expected.__name__}, but the call succeeded")
