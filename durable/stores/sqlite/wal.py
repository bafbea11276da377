"""The write-ahead log that SQLite keeps beside a database."""

from pathlib import Path


def wal_of(database: Path) -> Path:
    return Path(f"{database}-wal")


def wal_size(database: Path) -> int:
    """In bytes, and 0 if there is none."""
    try:
        return wal_of(database).stat().st_size
    except OSError:
        return 0
