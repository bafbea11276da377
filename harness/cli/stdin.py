"""When a pipe is part of the prompt."""

import glob
import os
import select
import stat
import sys
from contextlib import suppress

import click

from harness.cli.output import note

MAX_BYTES = 10_000_000
_PATIENCE_SECONDS = 2


def interactive() -> bool:
    """Whether a person is there to be asked."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def read(*, asked: bool, optional: bool) -> str:
    """What stdin holds. Unless `asked` for, a terminal is not read, nor a forgotten pipe if text is `optional`."""
    if not sys.stdin or (sys.stdin.isatty() and not asked):
        return ""
    if optional and not asked and not _has_data(_PATIENCE_SECONDS):
        if not _fed_by_a_command():
            note("stdin is open but silent, so it is left unread: add - to wait for it, or </dev/null to skip it")
            return ""
        note("waiting for the command that writes to stdin")
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise click.UsageError(f"stdin holds over {MAX_BYTES:,} bytes: save it as a file, and name that in the prompt")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.UsageError(f"stdin is not UTF-8 text (byte {error.start}): convert it, as with iconv") from None


def _has_data(within_seconds: float) -> bool:
    """Whether stdin has something to read, or has closed. Windows cannot ask that of a pipe."""
    if os.name == "nt":
        return True
    ready, _, _ = select.select([sys.stdin], [], [], within_seconds)
    return bool(ready)


def _fed_by_a_command() -> bool:
    """Time cannot tell a slow pipe from a forgotten one. In a pipeline, though, the pipe is some command's stdout."""
    pipe = os.fstat(sys.stdin.fileno())
    outputs = glob.glob("/proc/[0-9]*/fd/1")
    for path in outputs:
        with suppress(OSError):
            if os.path.samestat(os.stat(path), pipe) and path != f"/proc/{os.getpid()}/fd/1":
                return True
    if not outputs and stat.S_ISFIFO(pipe.st_mode):  # With no /proc to ask, every pipe is waited for.
        return True
    return _has_data(within_seconds=0)  # The writer may have ended during the search.
