"""The checks of `Directory`. Each makes up a key of meta, so that it sees nothing else that the store holds."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import wraps
from typing import Any

from durable.entries import Json, Pending, Usage
from durable.errors import SessionNotFound
from durable.stores.base import Charge, Commit, Store
from durable.stores.conformance.kit import (
    BRIEF,
    Check,
    acquired,
    fresh_name,
    new_lease,
    raises,
    same,
    started,
    stored_of,
)
from durable.stores.directory import Bill, Directory, Filter

CHECKS: list[Check] = []
_DAY = 86_400
_MIDNIGHT = 20_000 * _DAY


def _check(check: Callable[[Store, Directory, str], Awaitable[None]]) -> Check:
    @wraps(check)
    async def if_a_directory(store: Store) -> None:
        if isinstance(store, Directory):
            await check(store, store, fresh_name())

    CHECKS.append(if_a_directory)
    return if_a_directory


@_check
async def sessions_are_found_by_all_of_their_meta_and_by_age(store: Store, directory: Directory, key: str) -> None:
    values: list[Json] = ["1", 1, True, 1.5, "", "a", "A", "'\";--%s?\0é😀"]
    ids = [await _finish(store, {key: value, "kind": "x"}, times=(1, 10 + n)) for n, value in enumerate(values)]
    for session_id, value in zip(ids, values, strict=True):
        found = await directory.find(Filter(where={key: value}))
        same([(info.id, info.meta) for info in found], [(session_id, {key: value, "kind": "x"})])
    newer = await _finish(store, {key: "a", "kind": "y"}, times=(1, 100))
    await _finish(store, {key: "a", "kind": "y"}, parent=newer)
    both = Filter(where={key: "a"})
    same(await _found(directory, both), [newer, ids[5]])
    same(await _found(directory, both, 1, 1), [ids[5]])
    same(await _found(directory, replace(both, before=100)), [ids[5]])
    same(await _found(directory, replace(both, prefix=newer)), [newer])
    same(await _found(directory, replace(both, status="paused")), [])
    same(await _found(directory, Filter(where={key: "a", "kind": "y"})), [newer])
    same(await _found(directory, Filter(where={key: "A", "kind": "y"})), [])


@_check
async def the_inbox_has_what_the_last_commit_said_waits(store: Store, directory: Directory, key: str) -> None:
    calls = [Pending("c1", "pay", {"to": "\0é"}), Pending("c2", "ask", {}, "Why?", "question", "a-sub-agent")]
    first = await _finish(store, {key: 1}, status="paused", pending=calls, times=(1, 1))
    second = await _finish(store, {key: 1}, status="paused", pending=calls[:1], times=(1, 2))
    await _finish(store, {key: 1}, status="paused", pending=calls, parent=first)
    await _finish(store, {key: 2}, status="paused", pending=calls)
    mine = Filter(where={key: 1})
    waiting = await directory.pending(mine, 1, 1)
    same([(item.session_id, item.session.id, item.session.meta) for item in waiting], [(first, first, {key: 1})] * 2)
    same(
        [(item.call_id, item.name, item.arguments, item.reason, item.kind) for item in waiting],
        [("c1", "pay", {"to": "\0é"}, "", "approval"), ("c2", "ask", {}, "Why?", "question")],
    )
    await store.append(await acquired(store, first), Commit(1, [b"2"], release=True))
    same(len(await directory.pending(mine)), 3)
    await store.append(await acquired(store, first), Commit(2, [b"3"], release=True, pending=()))
    same([item.session_id for item in await directory.pending(mine)], [second])


@_check
async def what_is_interrupted_or_past_its_wake_is_due_unless_held(store: Store, directory: Directory, key: str) -> None:
    await started(store, b"1", name=f"{key}running")
    await started(store, b"1", name=f"{key}lapsed", seconds=BRIEF)
    await store.release(await started(store, b"1", name=f"{key}child", parent=f"{key}running"))
    for name, wake in (("woken", 0), ("held", 0), ("asleep", 60), ("waiting", None), ("moved", None)):
        await _finish(store, {}, name=key + name, status="paused", pending=(), wake=wake)
    await acquired(store, f"{key}held")
    await asyncio.sleep(BRIEF * 1.5)
    same(await _due(directory, key), {"lapsed", "woken"})
    await directory.postpone(f"{key}woken", 1, 60)
    await directory.postpone(f"{key}waiting", 1, 0)
    await directory.postpone(f"{key}moved", 2, 0)
    same(await _due(directory, key), {"lapsed", "waiting"})
    await store.append(await acquired(store, f"{key}waiting"), Commit(1, [b"2"], "completed", release=True, pending=()))
    same(await _due(directory, key), {"lapsed"})


@_check
async def mail_makes_due_a_session_that_has_a_time_to_wake(store: Store, directory: Directory, key: str) -> None:
    await _finish(store, {}, name=f"{key}asleep", status="paused", pending=(), wake=60)
    await _finish(store, {}, name=f"{key}finished", pending=(), wake=60)
    await _finish(store, {}, name=f"{key}unwakeable", status="paused", pending=())
    await _finish(store, {}, name=f"{key}child", parent=f"{key}asleep", status="paused", pending=(), wake=60)
    same(await _due(directory, key), set())
    listed = await directory.find(Filter(prefix=key))
    same({info.id for info in listed if info.wakes and info.wakes > info.updated}, {f"{key}asleep", f"{key}finished"})
    for name in ("asleep", "finished", "unwakeable", "child"):
        await store.post(key + name, b"mail")
    same(await _due(directory, key), {"asleep", "finished"})


@_check
async def mail_that_a_commit_has_not_seen_makes_its_session_due(store: Store, directory: Directory, key: str) -> None:
    asleep = Commit(1, [b"2"], "paused", release=True, pending=(), wake=60)
    for name in ("unseen", "half-seen", "seen", "taken", "unwakeable"):
        lease = await started(store, b"1", name=key + name)
        for body in (b"first", b"second"):
            await store.post(lease.session_id, body)
        first, second = (item.number for item in (await stored_of(store, lease)).mail)
        commits = {
            "unseen": asleep,
            "half-seen": replace(asleep, taken=first, seen=first),
            "seen": replace(asleep, seen=second),
            "taken": replace(asleep, taken=second),
            "unwakeable": replace(asleep, wake=None),
        }
        await store.append(lease, commits[name])
    same(await _due(directory, key), {"unseen", "half-seen"})

    lease = await acquired(store, f"{key}unseen")
    mail = (await stored_of(store, lease)).mail
    await store.append(lease, Commit(2, release=True, pending=(), wake=60, seen=mail[-1].number))
    same(await _due(directory, key), {"half-seen"})
    same((await stored_of(store, lease)).mail, mail)


@_check
async def deaths_are_counted_until_there_is_progress(store: Store, directory: Directory, key: str) -> None:
    lease = await started(store, b"1", seconds=BRIEF)
    for deaths in (1, 2):
        await asyncio.sleep(BRIEF * 1.5)
        same((await stored_of(store, lease)).info.deaths, deaths)
        lease = await acquired(store, lease.session_id, BRIEF)
    await store.release(lease)
    lease = await acquired(store, lease.session_id)
    same((await stored_of(store, lease)).info.deaths, 2)
    await store.append(lease, Commit(1, [b"2"], progress=True))
    same((await stored_of(store, lease)).info.deaths, 0)


@_check
async def a_charge_counts_once_and_outlives_its_session(store: Store, directory: Directory, key: str) -> None:
    charges = [Charge(1, _MIDNIGHT, Usage(100, 10, 5, 1), 0.1), Charge(2, _MIDNIGHT, Usage(7, 1), None)]
    lease = await acquired(store)
    commit = Commit(0, [b"1", b"2"], meta={key: "a"}, charges=charges)
    await asyncio.gather(store.append(lease, commit), store.append(lease, commit))
    await store.append(lease, Commit(2, [b"3"], charges=[Charge(3, _MIDNIGHT, Usage(1), 0.2)]))
    await asyncio.gather(*(_finish(store, {key: "b"}, charges=[_charge(1)]) for _ in range(8)))
    await _finish(store, {key: "b"}, charges=[replace(_charge(1), before_meta=True)])
    bills = await directory.usage(key, None, None)
    same((bills["a"], bills["b"]), (Bill(108, 11, 5, 1, 0.3, 8), Bill(8)))
    total = await directory.usage(None, None, None)
    same(total[None].input_tokens, sum(bill.input_tokens for bill in bills.values()))
    await store.delete(lease)
    same(await directory.usage(key, None, None), bills)


@_check
async def a_period_has_exactly_the_charges_of_its_quarters(store: Store, directory: Directory, key: str) -> None:
    edges = [_MIDNIGHT + offset for offset in (-_DAY, -900, 0, 900, _DAY, 2 * _DAY + 1800)]
    charges = [_charge(2**n, at) for n, at in enumerate(at for edge in edges for at in (edge - 0.001, edge))]
    await _finish(store, {key: "a"}, charges=charges)
    for since in (0, *edges):
        for before in (*edges, 2**40):
            expected = sum(item.usage.input_tokens for item in charges if since <= item.at < before)
            bills = await directory.usage(key, since + 899, before + 899)
            same((since, before, bills.get("a", Bill()).input_tokens), (since, before, expected))


@_check
async def a_session_that_is_deleted_and_copied_back_is_billed_once(
    store: Store, directory: Directory, key: str
) -> None:
    name = fresh_name()
    for head in (2, 1, 2, 3):
        lease = await acquired(store, name)
        charges = [replace(_charge(10**n), entry_id=n + 1) for n in range(head)]
        await store.append(lease, Commit(0, [b"x"] * head, times=(5, 6), meta={key: "a"}, charges=charges))
        await store.delete(lease)
    await _finish(store, {key: "a"}, name=name, times=(7, 8), charges=[_charge(1000)])
    same(await _tokens_by(directory, key), {"a": 1111})


@_check
async def erasing_takes_sessions_and_their_names_and_leaves_totals(
    store: Store, directory: Directory, key: str
) -> None:
    tenant, user, mail = key, f"{key}-user", f"{key}-mail"
    ann = {tenant: "acme", user: "ann"}
    gone = await _finish(store, {**ann, mail: "ann@"}, charges=[_charge(1)])
    await store.delete(await acquired(store, gone))
    root = await _finish(store, ann, charges=[_charge(2)])
    child = await _finish(store, ann, parent=root, charges=[_charge(4)])
    held = await acquired(store, await _finish(store, ann))
    bob = await _finish(store, {tenant: "beta", user: "bob"}, charges=[_charge(8)])
    total = await directory.usage(None, None, None)
    same(await _erase(directory, Filter(where=ann), [tenant]), [root])
    same([await store.read(session_id) for session_id in (root, child)], [None, None])
    await store.release(held)
    same(await _erase(directory, Filter(where=ann), [tenant]), [held.session_id])
    same(await _tokens_by(directory, user), {"bob": 8})
    same(await _tokens_by(directory, mail), {})
    same(await _erase(directory, Filter(where={tenant: "beta"}, before=1), [tenant]), [])
    same(await _erase(directory, Filter(where={tenant: "beta"}, before=2**40), [tenant]), [bob])
    same(await _tokens_by(directory, tenant), {"acme": 7, "beta": 8})
    await _erase(directory, Filter(where={tenant: "acme"}), [tenant])
    same(await _tokens_by(directory, tenant), {"beta": 8})
    same(await directory.usage(None, None, None), total)


@_check
async def a_snapshot_goes_with_the_last_session_that_uses_it(store: Store, directory: Directory, key: str) -> None:
    shared, private, first, second = (secrets.token_hex(32) for _ in range(4))
    blobs = {shared: b"all", private: b"own", first: f'["{shared}","{private}"]'.encode()}
    blobs[second] = f'["{shared}"]'.encode()
    leases = [replace(new_lease(), snapshots=(digest,)) for digest in (first, first, second)]
    for lease in leases:
        await store.acquire(lease)
    await store.save_blobs(blobs)
    await store.append(leases[0], Commit(0, [b"1"]))
    await store.delete(leases[0])
    same(await store.load_blobs(list(blobs)), blobs)  # The others have yet to commit anything.
    await store.append(leases[1], Commit(0, [b"1"], release=True, meta={key: 1}))
    await _erase(directory, Filter(where={key: 1}), [])
    same(set(await store.load_blobs(list(blobs))), {shared, second})
    await store.delete(leases[2])
    same(await store.load_blobs(list(blobs)), {})


@_check
async def a_title_and_notes_need_no_lease_and_go_with_a_delete(store: Store, directory: Directory, key: str) -> None:
    lease = await started(store, b"1")
    name = lease.session_id
    await directory.rename(name, "100% \0é")
    await directory.annotate(name, {1: {"thumb": "up"}, 2: "\0é", 3: False})
    await directory.annotate(name, {1: [1], 2: None})
    await store.append(lease, Commit(1, [b"2"], origin="its \0original"))
    info = (await stored_of(store, lease)).info
    same((info.title, info.origin, await directory.notes(name)), ("100% \0é", "its \0original", {1: [1], 3: False}))
    await store.delete(lease)
    await raises(SessionNotFound, directory.rename(name, "Late"))
    await raises(SessionNotFound, directory.annotate(name, {1: "late"}))
    anew = await started(store, b"1", name=name)
    same(((await stored_of(store, anew)).info.title, await directory.notes(name)), ("", {}))


async def _finish(store: Store, meta: dict[str, Json], name: str = "", parent: str | None = None, **fields: Any) -> str:
    """Store a session of one entry that nobody holds, and give its id."""
    lease = await acquired(store, name, parent=parent)
    await store.append(lease, replace(Commit(0, [b"1"], "completed", release=True, meta=meta), **fields))
    return lease.session_id


def _charge(tokens: int, at: float = _MIDNIGHT) -> Charge:
    return Charge(1, at, Usage(tokens), 0.0)


async def _found(directory: Directory, filter: Filter, limit: int | None = None, offset: int = 0) -> list[str]:
    return [info.id for info in await directory.find(filter, limit, offset)]


async def _due(directory: Directory, prefix: str) -> set[str]:
    return {info.id.removeprefix(prefix) for info in await directory.due() if info.id.startswith(prefix)}


async def _tokens_by(directory: Directory, key: str) -> dict[Json, int]:
    bills = await directory.usage(key, None, None)
    return {value: bill.input_tokens for value, bill in bills.items() if value is not None}


async def _erase(directory: Directory, filter: Filter, keep: Collection[str]) -> list[str]:
    erased = []
    while batch := await directory.erase(filter, keep):
        erased += batch
    return erased
