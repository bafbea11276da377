"""What one call may do to the file that it changes."""

from collections.abc import Callable
from pathlib import Path

from harness.workdir.workspace import Identity, Workspace


class FileChange:
    """Made by `Places.change`. No other session of this process changes the file meanwhile."""

    def __init__(self, workspace: Workspace, file: Path, *, is_private: bool, is_free: Callable[[str], bool]) -> None:
        self._workspace = workspace
        self._is_free = is_free
        self.path = file
        """The file's real path."""
        self.was_unlinked = False
        """Whether `save` has parted the file from its hard links, which keep what it held."""
        self.is_private = is_private
        """Whether the model may be told nothing of what the file holds."""

    def exists(self) -> bool:
        return self._workspace.exists(self.path)

    def read(self) -> bytes:
        with self._workspace.open(self.path) as opened:
            return opened.read()

    def save(self, data: bytes) -> None:
        """The file's other names change with it, if each is one that the call might have written itself."""
        shared = self._workspace.shared_identity(self.path)
        keeps_links = shared is not None and self._may_change_every_name(shared)
        self._workspace.save(self.path, data, keeps_links=keeps_links)
        self.was_unlinked = shared is not None and not keeps_links

    def append(self, data: bytes) -> None:
        if self._workspace.shared_identity(self.path):  # This would change it under each of its names.
            raise OSError("it is a hard link")
        self._workspace.append(self.path, data)

    def _may_change_every_name(self, shared: Identity) -> bool:
        """A name that is not found is outside the workdir, or git's, or that of an installed package."""
        files = list(self._workspace.own_files())
        self._workspace.expect(map(Path, files))
        names = {file for file in files if self._workspace.shared_identity(file) == shared}
        return len(names) == shared.names and all(map(self._is_free, names - {str(self.path)}))
