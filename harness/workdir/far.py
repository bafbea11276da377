"""A workdir's path that knows its workspace. Rules and judges are given only the path, which may be a remote one."""

from pathlib import Path, PosixPath
from typing import Self

from harness.workdir.disk import Disk
from harness.workdir.workspace import Workspace


class FarWorkdir(PosixPath):
    """The workdir of a remote workspace. A path that is made from it does not know the workspace."""

    workspace: Workspace

    @classmethod
    def of(cls, workspace: Workspace, path: str) -> Self:
        workdir = cls(path)
        workdir.workspace = workspace
        return workdir


def workspace_at(workdir: Path) -> Workspace:
    """The workspace whose `workdir` this very object is."""
    return workdir.workspace if isinstance(workdir, FarWorkdir) else Disk(workdir)
