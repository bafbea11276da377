"""What one call may do to the file that it changes."""

from pathlib import Path

from harness.workdir.disk import Disk


class FileChange:
    """Made by `Places.change`. No other session of this process changes the file meanwhile."""

    def __init__(self, disk: Disk, file: Path, *, is_private: bool) -> None:
        self._disk = disk
        self._file = file
        self.is_private = is_private
        """Whether the model may be told nothing of what the file holds."""

    def exists(self) -> bool:
        return self._disk.exists(self._file)

    def read(self) -> bytes:
        with self._disk.open(self._file) as opened:
            return opened.read()

    def save(self, data: bytes) -> None:
        self._disk.save(self._file, data)

    def append(self, data: bytes) -> None:
        if self._disk.shared_identity(self._file):  # Unlike `save`, this would change it under each of its names.
            raise OSError("it is a hard link")
        self._disk.append(self._file, data)
