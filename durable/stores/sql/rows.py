"""A transaction, a session's row, and values as they are stored. Other rows name a session by its number, `n`."""

import json
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote

from durable.entries import Json, SessionStatus
from durable.stores import owner
from durable.stores.base import SessionInfo

_MOST_PARAMETERS = 500
_UNESCAPED = string.punctuation.replace("%", "") + " "


class Transaction(Protocol):
    """Statements use `?` for a parameter and `now()` for the database's time in seconds."""

    skip_locked: str
    """What ends a SELECT that locks its rows, and leaves out those that someone else has locked."""

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run a statement, and return its rows."""

    def execute(self, sql: str, *parameters: object) -> None:
        """Run a statement that has no rows, at the latest before the next query or the commit."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """The same, once for each row of parameters."""

    def lock(self, *tables: str) -> None:
        """Keep other writers out of these tables until the transaction ends."""


class Session(NamedTuple):
    """A row of `SELECT_SESSIONS`. Its texts are still escaped."""

    n: int
    id: str
    status: SessionStatus
    workdir: str
    head: int
    created: float
    updated: float
    parent: str
    token: str
    owner: str
    is_leased: bool
    seconds_left: float
    taken: int
    posted: int
    meta: str
    kin: str
    title: str
    origin: str
    deaths: int
    wake: float | None

    @property
    def is_held(self) -> bool:
        """Whether a writer that may be alive has its lease."""
        return self.seconds_left > 0 and not owner.is_dead(self.owner, self.token)

    def info(self) -> SessionInfo:
        status, deaths = self.status, self.deaths
        if status == "running" and not self.is_held:
            status = "interrupted"
            if self.is_leased:  # The row counts this death only when someone takes the lease over.
                deaths += 1
        return SessionInfo(
            unescape(self.id),
            status,
            unescape(self.workdir),
            self.head,
            self.created,
            self.updated,
            unescape(self.parent) or None,
            meta=json.loads(self.meta) if self.meta else {},
            title=unescape(self.title),
            origin=unescape(self.origin) or None,
            deaths=deaths,
            wakes=self.wake,
        )


COLUMNS = """n, id, status, workdir, head, created, updated, parent, token, owner, lease_ends > 0, lease_ends - now(),
    taken, posted, meta, kin, title, origin, deaths, wake"""
SELECT_SESSIONS = f"SELECT {COLUMNS} FROM sessions"


def find(db: Transaction, session_id: str) -> Session | None:
    rows = db.query(f"{SELECT_SESSIONS} WHERE id = ?", escape(session_id))
    return Session(*rows[0]) if rows else None


def query_among(db: Transaction, sql: str, values: Sequence[object], *earlier: object) -> list[Any]:
    """The rows of a query that has `IN ({})` in it, for any number of values. `earlier` parameters precede that."""
    rows = []
    for start in range(0, len(values), _MOST_PARAMETERS):
        batch = values[start : start + _MOST_PARAMETERS]
        placeholders = ",".join("?" * len(batch))
        rows += db.query(sql.format(placeholders), *earlier, *batch)
    return rows


def as_bytes(body: object) -> bytes:
    """SQLite keeps any type in any column, so a row that was edited by hand is often text."""
    if isinstance(body, bytes):
        return body
    return str(body).encode()


def as_text(value: Json) -> str:
    """JSON that is the same for equal values."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def escape(text: str) -> str:
    """Any string, NUL and lone surrogates included, as ASCII that keeps its prefixes."""
    return quote(text, safe=_UNESCAPED, errors="surrogatepass")


def unescape(text: str) -> str:
    return unquote(text, errors="surrogatepass")
