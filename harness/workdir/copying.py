"""Copying a skill's files to a remote workspace, so that its scripts can run there."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

from harness.workdir.command import Command
from harness.workdir.running import capture
from harness.workdir.workspace import Workspace

CACHE = Path("~/.cache/pigo-harness/skills")
_SECONDS = 300
# The copy gets its name when it is whole. If another session was first, `mv` puts the draft inside that one's.
_UNPACK = """
set -e
umask 077
draft="$1.$$"
trap 'rm -rf "$draft" "$1/${draft##*/}"' EXIT
mkdir -p "$draft"
(cd "$draft" && tar xf -)
[ -d "$1" ] || mv "$draft" "$1"
"""


def copy_once(workspace: Workspace, files: Mapping[str, bytes], parent: Path) -> Path:
    """A folder in `parent` with these files. It is named by them, so an edit never changes a running script."""
    digest = hashlib.sha256()
    for name, data in sorted(files.items()):
        digest.update(f"{name}\0{len(data)}\0".encode() + data)
    folder = parent / digest.hexdigest()[:32]
    workspace.expect([folder])
    if not workspace.is_folder(folder):
        unpack = Command(["/bin/sh", "-c", _UNPACK, "sh", str(folder)], _SECONDS, stdin=_packed(files))
        ended, _ = capture(workspace, unpack)
        if ended.code != 0:
            raise OSError(f"cannot copy files to {folder}: {ended.errors.decode(errors='replace').strip()}")
    return folder


def _packed(files: Mapping[str, bytes]) -> bytes:
    import tarfile

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as packing:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.mode = 0o500  # Not every source keeps modes, so any file may be a script.
            packing.addfile(member, io.BytesIO(data))
    return archive.getvalue()
