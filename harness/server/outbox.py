"""What a client has yet to read. However slow it is, it costs little memory and never holds up a run."""

import asyncio
import tempfile
from typing import IO

from durable import get_logger, in_thread

logger = get_logger(__name__)
CHUNK_BYTES = 64 << 10
_MEMORY_BYTES = 256 << 10


class Outbox:
    """A queue of bytes with one writer and one reader. The newest are in memory, and any backlog in a nameless file."""

    def __init__(self) -> None:
        self.is_complete = False
        self.is_abandoned = False
        self._newest = bytearray()
        self._file: IO[bytes] | None = None
        self._read_to = 0
        self._written_to = 0
        self._has_disk = True
        self._file_lock = asyncio.Lock()
        self._changed = asyncio.Event()

    async def put(self, data: bytes) -> None:
        if self.is_abandoned:
            return
        self._newest += data
        if len(self._newest) > _MEMORY_BYTES and self._has_disk:
            async with self._file_lock:
                await in_thread(self._move_to_file)
        self._changed.set()

    def complete(self) -> None:
        """The writer has no more."""
        self.is_complete = True
        self._changed.set()

    async def take(self) -> bytes:
        """The oldest bytes, or none if none are waiting."""
        async with self._file_lock:
            self._changed.clear()
            if self._read_to < self._written_to:
                return await in_thread(self._read_file)
            chunk = bytes(self._newest[:CHUNK_BYTES])
            del self._newest[:CHUNK_BYTES]
            return chunk

    async def wait(self) -> None:
        """Until something has been put since the last `take`, or the writer is done."""
        await self._changed.wait()

    async def abandon(self) -> None:
        """The reader has left, so all that is put is dropped."""
        self.is_abandoned = True
        async with self._file_lock:
            self._newest = bytearray()
            if self._file:
                await in_thread(self._file.close)

    def _move_to_file(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(self._written_to)
            count = self._file.write(self._newest)
        except OSError as error:
            logger.warning("a client's backlog stays in memory, as no temporary file can be written: %s", error)
            self._has_disk = False
            return
        self._written_to += count
        self._newest = self._newest[count:]

    def _read_file(self) -> bytes:
        assert self._file
        self._file.seek(self._read_to)
        chunk = self._file.read(CHUNK_BYTES)
        self._read_to += len(chunk)
        if self._read_to == self._written_to:
            self._file.truncate(0)
            self._read_to = self._written_to = 0
        return chunk
