"""A tenant's private folder: the workdir that nobody named, which each machine makes for itself when it needs it."""

import os
import tempfile
from pathlib import Path

from durable import UsageError
from harness.workdir.users_state import users_state_folder

_PREFIX = "pigo-tenant-"


def is_private_folder(workdir: str) -> bool:
    """Whether `private_folder` made this workdir, on this machine or another."""
    return os.path.basename(workdir).startswith(_PREFIX)


def private_folder(key: str) -> Path:
    """This machine's folder for the key, which is made if need be, and which no other user can read."""
    name = _PREFIX + key
    try:
        state = _made_private(users_state_folder())
        return _made_private(state / "workdirs" / name)
    except OSError:  # A service's account often has no home folder.
        folder = _made_private(Path(tempfile.gettempdir(), name))
    if folder.is_symlink() or (os.name == "posix" and folder.stat().st_uid != os.getuid()):
        raise UsageError(f"{folder} is not this user's own folder: remove it, or give the tenant's Access a workdir")
    return folder


def on_this_machine(recorded: str) -> Path:
    """Where a session's recorded workdir is here. One that the host named stays as it is, even if it is gone."""
    if is_private_folder(recorded) and not os.path.isdir(recorded):
        return private_folder(os.path.basename(recorded).removeprefix(_PREFIX))
    return Path(recorded)


def _made_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
