"""Putting the files back as they were. Nothing is replaced or removed unless it has been recorded first."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from harness.workdir.checkpoints.facts import EXAMINE, facts_in
from harness.workdir.checkpoints.recording import LEFT_OUT, PLACEHOLDER, modes_at, record
from harness.workdir.checkpoints.storage import CheckpointError, State, Storage, joined, split

_LINK = "120000"

# Git's own connectivity check, so that damage is found before anything is changed.
_LIST = 'git rev-list --objects --quiet "$1" && git ls-tree -r -z "$1"'
_OTHER_INDEX = """
export GIT_INDEX_FILE="$storage/restoring"
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
git read-tree "$1"
"""
# The rules of that time are laid out in a folder of their own. With "./" ahead of it, git takes a name as it is.
_IGNORED_THEN = """
export GIT_WORK_TREE="$storage/rules"
rm -rf "$GIT_WORK_TREE"
mkdir "$GIT_WORK_TREE"
cd "$GIT_WORK_TREE"
git ls-files -z ':(glob)**/.gitignore' | git checkout-index -z --stdin
git check-ignore -z --no-index --stdin || [ $? = 1 ]
"""
_BELOW = """xargs -0 sh -c 'find "$@" ! -type d -print0' sh"""
_REMOVE = "xargs -0 rm -f"
_REMOVE_IF_EMPTY = "xargs -0 rmdir 2>/dev/null || :"
_MAKE_FOLDERS = "xargs -0 mkdir -p"
# A file is private until it has its mode again. Only root may give one away.
_WRITE = "umask 077; git checkout-index -z --force --stdin"
_SET_MODE = """xargs -0 sh -c 'mode=$1; shift; chown "$0" "$@" 2>/dev/null; chmod "$mode" "$@"' "$2" "$1" """


class Restore:
    """Making one records the present files as `saved`, and changes none. It raises if `apply` could not succeed."""

    def __init__(self, storage: Storage, target: State, off_limits: Collection[Path]) -> None:
        self._storage = storage
        self._target = target
        storage.prepare()
        try:
            self._wanted = wanted = self._files_in(target)
        except CheckpointError as error:
            raise CheckpointError(f"its checkpoint is no longer in {storage.folder}") from error
        recorded = _recorded(wanted)
        self.saved = record(storage, off_limits, is_thorough=True, also=recorded)
        present = self._files_in(self.saved)

        self._to_write = {path for path in recorded if wanted[path] != present.get(path)}
        new = _recorded(present).difference(wanted)
        self._to_remove = new - self._ignored_then(new)
        self._check_the_way_is_clear(_recorded(present))
        never_recorded = {*wanted, *present} - recorded - new
        self.left_alone = sorted(path for path in never_recorded if posixpath.basename(path) != PLACEHOLDER)
        """What is not ignored, and could not be recorded then or cannot be now."""

        then, now = modes_at(storage, target), modes_at(storage, self.saved)
        files = (path for path in recorded if wanted[path][0] != _LINK)
        self._modes = {path: then[path] for path in files if path in self._to_write or then[path] != now.get(path)}

    def apply(self) -> None:
        """After a kill at any point, a new `Restore` finishes the job."""
        self._for_each(_REMOVE, self._to_remove)
        self._for_each(
            _REMOVE_IF_EMPTY, _folders_of(self._to_remove) - _folders_of(self._wanted) - self._folders_that_stay()
        )
        self._for_each(_MAKE_FOLDERS, _folders_of(self._to_write))
        if self._to_write:
            self._storage.run(_OTHER_INDEX + _WRITE, self._target.tree, stdin=joined(self._to_write))
        alike = defaultdict(list)
        for path, mode_and_owner in self._modes.items():
            alike[mode_and_owner].append(path)
        for mode_and_owner, paths in alike.items():
            self._for_each(_SET_MODE, paths, *mode_and_owner)

    def _files_in(self, state: State) -> dict[str, tuple[str, str]]:
        """The mode and the object of each."""
        files = {}
        for line in split(self._storage.run(_LIST, state.tree)):
            fields, path = line.split("\t", 1)
            mode, _, blob = fields.split()
            files[path] = (mode, blob)
        return files

    def _folders_that_stay(self) -> set[str]:
        """The workdir and the folders above it, which stay even if they are empty."""
        top = os.fsdecode(self._storage.run('printf %s "$PWD"'))
        return _folders_of([posixpath.join(os.path.relpath(self._storage.workspace.workdir, top), "file")])

    def _ignored_then(self, paths: Collection[str]) -> set[str]:
        """The paths that were ignored at the checkpoint. They may have existed then, so they are not removed."""
        ignored = self._for_each(_OTHER_INDEX + _IGNORED_THEN, paths, self._target.tree)
        return {path.removeprefix("./") for path in split(ignored)}

    def _check_the_way_is_clear(self, saved: set[str]) -> None:
        """Git would remove a folder that is where a file belongs, and the reverse, with whatever is not recorded."""
        folders = _folders_of(self._to_write)
        facts = facts_in(self._storage.run(EXAMINE + "examine", stdin=joined(folders | self._to_write)))
        there = {path for path, fact in facts.items() if fact}
        real_folders = {path for path, fact in facts.items() if fact and fact.is_folder}
        below = split(self._for_each(_BELOW, real_folders & self._to_write))
        unsaved = self._to_write & there - real_folders - saved
        in_the_way = {path.removeprefix("./") for path in below} | (folders & there - real_folders) | unsaved
        if in_the_way := in_the_way - self._to_remove:
            raise CheckpointError(f"{min(in_the_way)} is in the way, and is ignored or cannot be read: move it first")

    def _for_each(self, script: str, paths: Collection[str], *arguments: str) -> bytes:
        """A folder comes after all that is in it."""
        if not paths:
            return b""
        return self._storage.run(script, *arguments, stdin=joined(f"./{path}" for path in sorted(paths, reverse=True)))


def _recorded(files: dict[str, tuple[str, str]]) -> set[str]:
    return {path for path, (mode, _) in files.items() if mode != LEFT_OUT}


def _folders_of(paths: Iterable[str]) -> set[str]:
    parents = {posixpath.dirname(path) for path in paths} - {""}
    return {str(folder) for parent in parents for folder in PurePosixPath(parent, "file").parents} - {"."}
