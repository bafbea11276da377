"""The tables, which are the same in both databases but for the names of three types."""

from durable.errors import StoreError

FORMAT = 1
_STATEMENTS = (
    """CREATE TABLE sessions(
        n {serial}, id {text} NOT NULL UNIQUE, parent {text} NOT NULL, status TEXT NOT NULL DEFAULT 'idle',
        workdir TEXT NOT NULL DEFAULT '', head BIGINT NOT NULL DEFAULT 0,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        token TEXT NOT NULL, owner TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
        posted BIGINT NOT NULL DEFAULT 0, taken BIGINT NOT NULL DEFAULT 0)""",
    "CREATE INDEX sessions_recent ON sessions(parent, updated)",
    "CREATE INDEX sessions_status ON sessions(parent, status, updated)",
    "CREATE TABLE entries(session BIGINT, seq BIGINT, body {bytes} NOT NULL, PRIMARY KEY(session, seq))",
    """CREATE TABLE mail(session BIGINT, seq BIGINT, body {bytes} NOT NULL, token TEXT NOT NULL,
        PRIMARY KEY(session, seq), UNIQUE(session, token))""",
    "CREATE TABLE blobs(digest TEXT PRIMARY KEY, body {bytes} NOT NULL)",
)


def statements(*, serial: str, text: str, binary: str) -> list[str]:
    """What creates the tables, given a database's types for a counted key, for ordered text and for bytes."""
    return [statement.format(serial=serial, text=text, bytes=binary) for statement in _STATEMENTS]


def check_format(found: int, where: str) -> None:
    """Refuse data that a later version wrote."""
    if found > FORMAT:
        raise StoreError(f"{where} has format {found}, and this version reads up to {FORMAT}: upgrade pigo-harness")
