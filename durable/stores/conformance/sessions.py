"""The checks of `Store`, which running a session relies on."""

import asyncio
import secrets
from dataclasses import replace

from durable.calling.threads import in_thread
from durable.errors import LeaseLost, SessionBusy, SessionNotFound
from durable.stores.base import Commit, Store
from durable.stores.conformance.kit import (
    BRIEF,
    Check,
    acquired,
    fresh_name,
    ids_in,
    new_lease,
    raises,
    rows_of,
    same,
    started,
    stored_of,
)

CHECKS: list[Check] = []


def _check(check: Check) -> Check:
    CHECKS.append(check)
    return check


@_check
async def entries_come_back_exactly_and_in_order(store: Store) -> None:
    rows = [b"\0\xff'%s?\\", b"x" * 2**21, *(b"%d" % n for n in range(600))]
    lease = await started(store, rows[0])
    await store.append(lease, Commit(1, rows[1:]))
    for after, expected in ((0, rows), (600, rows[600:]), (602, []), (None, [])):
        stored = await stored_of(store, lease, after)
        same((stored.info.head, list(stored.rows)), (602, expected))
    await store.release(lease)
    held = await store.acquire(new_lease(lease.session_id), 601)
    same(list(held.rows), rows[601:])


@_check
async def any_text_is_an_id_or_a_workdir(store: Store) -> None:
    base = fresh_name()
    endings = ("a", "A", "a ", "%", "%25", "_", "'\";--", "\0", "\ud800", "é", "e\u0301", "😀" * 190)
    names = [base + ending for ending in endings]
    for name in names:
        lease = await acquired(store, name)
        await store.append(lease, Commit(0, [b"1"], workdir=name, release=True))
    listed = await store.sessions(prefix=base)
    same(sorted((info.id, info.workdir) for info in listed), sorted((name, name) for name in names))
    for ending in ("a", "%", "_", "😀"):
        prefix = base + ending
        same(set(await ids_in(store, prefix=prefix)), {name for name in names if name.startswith(prefix)})


@_check
async def a_session_without_entries_does_not_exist(store: Store) -> None:
    lease = await acquired(store)
    same(await store.read(lease.session_id), None)
    same(await store.sessions(prefix=lease.session_id), [])
    await store.release(lease)
    await raises(SessionNotFound, store.post(lease.session_id, b"mail"))


@_check
async def one_of_many_racing_writers_gets_the_lease(store: Store) -> None:
    name = fresh_name()
    outcomes = await asyncio.gather(*(store.acquire(new_lease(name)) for _ in range(8)), return_exceptions=True)
    same(sorted(type(outcome).__name__ for outcome in outcomes), ["SessionBusy"] * 7 + ["Stored"])
    waits = [outcome.retry_after for outcome in outcomes if isinstance(outcome, SessionBusy)]
    same([seconds for seconds in waits if not 0 < seconds <= 61], [])


@_check
async def a_commit_at_the_wrong_head_writes_nothing(store: Store) -> None:
    lease = await started(store, b"1")
    for head in (0, 2):
        await raises(LeaseLost, store.append(lease, Commit(head, [b"other"], "failed")))
    stored = await stored_of(store, lease)
    same((list(stored.rows), stored.info.status), ([b"1"], "running"))


@_check
async def every_write_is_safe_to_repeat(store: Store) -> None:
    lease = await started(store, b"1")
    await store.acquire(lease)
    last = Commit(3, [b"4"], "completed", release=True)
    for commit in (Commit(1, [b"2", b"3"]), Commit(3), last):
        await asyncio.gather(store.append(lease, commit), store.append(lease, commit))
    successor = await acquired(store, lease.session_id)
    await store.append(lease, last)
    for _ in range(2):
        await store.append(successor, Commit(4, release=True))
        await store.release(successor)
    same(await rows_of(store, lease), [b"1", b"2", b"3", b"4"])


@_check
async def a_released_lease_is_free_and_writes_no_more(store: Store) -> None:
    lease = await started(store, b"1")
    await store.release(lease)
    same(dict(await store.renew([lease])), {})
    await raises(LeaseLost, store.append(lease, Commit(1, [b"late"])))
    await store.acquire(new_lease(lease.session_id))


@_check
async def an_expired_lease_is_taken_over_and_its_owner_shut_out(store: Store) -> None:
    old = await started(store, b"1", seconds=BRIEF)
    await asyncio.sleep(BRIEF * 1.5)
    for status, expected in (("interrupted", [old.session_id]), ("running", [])):
        same(await ids_in(store, status=status, prefix=old.session_id), expected)
    new = await acquired(store, old.session_id)
    await raises(LeaseLost, store.append(old, Commit(1, [b"stale"])))
    await raises(LeaseLost, store.delete(old))
    await store.release(old)
    same(list(await store.renew([old, new])), [new.token])
    await store.append(new, Commit(1, [b"2"]))
    same(await rows_of(store, new), [b"1", b"2"])


@_check
async def one_renewal_extends_many_leases(store: Store) -> None:
    leases = [replace(await started(store, b"1", seconds=BRIEF), seconds=60) for _ in range(5)]
    same(set(await store.renew(leases)), {lease.token for lease in leases})
    await asyncio.sleep(BRIEF * 1.5)
    for lease in leases:
        await raises(SessionBusy, store.acquire(new_lease(lease.session_id)))


@_check
async def mail_stays_in_order_until_a_commit_takes_it(store: Store) -> None:
    lease = await started(store, b"1")
    for body in (b"same", b"same", b"\0last"):
        await store.post(lease.session_id, body)
    mail = list((await stored_of(store, lease)).mail)
    same([item.body for item in mail], [b"same", b"same", b"\0last"])
    renewed = await store.renew([lease])
    same(list(renewed[lease.token]), mail)
    same(list(await store.append(lease, Commit(1, [b"2"], taken=mail[1].number))), mail[2:])
    await store.release(lease)
    lease = new_lease(lease.session_id)
    held = await store.acquire(lease)
    same(list(held.mail), mail[2:])
    same(list(await store.append(lease, Commit(2, taken=mail[2].number))), [])
    await asyncio.gather(*(store.post(lease.session_id, b"%d" % n) for n in range(8)))
    stored = await stored_of(store, lease)
    numbers = [mail[2].number, *(item.number for item in stored.mail)]
    same(len(numbers), 9)
    same(numbers, sorted(set(numbers)))


@_check
async def listing_filters_pages_and_puts_the_latest_first(store: Store) -> None:
    base = fresh_name()
    a, b, c = [await started(store, b"1", name=base + end) for end in "abc"]
    await started(store, b"1", name=base + "child", parent=a.session_id)
    await asyncio.sleep(0.02)
    await store.append(a, Commit(1, [b"2"], "paused", release=True))
    same(await ids_in(store, prefix=base), [a.session_id, c.session_id, b.session_id])
    same(await ids_in(store, prefix=base, limit=1, offset=1), [c.session_id])
    same(await ids_in(store, prefix=base, status="paused"), [a.session_id])
    same(await ids_in(store, prefix=base, status="running", offset=1), [b.session_id])
    children = await store.sessions(parent=a.session_id)
    same([(info.id, info.parent) for info in children], [(base + "child", a.session_id)])


@_check
async def a_copied_session_keeps_its_times(store: Store) -> None:
    lease = await acquired(store)
    await store.append(lease, Commit(0, [b"1"], "completed", times=(1_700_000_000.125, 1_700_000_001.5)))
    info = (await stored_of(store, lease)).info
    same((info.created, info.updated), (1_700_000_000.125, 1_700_000_001.5))


@_check
async def delete_erases_descendants_and_nothing_else(store: Store) -> None:
    root = await started(store, b"1")
    other = await started(store, b"1")
    child = await started(store, b"1", parent=root.session_id)
    grandchild = await started(store, b"1", parent=child.session_id)
    await store.post(root.session_id, b"mail")
    for _ in range(2):
        await store.delete(root)
    same([await store.read(lease.session_id) for lease in (root, child, grandchild)], [None] * 3)
    await raises(LeaseLost, store.append(child, Commit(1, [b"2"])))
    anew = await store.acquire(new_lease(root.session_id))
    same((anew.info.head, list(anew.mail)), (0, []))
    same(await rows_of(store, other), [b"1"])


@_check
async def delete_reaches_the_children_of_a_session_without_entries(store: Store) -> None:
    name = fresh_name()
    child = await started(store, b"1", parent=name)
    lease = await acquired(store, name)
    await store.delete(lease)
    same(await store.read(child.session_id), None)


@_check
async def blobs_are_kept_once(store: Store) -> None:
    blobs = {secrets.token_hex(32): b"\0%d" % n for n in range(600)}
    await asyncio.gather(store.save_blobs(blobs), store.save_blobs(dict(reversed(blobs.items()))))
    await store.save_blobs(dict.fromkeys(blobs, b"other"))
    same(await store.load_blobs([*blobs, secrets.token_hex(32)]), blobs)
    same(await store.load_blobs([]), {})


@_check
async def a_store_works_after_close_and_from_another_event_loop(store: Store) -> None:
    lease = await started(store, b"1")
    await store.close()
    await in_thread(asyncio.run, store.append(lease, Commit(1, [b"2"])))
    same(await rows_of(store, lease), [b"1", b"2"])
