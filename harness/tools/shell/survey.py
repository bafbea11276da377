"""Finding what a sandboxed command may not change, and what it may not read. A mount protects only what exists."""

import os
import secrets
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from harness.workdir import Places, Verdict, is_git_folder, is_guarded_name

_Entries: TypeAlias = dict[str, os.DirEntry[str]]


class _Key(NamedTuple):
    """By this, an entry is the same after its folder has moved, or an editor has saved it."""

    folder_inode: int
    name: str
    link_target: str


class Survey:
    """The workdir before one command. The command can also read the folders in `others`."""

    def __init__(self, places: Places, others: Iterable[Path]) -> None:
        self._workdir = places.workdir
        self._screen = places.screen()
        self._obeyed = {path for path in (*places.obeyed(), *places.skills) if path.is_relative_to(self._workdir)}
        self.hidden = {path for path in places.store if path.exists()}
        """The files and folders that may not be read."""
        guarded = set(self._obeyed_entries())
        for folder, entries in _walk(self._workdir, without=self.hidden):
            self._hide_in(folder, entries)
            guarded.update(self._guarded_in(folder, entries or {}))
        for top in others:
            for folder, entries in _walk(top, without={self._workdir}):
                self._hide_in(folder, entries)
        self.hidden |= set(self._hard_links())
        self._known = set(map(_key, guarded))
        self.read_only = {_whole_of(path) for path in guarded if not _whole_of(path).is_symlink()}
        """Those that git or an agent obeys."""

    def set_aside_new(self) -> list[str]:
        """Rename what would be obeyed and has appeared since, so that nothing is lost. Returns the new names."""
        guarded: set[Path] = set()
        for folder, entries in _walk(self._workdir, without=self.hidden, unlocks=True):
            guarded.update(self._guarded_in(folder, entries or {}))
        guarded.update(self._obeyed_entries())
        new = [path for path in outermost(guarded) if _key(path) not in self._known]
        names = []
        for path in sorted(new, reverse=True):
            if not os.access(path.parent, os.W_OK):
                _unlock(path.parent, stat.S_IWUSR)
            renamed = path.rename(f"{path}.blocked-{secrets.token_hex(3)}")
            names.append(str(renamed.relative_to(self._workdir)))
        return names

    def _obeyed_entries(self) -> Iterator[Path]:
        """Those places are real, so a link on the way to one is new, and is what must go."""
        for path in self._obeyed:
            if os.path.lexists(path):
                links = [folder for folder in path.parents if folder.is_symlink()]
                yield links[-1] if links else path

    def _guarded_in(self, folder: Path, entries: Collection[str]) -> Iterator[Path]:
        """A repository that is not called `.git` goes by its HEAD, as that is all that need go to undo a new one."""
        folder_name = folder.name
        for name in entries:
            if is_guarded_name(folder_name, name):
                yield folder / name
        if is_git_folder(lambda name: name in entries):
            yield folder / "HEAD"

    def _hide_in(self, folder: Path, entries: _Entries | None) -> None:
        if entries is None:  # A command could unlock it, and what it holds is not known.
            self.hidden.add(folder)
            return
        for entry in entries.values():
            if entry.is_dir(follow_symlinks=False):
                if _any_specific(self._screen.of_rules(entry.path)):
                    self.hidden.add(Path(entry.path))
            elif _any_specific(self._screen.objections(entry.path)):
                real = Path(os.path.realpath(entry.path))
                if not entry.is_symlink() or (real.is_file() and real.is_relative_to(self._workdir)):
                    self.hidden.add(real)

    def _hard_links(self) -> Iterator[Path]:
        """The other names that the hidden files have in the workdir."""
        statuses = [path.lstat() for path in self.hidden if path.is_file()]
        # Not an empty one: some package managers link all files of equal content.
        shared = {(status.st_dev, status.st_ino) for status in statuses if status.st_nlink > 1 and status.st_size}
        if not shared:
            return
        for _, entries in _walk(self._workdir, without=()):
            for entry in (entries or {}).values():
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if (status.st_dev, status.st_ino) in shared:
                        yield Path(entry.path)


def outermost(paths: Iterable[Path]) -> list[Path]:
    """In order, and without those that are inside another."""
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


def _walk(top: Path, *, without: Collection[Path], unlocks: bool = False) -> Iterator[tuple[Path, _Entries | None]]:
    """Each folder but git's, with its entries, or with None if it is locked. `without` may grow meanwhile."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        if folder in without:
            continue
        if unlocks and _is_locked(folder):
            _unlock(folder, stat.S_IRUSR | stat.S_IXUSR)  # The command locked it, perhaps to hide what it put there.
        try:
            with os.scandir(folder) as listing:
                entries = None if _is_locked(folder) else {entry.name: entry for entry in listing}
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            entries = None
        yield folder, entries
        for name, entry in (entries or {}).items():
            if name != ".git" and entry.is_dir(follow_symlinks=False):
                waiting.append(folder / name)


def _is_locked(folder: Path) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK)


def _unlock(folder: Path, permissions: int) -> None:
    with suppress(OSError):
        folder.chmod(folder.stat().st_mode | permissions)


def _any_specific(objections: list[Verdict]) -> bool:
    """An allow-list for `read` does not count here, as no build could run on the listed files alone."""
    return bool(objections) and any(verdict.is_specific for verdict in objections)


def _whole_of(guarded: Path) -> Path:
    return guarded.parent if guarded.name == "HEAD" else guarded


def _key(path: Path) -> _Key:
    link_target = os.readlink(path) if path.is_symlink() else ""
    return _Key(path.parent.stat().st_ino, path.name, link_target)
