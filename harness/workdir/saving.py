"""Saving a local file so that it stays the same file, and so that no crash loses both its old content and its new."""

import errno
import os
import secrets
import stat
import sys
from contextlib import ExitStack, suppress
from typing import BinaryIO

from harness.workdir.workspace import cut_off, spare

# The kernel takes these away from a file that is written, or works them out anew.
_OF_THE_CONTENT = {"security.capability", "security.ima", "security.evm"}


def save(folder: int, name: str, data: bytes, *, keeps_links: bool) -> None:
    """`folder` is the descriptor of the file's folder."""
    draft = f".{secrets.token_hex(8)}.tmp"
    try:
        is_alike = _write_draft(folder, draft, data, like=name)
        if keeps_links or not is_alike or not _rename(folder, draft, name):
            _overwrite(folder, name, data, draft)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
    os.fsync(folder)  # The log is about to say that this happened.


def _write_draft(folder: int, draft: str, data: bytes, like: str) -> bool:
    """Whether the draft can take the old file's place with nothing lost."""
    old = _status(folder, like)
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError("it is not a regular file")
    if old and not os.access(like, os.W_OK, dir_fd=folder):  # A rename would get past this.
        raise OSError("the file is read-only")
    mode = 0o600 if old else 0o666
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as stream:
        stream.write(data)
        stream.flush()
        is_alike = old is None or _make_alike(stream.fileno(), folder, like, old)
        os.fsync(stream.fileno())
    return is_alike


def _make_alike(draft: int, folder: int, name: str, old: os.stat_result) -> bool:
    try:
        os.fchown(draft, old.st_uid, old.st_gid)
        with ExitStack() as stack:
            original = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, original)
            _copy_attributes(original, draft)
        os.fchmod(draft, stat.S_IMODE(old.st_mode))
    except OSError:
        return False
    return True


def _copy_attributes(original: int, draft: int) -> None:
    """Extended attributes, of which an access control list is one. Python has them only on Linux."""
    if sys.platform == "linux":
        wanted, present = _attributes(original), _attributes(draft)
        for name in present.keys() - wanted.keys():
            os.removexattr(draft, name)
        for name, value in wanted.items() - present.items():
            os.setxattr(draft, name, value)


def _attributes(file: int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file) if name not in _OF_THE_CONTENT}
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def _rename(folder: int, draft: str, name: str) -> bool:
    """False for a file that is mounted by itself, as in a container."""
    try:
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        if error.errno == errno.EBUSY:
            return False
        raise
    return True


def _overwrite(folder: int, name: str, data: bytes, draft: str) -> None:
    """The draft is the spare meanwhile. It is left behind only if the file may be neither old nor new."""
    if _status(folder, spare(name)):
        raise OSError(cut_off(name))
    with open(os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "r+b", buffering=0) as file:
        before = file.read()
        os.rename(draft, spare(name), src_dir_fd=folder, dst_dir_fd=folder)
        try:
            os.fsync(folder)
            _fill(file, data)
        except OSError:
            _fill(file, before)
            os.unlink(spare(name), dir_fd=folder)
            raise
    os.unlink(spare(name), dir_fd=folder)


def _fill(file: BinaryIO, data: bytes) -> None:
    file.seek(0)
    while file.tell() < len(data):
        file.write(data[file.tell() :])
    file.truncate()
    os.fsync(file.fileno())


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
