"""What the stores' tests share."""

import ctypes
import os
import re
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from durable import Agent, Op
from harness.testing import ScriptedModel
from tests.support.crash import exit_code
from tests.support.servers import sql

FIXTURES = Path(__file__).with_name("fixtures")
TABLES = ("sessions", "entries", "mail", "blobs", "labels", "notes", "uses", "spending", "billed")
_NEW_USERS_AND_MOUNTS = 0x10000000 | 0x00020000
_UNAVAILABLE = 77


def chat(store, session_id, *said):
    """Run a session, with one turn for each thing said."""
    agent = Agent(session_id, model=ScriptedModel(lambda request: "Noted."), store=store)
    for words in said:
        agent.run(words).wait()
    return agent


def close(store):
    Op(store.close()).wait()


def ids_in(store):
    return sorted(info.id for info in Op(store.sessions()).wait())


def sqlite(path, script):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in script.split(";")][-1]


def raw(url, statement):
    """Run SQL past the store. Tables go by their names in SQLite."""
    if url.startswith("sqlite"):
        return sqlite(url.removeprefix("sqlite:///"), statement)
    return sql(url, _prefixed(statement))


def multiply(url, times):
    """Make each session so many, with "+1", "+2" and so on after the ids of the copies. They have no entries."""
    columns = "parent, status, head, created, updated, token, owner, lease_ends, meta, kin, pending"
    raw(
        url,
        f"""WITH RECURSIVE copies(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM copies WHERE k < {times - 1})
        INSERT INTO sessions(id, {columns}) SELECT id || '+' || k, {columns} FROM sessions, copies ORDER BY k, n""",
    )


def _prefixed(statement):
    return re.sub(rf"\b({'|'.join(TABLES)})", r"pigo_\1", statement)


def load(fixture, url):
    """Fill an empty database from a dump of SQLite. On PostgreSQL it gets the types that its version gave there."""
    dump = (FIXTURES / fixture).read_text()
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.executescript(f"PRAGMA page_size=2048; {dump} PRAGMA journal_mode=WAL")
        return
    import psycopg

    with closing(sqlite3.connect(":memory:")) as source, psycopg.connect(url, prepare_threshold=None) as target:
        source.executescript(dump)
        for kind, name, create in source.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL"):
            create = create.replace("INTEGER PRIMARY", "BIGSERIAL PRIMARY").replace("BLOB", "BYTEA")
            create = re.sub(r"\b(id|parent|kin|name|value) TEXT", r'\g<0> COLLATE "C"', create)
            target.execute(_prefixed(create.removesuffix("WITHOUT ROWID")))
            for row in source.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                target.execute(f"INSERT INTO pigo_{name} VALUES({','.join(['%s'] * len(row))})", row)
        target.execute("SELECT setval('pigo_sessions_n_seq', max(n)) FROM pigo_sessions")
        target.execute("CREATE TABLE pigo_format(version INTEGER PRIMARY KEY)")
        target.execute("INSERT INTO pigo_format VALUES(%s)", source.execute("PRAGMA user_version").fetchone())


def as_released(path):
    """The released version made files that do not shrink by themselves."""
    assert sqlite(path, "PRAGMA auto_vacuum=NONE; VACUUM; PRAGMA auto_vacuum") == [(0,)]


def files_with(text, folder):
    """In another process, because closing a file here would drop this process's locks on it."""
    found = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True)
    return sorted(Path(line).name for line in found.stdout.splitlines())


def until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Disk:
    """A small file system in memory, which only this process and its children can see."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)

    @property
    def free(self):
        usage = os.statvfs(self.folder)
        return usage.f_bavail * usage.f_frsize

    def fill(self):
        with open(self.folder / "filler", "ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(4096))
        assert self.free == 0

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,bind,ro", self.folder], check=True)


def on_a_small_disk(tmp_path, scenario):
    """Run `scenario(disk)` in a child with mounts of its own."""

    def child():
        user, group = os.getuid(), os.getgid()
        try:
            if ctypes.CDLL(None).unshare(_NEW_USERS_AND_MOUNTS):
                raise OSError
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {user} 1")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1")
            disk = Disk(tmp_path / "disk")
        except (OSError, AttributeError, subprocess.CalledProcessError):
            os._exit(_UNAVAILABLE)
        os.environ["TMPDIR"] = str(tmp_path)
        scenario(disk)

    code = exit_code(child)
    if code == _UNAVAILABLE:
        pytest.skip("needs Linux's user namespaces, to mount a small disk")
    assert code == 0
