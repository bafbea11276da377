"""The folder of an evaluation's results."""

from pathlib import Path

from harness.workdir import write_whole


def make_folder(path: Path) -> None:
    """One that is new is kept out of git."""
    if not path.exists():
        write_whole(path / ".gitignore", b"*\n")
