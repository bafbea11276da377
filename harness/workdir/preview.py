"""What a person who is asked to approve a write is shown of the file that it would replace."""

from pathlib import Path

from durable import Pending, ToolError, redact
from harness.options import Options
from harness.workdir.containment import locate, store_files
from harness.workdir.disk import Disk
from harness.workdir.loading import may_load
from harness.workdir.places import NOT_READABLE
from harness.workdir.screen import Screen, policies_among

_MOST_BYTES = 1_000_000


def preview(pending: Pending, workdir: Path, options: Options) -> str | None:
    """The text that is now at the pending call's `path`: empty if there is no file, and None if it is not to be shown.

    It needs no run. The rules of the run that asked are known from its question, and those in `options` apply too.
    """
    path = pending.arguments.get("path")
    if not isinstance(path, str):
        return None
    disk = Disk(workdir)
    store = store_files(disk, options.store)
    judges = [policy.judge_files(disk.workdir, None, None) for policy in policies_among(options.middleware)]
    try:
        file = locate(disk, path, store=store)
        if not disk.exists(file):
            return ""
        objections = Screen(disk, judges, store).on_any_path(path, file)
        if NOT_READABLE in pending.reason or not may_load(objections, is_indirect=False):
            return None
        with disk.open(file) as opened:
            return redact(opened.read().decode()) if opened.size <= _MOST_BYTES else None
    except (ToolError, OSError, UnicodeDecodeError):
        return None
