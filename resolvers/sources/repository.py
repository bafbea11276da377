"""Which local folders are a project's, and which the user's."""

import os
import re
from pathlib import Path

_SUBMODULE_PATH = re.compile(r'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\n]*[^"\s/])')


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


def project_root(workdir: Path) -> Path:
    """The workdir's repository, or the outermost one of which that is a submodule."""
    return enclosing(repository(workdir))[0]


def enclosing(repo: Path) -> list[Path]:
    """The repositories of which this one is a submodule, outermost first, and then itself."""
    if not os.path.lexists(repo / ".git"):
        return [repo]
    parent = repository(repo.parent)
    if parent == repo or not os.path.lexists(parent / ".git"):
        return [repo]
    submodules = _SUBMODULE_PATH.findall(_small_text(parent / ".gitmodules"))
    if repo.relative_to(parent).as_posix() not in submodules:
        return [repo]
    return [*enclosing(parent), repo]


def main_checkout(repo: Path) -> Path | None:
    """The checkout that this one is a worktree of, if it is one."""
    pointer = _small_text(repo / ".git").strip()
    if not pointer.startswith("gitdir:"):
        return None
    git_dir = Path(os.path.realpath(repo / pointer.removeprefix("gitdir:").strip()))
    if git_dir.parent.parts[-2:] != (".git", "worktrees"):
        return None
    # Anybody can write a .git file, so the other checkout has to point back.
    back = _small_text(git_dir / "gitdir").strip()
    return git_dir.parents[2] if Path(os.path.realpath(git_dir / back)) == repo / ".git" else None


def _small_text(path: Path) -> str:
    """The start of a regular file, or else nothing."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(1_000_000).replace("\0", "")
    except OSError:
        return ""
