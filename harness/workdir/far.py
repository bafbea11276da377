"""Rules and judges are handed the workdir as a path. This is how they tell which machine it is on."""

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
