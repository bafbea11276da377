"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """By a rename, so a kill leaves no half of it, and a link in its place is replaced and not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    spare = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        spare.write_bytes(data)
        os.replace(spare, path)
    finally:
        spare.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """One that is new is kept out of git."""
    if not path.exists():
        write_whole(path / ".gitignore", b"*\n")
