"""Which local folders are a project's, and which the user's."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def repository(workdir: Path) -> Path:
    """The nearest folder with a `.git`, or else the workdir. A home kept in git is nobody's project."""
    workdir = Path(os.path.realpath(workdir))
    own = home()
    for folder in (workdir, *workdir.parents):
        if own.is_relative_to(folder):
            break
        if os.path.lexists(folder / ".git"):
            return folder
    return workdir


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def leads_through(path: str, folder: str) -> bool:
    """Whether any step of the path is in this real folder, which may be reached by a link, and may link out again."""
    steps = [Path(path), *Path(path).parents]
    return any(inside(os.path.realpath(step), folder) for step in steps)
