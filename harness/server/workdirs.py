"""Where a tenant works whose `Access` names no workdir: in a folder that no other tenant has."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from platformdirs import user_state_path

from durable import UsageError
from harness import Harness

_PREFIX = "pigo-tenant-"


def was_left_to_default(h: Harness, workdir: str) -> bool:
    """Whether a session has this recorded workdir only because nobody named one."""
    if not workdir or os.path.basename(workdir).startswith(_PREFIX):
        return True
    return Path(os.path.realpath(workdir)) == shared_folder(h)


def own_folder(h: Harness, tenant: str) -> Path:
    """The tenant's folder, which is made if need be. Apps with different workdirs may each have a tenant "1"."""
    digest = hashlib.sha256(json.dumps([str(shared_folder(h)), tenant]).encode()).hexdigest()
    name = _PREFIX + digest[:32]
    try:
        state = _made_private(user_state_path("pigo-harness"))
        return _made_private(state / "workdirs" / name)
    except OSError:  # A service's account often has no home folder.
        folder = _made_private(Path(tempfile.gettempdir(), name))
    if folder.is_symlink() or (os.name == "posix" and folder.stat().st_uid != os.getuid()):
        raise UsageError(f"{folder} is not this user's own folder: remove it, or give the tenant's Access a workdir")
    return folder


def shared_folder(h: Harness) -> Path:
    """The harness's own workdir, where the sources are that all tenants share."""
    return Path(os.path.realpath(os.path.expanduser(h.options.workdir or ".")))


def _made_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
