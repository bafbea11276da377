"""One session's checkpoints: a git repository of our own, on the machine that has the files."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from durable import HarnessError
from harness.workdir.command import Command, ShouldStop
from harness.workdir.disk import Disk
from harness.workdir.running import capture
from harness.workdir.users_state import checkpoints_folder
from harness.workdir.workspace import Workspace

_FAR_FOLDER = Path("~/.local/state/pigo-harness/checkpoints")
_SECONDS = 900
_NO_PROGRAM = 127

# Git reads no settings but these, so it knows of no hook, filter or monitor to run.
_CONFIG = """\
[core]
bare = false
fileMode = true
symlinks = true
protectNTFS = false
looseCompression = 1
[index]
version = 4
"""
# These outrank every .gitattributes, so bytes are stored and put back as they are.
_ATTRIBUTES = "* -text -crlf !eol -filter -ident -working-tree-encoding\n"

# Every script starts in `top`, from which all paths are counted. $1 is the storage, and $2 the workdir.
_PRELUDE = """
set -e
storage=$1 workdir=$2 home=$HOME; shift 2
export HOME="$storage" GIT_DIR="$storage" GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 LC_ALL=C
enter() {
    cd -P "$storage/top"
    export GIT_WORK_TREE="$PWD"
    excludes="$PWD/.git/info/exclude"
    [ -f "$excludes" ] && [ -r "$excludes" ] || excludes=/dev/null
}
git() { command git -c core.excludesFile="${excludes:-/dev/null}" "$@"; }
"""
# The ignore files above the workdir count, up to its repository's top, unless they ignore the workdir itself.
# Only the session's one writer gets here, so a lock is one that a killed process has left.
_PREPARE = """
command git --version >/dev/null
stat -c %f . >/dev/null 2>&1 || stat -f %Xp . >/dev/null
rm -f "$storage/index.lock"
[ ! -h "$storage/top" ] || exit 0
umask 077
mkdir -p "$storage/info"
echo '*' >"$storage/../../.gitignore"
rm -f "$storage"/*.lock
GIT_DEFAULT_HASH=sha1 GIT_DEFAULT_REF_FORMAT=files command git init --quiet --bare --template=
printf %s "$1" >>"$storage/config"
printf %s "$2" >"$storage/info/attributes"
: >"$storage/recent"
: >"$storage/modes"
git read-tree --empty
top=$workdir
while [ -n "$top" ] && [ ! -e "$top/.git" ]; do top=${top%/*}; done
case "$(cd -P "$home" && pwd)/" in "$top"/*) top=$workdir ;; esac
excludes="$top/.git/info/exclude"
[ -f "$excludes" ] || excludes=
if (cd "$workdir" && export GIT_WORK_TREE="$top" && git check-ignore -q --no-index "$workdir"); then top=$workdir; fi
ln -s "$top" "$storage/top"
"""
# Objects never change, so the two share them by hard links. The copy gets its name when it is whole.
_COPY = """
[ -h "$1/top" ] || exit 0
umask 077
draft="$storage.draft"
rm -rf "$draft" "$storage"
mkdir -p "$draft"
cd "$1"
cp -RPp HEAD config info refs index recent modes top "$draft"
cp -Rl objects "$draft" || { rm -rf "$draft/objects"; cp -R objects "$draft"; }
mv "$draft" "$storage"
"""
_REMOVE = 'rm -rf "$storage" "$storage.draft"; rmdir "${storage%/*}" 2>/dev/null || :'


class CheckpointError(HarnessError):
    """Files could not be recorded or restored."""


class ProgramMissing(CheckpointError):
    """The machine lacks something that every checkpoint needs."""


class State(NamedTuple):
    """The files at one moment: a git tree, and how long the list of their modes was."""

    tree: str
    modes: int


class Storage:
    """Its methods block. Neither the session's id nor the `name` becomes part of a path."""

    def __init__(self, workspace: Workspace, session_id: str, name: str, should_stop: ShouldStop = lambda: False):
        self.workspace = workspace
        self._name = name
        self._should_stop = should_stop
        self._parent = checkpoints_folder() if isinstance(workspace, Disk) else workspace.with_home(_FAR_FOLDER)
        self.folder = self._folder_of(session_id)

    def prepare(self) -> None:
        """Create the storage if need be, and clear up after a kill."""
        self._run(_PREPARE, _CONFIG, _ATTRIBUTES)

    def run(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        """The output of a shell script in which `git` works on this storage."""
        return self._run(f"enter\n{script}", *arguments, stdin=stdin)

    def copy_from(self, session_id: str) -> None:
        """Start with that session's checkpoints, if they are on this machine."""
        self._run(_COPY, str(self._folder_of(session_id)))

    def remove(self) -> None:
        self._run(_REMOVE)

    def _folder_of(self, session_id: str) -> Path:
        return self._parent / folder_name(session_id) / folder_name(self._name)

    def _run(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        argv = ["/bin/sh", "-c", _PRELUDE + script, "sh", str(self.folder), str(self.workspace.workdir), *arguments]
        try:
            ended, output = capture(self.workspace, Command(argv, _SECONDS, stdin=stdin), self._should_stop)
        except OSError as error:
            raise CheckpointError(str(error)) from error
        said = ended.errors.decode(errors="replace").strip()[-500:]
        if ended.code == _NO_PROGRAM:
            raise ProgramMissing(f"checkpoints need git, stat and xargs where the files are: install them ({said})")
        if ended.code != 0:
            raise CheckpointError("git was stopped, or took too long" if ended.code is None else said)
        return output


def folder_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def split(output: bytes) -> list[str]:
    return [path for path in os.fsdecode(output).split("\0") if path]
