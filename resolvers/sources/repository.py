"""Which folders are a project's, and which the user's."""

import re
from pathlib import Path

from resolvers.diagnostics import BadFile
from resolvers.sources import machine
from resolvers.sources.local import disk_tree
from resolvers.sources.tree import inside, read_one

_SUBMODULE_PATH = re.compile(r'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\n]*[^"\s/])')


def repository(workdir: Path) -> Path:
    """The nearest folder with a `.git`, or else the workdir. A home kept in git is nobody's project."""
    workdir = Path(machine.real(workdir))
    own = machine.home()
    for folder in (workdir, *workdir.parents):
        if own.is_relative_to(folder):
            break
        if machine.exists(folder / ".git"):
            return folder
    return workdir


def leads_through(path: str, folder: str) -> bool:
    """Whether any step of the path is in this real folder, which may be reached by a link, and may link out again."""
    steps = [Path(path), *Path(path).parents]
    return any(inside(machine.real(step), folder) for step in steps)


def project_root(workdir: Path) -> Path:
    """The workdir's repository, or the outermost one of which that is a submodule."""
    return enclosing(repository(workdir))[0]


def enclosing(repo: Path) -> list[Path]:
    """The repositories of which this one is a submodule, outermost first, and then itself."""
    if not machine.exists(repo / ".git"):
        return [repo]
    parent = repository(repo.parent)
    if parent == repo or not machine.exists(parent / ".git"):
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
    git_dir = Path(machine.real(repo / pointer.removeprefix("gitdir:").strip()))
    if git_dir.parent.parts[-2:] != (".git", "worktrees"):
        return None
    # Anybody can write a .git file, so the other checkout has to point back.
    back = _small_text(git_dir / "gitdir").strip()
    return git_dir.parents[2] if Path(machine.real(git_dir / back)) == repo / ".git" else None


def _small_text(path: Path) -> str:
    """What a regular file holds, or else nothing."""
    if machine.is_folder(str(path)) or not machine.exists(path):
        return ""
    try:
        data = read_one(disk_tree(), machine.real(path))
    except BadFile:
        return ""
    return data.decode("utf-8-sig", "replace").replace("\0", "")
