"""What one call may do to the file that it changes."""

from pathlib import Path

from harness.workdir.workspace import Workspace


class FileChange:
    """Made by `Places.change`. No other session of this process changes the file meanwhile."""

    def __init__(self, workspace: Workspace, file: Path, *, is_private: bool) -> None:
        self._workspace = workspace
        self._file = file
        self.is_private = is_private
        """Whether the model may be told nothing of what the file holds."""

    def exists(self) -> bool:
        return self._workspace.exists(self._file)

    def read(self) -> bytes:
        with self._workspace.open(self._file) as opened:
            return opened.read()

    def save(self, data: bytes) -> None:
        self._workspace.save(self._file, data)

    def append(self, data: bytes) -> None:
        if self._workspace.shared_identity(self._file):  # Unlike `save`, this would change it under each of its names.
            raise OSError("it is a hard link")
        self._workspace.append(self._file, data)
