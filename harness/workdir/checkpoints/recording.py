"""Recording the files as they are now.

This uses git's plumbing and not `git add`, which would store no file of a nested repository, would run a program that
such a repository's settings name, and would stop at a file that it cannot read.
"""

import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.workdir.checkpoints.facts import EXAMINE, Fact, facts_in
from harness.workdir.checkpoints.storage import State, Storage, joined, split
from harness.workdir.workspace import MAX_BYTES

LEFT_OUT = "160000"
"""The mode in a tree of a file that was there and was not recorded. It is the one mode that needs no object."""
PLACEHOLDER = ".pigo-harness-placeholder"

# `recent` has what git cannot be relied on to report: see `_Pass`.
_SURVEY = """
printf '%s\\0%s\\0' "$PWD" "$(date +%s)"
git diff-files -z --name-only --ignore-submodules=dirty >"$storage/changed" &
(cd "$workdir" && git ls-files -z --full-name --others --exclude-standard) >"$storage/new"
wait $!
cat "$storage/changed" "$storage/new" "$storage/recent" - | examine
"""
# What the user's repository tracks is not ignored, whatever a pattern says. Its index is only read.
_IGNORED = """
cd "$workdir"
git ls-files -z --full-name --cached --ignored --exclude-standard
printf '//'
index="$GIT_WORK_TREE/.git/index"
if [ -f "$GIT_WORK_TREE/.git" ]; then index="$(sed -n 's/^gitdir: //p' "$GIT_WORK_TREE/.git")/index"; fi
cd "$GIT_WORK_TREE"
if [ -f "$index" ] && cp "$index" "$storage/theirs"; then
    cd "$workdir"
    export GIT_INDEX_FILE="$storage/theirs"
    git ls-files -z --full-name --cached --ignored --exclude-standard || :
fi
"""
# The input has four parts, and the arguments are the lengths of the first three.
_STORE = """
umask 077
input="$storage/input"
cat >"$input"
part() { tail -c "+$(($1 + 1))" "$input" | head -c "$2"; }
[ "$1" = 0 ] || part 0 "$1" >>"$storage/modes"
[ "$2" = 0 ] || part "$1" "$2" | git update-index -z --index-info
[ "$3" = 0 ] || part $(($1 + $2)) "$3" | git update-index -z --add --remove --replace --stdin
tail -c "+$(($1 + $2 + $3 + 1))" "$input" >"$storage/recent"
git write-tree
wc -c <"$storage/modes"
"""
_MODES = 'head -c "$1" "$storage/modes"'


def record(storage: Storage, off_limits: Collection[Path], *, is_thorough: bool, also: Collection[str] = ()) -> State:
    """`is_thorough` allows for any change in what is ignored. Paths in `also` are kept even if ignored or huge."""
    dropped, tracked = _follow_ignore_rules(storage, also) if is_thorough else (set(), set())
    named = {*also, *tracked}
    folders: set[str] = set()
    while True:
        found = _Pass(storage, named, dropped, off_limits)
        if found.has_new_rules and not is_thorough:
            return record(storage, off_limits, is_thorough=True, also=also)
        new_folders = found.folders - folders
        state = found.store(new_folders, also)
        if not new_folders:
            return state
        folders |= new_folders
        named = set()


def modes_at(storage: Storage, state: State) -> dict[str, tuple[str, str]]:
    """The octal mode and the owner that each file was last seen with. Git keeps only whether it can be run."""
    lines = split(storage.run(_MODES, str(state.modes))) if state.modes else []
    whole = (line.split(" ", 2) for line in lines if line.count(" ") >= 2)  # A kill may have cut one short.
    return {path: (mode, owner) for mode, owner, path in whole}


def _follow_ignore_rules(storage: Storage, keep: Collection[str]) -> tuple[set[str], set[str]]:
    """Stop following the files that have come to be ignored. Returns those, and any new ones that only look it."""
    ours, theirs = map(split, storage.run(_IGNORED).split(b"//"))
    if dropped := set(ours).difference(theirs, keep):
        storage.run("git update-index -z --force-remove --stdin", stdin=joined(dropped))
    return dropped, set(theirs).difference(ours)


class _Pass:
    """One look at the paths that may have changed.

    Git lists a nested repository as a folder, and looks inside once the index has any path there. So a new folder gets
    a placeholder, and another pass. Git's clock counts whole seconds, so a file that has just changed is looked at
    next time too, in case its mode changes within the second. So is one that is left out.
    """

    def __init__(self, storage: Storage, named: Iterable[str], dropped: set[str], off_limits: Collection[Path]) -> None:
        self._storage = storage
        top, now, records = storage.run(EXAMINE + _SURVEY, stdin=joined(named)).split(b"\0", 2)
        self._now = int(now)
        barred = dropped | {os.path.relpath(path, os.fsdecode(top)) for path in off_limits}
        self._facts = {path: fact for path, fact in facts_in(records).items() if path not in barred}
        self.folders = {path for path, fact in self._facts.items() if fact and fact.is_folder}
        self.has_new_rules = any(os.path.basename(path) == ".gitignore" for path in self._facts)

    def store(self, new_folders: Iterable[str], however_large: Collection[str]) -> State:
        files: dict[str, Fact] = {}
        gone: list[str] = []
        left_out: list[str] = []
        for path, fact in self._facts.items():
            if fact is None or fact.is_folder:
                gone.append(path)
            elif fact.can_be_recorded and (fact.size <= MAX_BYTES or path in however_large):
                files[path] = fact
            else:
                left_out.append(path)
        placeholders = [f"{folder}/{PLACEHOLDER}" for folder in new_folders]
        entries = [_entry("0", path) for path in gone] + [_entry(LEFT_OUT, path) for path in left_out + placeholders]
        recent = left_out + [path for path, fact in files.items() if fact.changed_at >= self._now - 1]
        modes = [f"{stat.S_IMODE(fact.mode):o} {fact.owner} {path}" for path, fact in files.items()]
        parts = [joined(["", *modes] if modes else []), joined(entries), joined(sorted(files))]
        tree, length = self._storage.run(
            _STORE, *(str(len(part)) for part in parts), stdin=b"".join(parts) + joined(recent)
        ).split()
        return State(tree.decode(), int(length))


def _entry(mode: str, path: str) -> str:
    return f"{mode} {'1' * 40}\t{path}"
