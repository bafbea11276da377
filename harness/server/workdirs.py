"""Where a tenant works whose `Access` names no workdir: in a folder that no other tenant has."""

import hashlib
import json
import os
from pathlib import Path

from harness import Harness
from harness.workdir import is_private_folder, private_folder


def was_left_to_default(h: Harness, workdir: str) -> bool:
    """Whether a session has this recorded workdir only because nobody named one."""
    if not workdir or is_private_folder(workdir):
        return True
    return Path(os.path.realpath(workdir)) == shared_folder(h)


def own_folder(h: Harness, tenant: str) -> Path:
    """The tenant's folder, which is made if need be. Apps with different workdirs may each have a tenant "1"."""
    digest = hashlib.sha256(json.dumps([str(shared_folder(h)), tenant]).encode()).hexdigest()
    return private_folder(digest[:32])


def shared_folder(h: Harness) -> Path:
    """The harness's own workdir, where the sources are that all tenants share."""
    return Path(os.path.realpath(os.path.expanduser(h.options.workdir or ".")))
