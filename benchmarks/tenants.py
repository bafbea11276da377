"""A store of 100,000 sessions: listing, the inbox, the bill, an idle supervisor, erasing and migrating.

`python benchmarks/tenants.py [sqlite] [postgres]`. PostgreSQL is a throwaway loopback server, and needs initdb and
postgres on PATH. The tables are filled in bulk, with what one short run of each session would have written.
"""

import argparse
import asyncio
import hashlib
import json
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from durable import CallPaused, Message, Pending, Reply, RunEnded, RunStarted, Setup, ToolCall, Usage
from durable.log import codec
from durable.stores.sql import labels, listing, schema
from durable.stores.sql.rows import as_text
from harness import Harness
from tests.support.servers import Postgres, sql

TENANTS, USERS, PAUSED_ONE_IN = 100, 5000, 25
NOW = time.time()
MONTH = 30 * 86_400
SESSION_COLUMNS = "n, id, parent, status, workdir, head, created, updated, token, owner, lease_ends, meta, kin, pending"
TARGET_MS = 20


# The rows


def blob(tables, value):
    body = json.dumps(value).encode()
    digest = hashlib.sha256(body).hexdigest()
    tables["blobs"].append((digest, body))
    return digest


def log_of(meta, snapshot, at, usage, pending):
    calls = tuple(ToolCall(item.name, item.arguments, item.call_id) for item in pending)
    model = "anthropic/claude-sonnet-5-6"
    yield Setup("/work", snapshot, meta=meta, id=1, at=at)
    yield RunStarted(id=2, parent=1, at=at)
    yield Message(("Where is my order?",), id=3, parent=2, at=at)
    yield Reply("It left this morning.", calls, usage=usage, model=model, id=4, parent=3, at=at)
    if pending:
        yield CallPaused(pending[0].call_id, pending, id=5, parent=4, at=at)
    yield RunEnded("paused" if pending else "completed", id=5 + len(pending), parent=4 + len(pending), at=at)


def rows_of(count):
    """Each user has a snapshot of their own. The oldest tenth of the sessions are on a plan that nobody has now."""
    tables = defaultdict(list)
    skills = {f"skill-{n}": blob(tables, {"body": f"Skill {n}. " * 100}) for n in range(20)}
    private = [blob(tables, {"body": f"User {user} likes short answers."}) for user in range(USERS)]
    snapshots = [blob(tables, {"skills": skills, "instructions": [digest]}) for digest in private]
    spent, label_rows, draw = Counter(), set(), random.Random(0)
    for n in range(1, count + 1):
        user = draw.randrange(USERS)
        plan = "legacy" if n <= count // 10 else "free"
        meta = {"tenant": f"tenant-{user % TENANTS}", "user": f"user-{user}", "plan": plan}
        at = round(NOW - MONTH + MONTH * n / count, 3)
        usage = Usage(draw.randrange(1000, 50_000), 0)
        pending = (Pending(f"call-{n}", "refund", {"cents": n}),) if draw.randrange(PAUSED_ONE_IN) == 0 else ()
        log = list(log_of(meta, snapshots[user], at, usage, pending))
        kin = labels.kin_of(meta)
        state = (log[-1].status, "/work", len(log), at, at, "", "", 0)
        tables["sessions"].append((n, f"s-{n}", "", *state, as_text(meta), kin, listing.pending_as_text(pending)))
        tables["entries"] += [(n, entry.id, codec.encode(entry)) for entry in log]
        tables["uses"].append((n, snapshots[user]))
        owners = labels.of(meta)
        label_rows.update((*label, kin) for label in owners)
        for name, value in (("", str(n % 16)), *owners):
            for span in (900, 86_400):
                spent[name, span, int(at // span) * span, value] += usage.input_tokens
    tables["labels"] = sorted(label_rows)
    tables["spending"] = [(*key, tokens, 0, 0, 0, tokens * 3000, 0) for key, tokens in sorted(spent.items())]
    return tables


def columns_of(table):
    return f"({SESSION_COLUMNS})" if table == "sessions" else ""


# The two databases


class OnSQLite:
    def __init__(self, folder):
        self.path = Path(folder, "sessions.db")
        self.url = f"sqlite:///{self.path}"

    def fill(self, tables):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA cache_size=-200000")
            for table, rows in tables.items():
                db.executemany(f"INSERT INTO {table}{columns_of(table)} VALUES({','.join('?' * len(rows[0]))})", rows)
        print(f"  the file has {self.path.stat().st_size / 1e6:.0f} MB")

    def revert(self):
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(";".join(["BEGIN", *schema.reverting(1), "PRAGMA user_version=1", "COMMIT"]))


class OnPostgres:
    def __init__(self, server):
        self.url = server.new_database()

    def fill(self, tables):
        import psycopg

        with psycopg.connect(self.url) as db:
            for table, rows in tables.items():
                with db.cursor().copy(f"COPY pigo_{table}{columns_of(table)} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
        sql(self.url, "VACUUM ANALYZE")  # As autovacuum would have by now.

    def revert(self):
        from durable.stores.postgres.connection import _translate

        sql(self.url, ";".join([*map(_translate, schema.reverting(1)), "UPDATE pigo_format SET version = 1"]))


# Measuring


async def timed(action):
    start = time.perf_counter()
    result = await action()
    return (time.perf_counter() - start) * 1000, result


async def query(name, action):
    runs = [await timed(action) for _ in range(11)]
    ms = statistics.median(ms for ms, _ in runs)
    verdict = "" if ms < TARGET_MS else f"  OVER {TARGET_MS} ms"
    print(f"  {name}: {ms:.1f} ms for {len(runs[0][1])} (median of 11){verdict}")


async def once(name, action):
    ms, result = await timed(action)
    print(f"  {name}: {ms:,.0f} ms")
    return result


async def queries(h):
    for kind, where in {
        "a user": {"user": "user-7"},
        "a tenant": {"tenant": "tenant-7"},
        "a tenant and a user": {"tenant": "tenant-7", "user": "user-7"},
        "a label of 90%": {"plan": "free"},
        "a label of the oldest 10%": {"plan": "legacy"},
        "a label of nobody": {"user": "nobody"},
    }.items():
        await query(f"sessions(limit=100) of {kind}", partial(h.sessions, where=where, limit=100))
        limit = 100 if "plan" in where else None
        await query(f"pending({limit=}) of {kind}", partial(h.pending, where=where, limit=limit))
    await query("sessions(limit=100) before a time", lambda: h.sessions(before=NOW - MONTH / 2, limit=100))
    await query('usage(by="tenant") for 29 days', lambda: h.usage(by="tenant", since=NOW - MONTH + 86_400))


async def idle(h):
    await query("one look of the supervisor", h.store.due)
    async with h.supervise():
        start = time.process_time()
        await asyncio.sleep(3)
        print(f"  an idle supervisor: {(time.process_time() - start) / 3:.2%} of a core in this process")


async def measure(database, tables):
    async with Harness.new(store=database.url) as h:
        await h.sessions()
    database.fill(tables)
    async with Harness.new(store=database.url) as h:
        await queries(h)
        await idle(h)
        total = (await h.usage())[None]
        await once("erasing a user", lambda: h.erase(where={"user": "user-7"}))
        theirs = await h.sessions(where={"user": "user-8"})
        sessions = [await h.session(info.id) for info in theirs]
        for session in sessions[1:-1]:
            await session.delete()
        await once("deleting a session", sessions[0].delete)
        await once("deleting the last session of a snapshot", sessions[-1].delete)
        assert (await h.usage())[None] == total
    database.revert()
    async with Harness.new(store=database.url) as h:
        await once("migrating from format 1", lambda: h.sessions(limit=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--sessions", type=int, default=100_000)
    options = parser.parse_args()
    tables = rows_of(options.sessions)
    if "sqlite" in options.stores:
        print(f"SQLite {sqlite3.sqlite_version}, {options.sessions:,} sessions")
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(OnSQLite(folder), tables))
    if "postgres" in options.stores:
        with Postgres(fsync=True) as server:
            print(f"PostgreSQL {server.sql('SHOW server_version')[0][0]}, {options.sessions:,} sessions")
            asyncio.run(measure(OnPostgres(server), tables))


if __name__ == "__main__":
    main()
