"""The tables, which are the same in both databases but for a few words."""

from typing import NamedTuple

from durable.errors import StoreError

FORMAT = 3


class Words(NamedTuple):
    """A database's types for a counted key, ordered text and bytes, and what ends a table that is kept in key order."""

    serial: str
    text: str
    bytes: str
    keyed: str


# A kin is a hash of the meta, which all top-level sessions with that meta share.
_COLUMNS_OF_2 = (
    "meta TEXT NOT NULL DEFAULT ''",
    "kin {text} NOT NULL DEFAULT ''",
    "title TEXT NOT NULL DEFAULT ''",
    "origin TEXT NOT NULL DEFAULT ''",
    "deaths BIGINT NOT NULL DEFAULT 0",
    "pending TEXT NOT NULL DEFAULT ''",
    "wake DOUBLE PRECISION",
)
_TABLES_OF_1 = (
    f"""CREATE TABLE sessions(
        n {{serial}}, id {{text}} NOT NULL UNIQUE, parent {{text}} NOT NULL, status TEXT NOT NULL DEFAULT 'idle',
        workdir TEXT NOT NULL DEFAULT '', head BIGINT NOT NULL DEFAULT 0,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        token TEXT NOT NULL, owner TEXT NOT NULL, lease_ends DOUBLE PRECISION NOT NULL,
        posted BIGINT NOT NULL DEFAULT 0, taken BIGINT NOT NULL DEFAULT 0, {", ".join(_COLUMNS_OF_2)})""",
    "CREATE INDEX sessions_recent ON sessions(parent, updated)",
    "CREATE INDEX sessions_status ON sessions(parent, status, updated)",
    "CREATE TABLE entries(session BIGINT, seq BIGINT, body {bytes} NOT NULL, PRIMARY KEY(session, seq))",
    """CREATE TABLE mail(session BIGINT, seq BIGINT, body {bytes} NOT NULL, token TEXT NOT NULL,
        PRIMARY KEY(session, seq), UNIQUE(session, token))""",
    "CREATE TABLE blobs(digest TEXT PRIMARY KEY, body {bytes} NOT NULL)",
)
_TABLES_OF_2 = (
    "CREATE INDEX sessions_kin ON sessions(kin, updated, n) WHERE kin <> ''",
    "CREATE INDEX sessions_wake ON sessions(wake) WHERE wake IS NOT NULL",
    "CREATE TABLE labels(name {text}, value {text}, kin {text}, PRIMARY KEY(name, value, kin)){keyed}",
    "CREATE TABLE notes(session BIGINT, entry BIGINT, body TEXT NOT NULL, PRIMARY KEY(session, entry)){keyed}",
    "CREATE TABLE uses(session BIGINT, digest {text}, PRIMARY KEY(session, digest)){keyed}",
    "CREATE INDEX uses_digest ON uses(digest)",
    """CREATE TABLE spending(name {text}, span BIGINT, start BIGINT, value {text},
        input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
        nanodollars BIGINT, unpriced_tokens BIGINT, PRIMARY KEY(name, span, start, value)){keyed}""",
    "CREATE TABLE billed(session {text} PRIMARY KEY, head BIGINT NOT NULL){keyed}",
)
_TABLES_OF_3 = (
    """CREATE TABLE landmarks(session BIGINT, type {text}, name {text}, seq BIGINT,
        PRIMARY KEY(session, type, name, seq)){keyed}""",
)


def creating(words: Words) -> list[str]:
    """What creates the tables in an empty database."""
    return [statement.format(**words._asdict()) for statement in (*_TABLES_OF_1, *_TABLES_OF_2, *_TABLES_OF_3)]


def extending(words: Words, found: int) -> list[str]:
    """What gives a database of an earlier format the tables and columns that it lacks."""
    statements = []
    if found == 1:
        # A process of that version that is still running then fails. It would run sessions unbilled and as nobody.
        statements.append("ALTER TABLE sessions RENAME COLUMN expires TO lease_ends")
        statements += [f"ALTER TABLE sessions ADD COLUMN {column}" for column in _COLUMNS_OF_2]
        statements += _TABLES_OF_2
    return [statement.format(**words._asdict()) for statement in (*statements, *_TABLES_OF_3)]


def reverting(found: int) -> list[str]:
    """What undoes `extending`."""
    statements = _dropping(_TABLES_OF_3)
    if found == 1:
        statements += _dropping(_TABLES_OF_2)
        statements += [f"ALTER TABLE sessions DROP COLUMN {column.split()[0]}" for column in _COLUMNS_OF_2]
        statements.append("ALTER TABLE sessions RENAME COLUMN lease_ends TO expires")
    return statements


def _dropping(tables: tuple[str, ...]) -> list[str]:
    made = [statement.partition("(")[0].split()[1:3] for statement in reversed(tables)]
    return [f"DROP {kind} {name}" for kind, name in made]


def check_format(found: int, where: str) -> None:
    """Refuse data that a later version wrote."""
    if found > FORMAT:
        raise StoreError(f"{where} has format {found}, and this version reads up to {FORMAT}: upgrade pigo-harness")
