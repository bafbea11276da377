"""What a person who is asked to approve a write is shown of the file that it would replace."""

from pathlib import Path

from durable import Log, Pending, ToolError, UsageError, redact
from harness.options import Options, SessionRef
from harness.workdir import site
from harness.workdir.containment import locate, store_files
from harness.workdir.disk import Disk
from harness.workdir.loading import may_load
from harness.workdir.questions import NOT_READABLE
from harness.workdir.screen import Screen, policies_among
from harness.workdir.workspace import Workspace

_MOST_BYTES = 1_000_000


def preview(pending: Pending, workdir: Path, options: Options, log: Log | None = None) -> str | None:
    """The text that is now at the pending call's `path`: empty if there is no file, and None if it is not to be shown.

    It needs no run. The rules of the run that asked are known from its question, and those in `options` apply too.
    The `log` of the top session says which remote workspace is its own, if any.
    """
    path = pending.arguments.get("path")
    if not isinstance(path, str):
        return None
    try:
        workspace = _workspace(pending, workdir, options, log)
        if workspace is None:
            return None
        store = store_files(options.store) if isinstance(workspace, Disk) else []
        judges = [policy.judge_files(workspace.workdir, None, None) for policy in policies_among(options.middleware)]
        file = locate(workspace, path, store=store)
        if not workspace.exists(file):
            return ""
        objections = Screen(workspace, judges, store).on_any_path(path, file)
        if NOT_READABLE in pending.reason or not may_load(objections, is_indirect=False):
            return None
        with workspace.open(file) as opened:
            return redact(opened.read().decode()) if opened.size <= _MOST_BYTES else None
    except (ToolError, UsageError, OSError, UnicodeDecodeError):
        return None


def _workspace(pending: Pending, workdir: Path, options: Options, log: Log | None) -> Workspace | None:
    """None if the files are elsewhere, and what is known here does not say where."""
    remote = site.site_among(options.tools)
    if log is None:
        if remote is None:
            return Disk(workdir)
        return remote.connect(SessionRef(pending.session_id, {}, workdir)) if remote.is_fixed else None
    session_id = site.recorded_session(log)
    if session_id is None:
        return Disk(workdir)
    return remote.connect(SessionRef(session_id, log.meta, workdir)) if remote else None
