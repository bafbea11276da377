"""One round trip to a backend. A script is never sent twice, and counts as finished only once its last mark is back."""

import base64
import queue
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from durable import OUTCOME_UNKNOWN, get_logger
from harness.workdir.backend import Backend, Remote
from harness.workdir.command import POLL_SECONDS, OnOutput
from harness.workdir.remote.quoting import printing
from harness.workdir.workspace import Unreachable

logger = get_logger(__name__)

_SECONDS = 300
_MOST_IN_A_SCRIPT = 120_000  # Bytes. Many backends pass a script as one argument, of which Linux takes 128 KiB.
_MOST_IN_A_PIECE = 88_000  # Before it is encoded.
_PIECES_IN_TRANSIT = 16
_LOST = "The link to the workspace failed."

# It leaves a failure's words in $errors. `enter` goes to a real folder, and fails if a link has been put in the way.
_ASKING = """
fail() {{ printf '%s' "$1" >&2; exit 1; }}
part() {{ printf '%s' {separator}; }}
enter() {{
    [ -e "$1" ] || fail 'No such file or directory'
    [ -d "$1" ] || fail 'Not a directory'
    cd -P "$1" 2>/dev/null || fail 'Permission denied'
    [ "$PWD" = "$1" ] || fail 'Too many levels of symbolic links'
}}
answer() {{
{body}
}}
LC_ALL=C; export LC_ALL
{{ errors=$(answer 2>&1 >&3 </dev/null); code=$?; part; printf '%s %s' "$code" "$errors"; }} 3>&1 | base64
trailer=$?
"""


class _Marks(NamedTuple):
    """Around a script's output, so that a login's banner and a link that was cut are known for what they are."""

    start: str
    trailer: str
    end: str

    def around(self, script: str) -> str:
        start, trailer, end = map(_printing_mark, self)
        return f"{start}\n{script}\n{trailer}; printf '%s' \"$trailer\"; {end}; echo"


class Link:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def ask(self, body: str, *, changes: bool = False) -> list[bytes]:
        """The exact output of a script, in the parts between its calls of `part`. If it fails, that is an `OSError`."""
        separator = secrets.token_hex(16)
        output: list[bytes] = []
        deadline = time.monotonic() + _SECONDS
        script = _ASKING.format(separator=separator, body=body)
        trailer = self.run(script, output.append, lambda: time.monotonic() > deadline, changes=changes)
        if trailer != b"0":
            raise Unreachable("The workspace cannot be used: it has no base64 program.")
        *parts, ending = base64.b64decode(b"".join(output)).split(separator.encode())
        code, _, errors = ending.decode(errors="replace").partition(" ")
        if code != "0":
            raise _as_os_error(errors)
        return parts

    def run(self, script: str, on_output: OnOutput, gives_up: Callable[[], bool], *, changes: bool) -> bytes:
        """Relay a script's output, and return what it left in `$trailer`. `gives_up` is asked all the while."""
        marks = _Marks(*(secrets.token_hex(16) for _ in _Marks._fields))
        reader = _Reader(marks, on_output)
        with closing(self._output(self._fitting(marks.around(script)))) as pieces:
            for piece in pieces:
                if isinstance(piece, Exception):
                    raise _lost(piece, changes) from piece
                if (trailer := reader.feed(piece)) is not None:
                    return trailer
                if gives_up():
                    break
        cause = OSError("its answer did not come to an end")
        raise _lost(cause, changes) from cause

    def _fitting(self, script: str) -> str:
        """The script, or if it is too long for one call, one that runs a copy which has been sent ahead in pieces."""
        data = script.encode()
        if len(data) <= _MOST_IN_A_SCRIPT or isinstance(self._backend, Remote):
            return script
        copy = f'"${{TMPDIR:-/tmp}}/pigo-{secrets.token_hex(16)}"'
        for start in range(0, len(data), _MOST_IN_A_PIECE):
            self.ask(f"umask 077; {printing(data[start : start + _MOST_IN_A_PIECE])} >>{copy}")
        return f"sh {copy}; rm -f {copy}"

    def _output(self, script: str) -> Generator[bytes | Exception, None, None]:
        """An empty piece comes whenever nothing else does. The backend has a thread of its own, as it may hang."""
        pieces: queue.Queue[bytes | Exception | None] = queue.Queue(_PIECES_IN_TRANSIT)
        is_abandoned = threading.Event()

        def hand_over(piece: bytes | Exception | None) -> None:
            while not is_abandoned.is_set():
                with suppress(queue.Full):
                    pieces.put(piece, timeout=POLL_SECONDS)
                    return

        def pump() -> None:
            try:
                for piece in _as_pieces(self._backend.run(script)):
                    hand_over(piece.encode(errors="replace") if isinstance(piece, str) else bytes(piece))
                    if is_abandoned.is_set():
                        break
            except Exception as error:
                hand_over(error)
            finally:
                hand_over(None)

        threading.Thread(target=pump, name="workspace-link", daemon=True).start()
        try:
            while True:
                try:
                    piece = pieces.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    piece = b""
                if piece is None:
                    return
                yield piece
        finally:
            is_abandoned.set()


class _Reader:
    """Finds the marks in a stream, wherever its pieces happen to end."""

    def __init__(self, marks: _Marks, on_output: OnOutput) -> None:
        self._start, self._trailer, self._end = (mark.encode() for mark in marks)
        self._on_output = on_output
        self._has_started = False
        self._held = b""

    def feed(self, piece: bytes) -> bytes | None:
        """The trailer, once all of it has come."""
        self._held += piece
        if not self._has_started:
            _, found, rest = self._held.partition(self._start)
            if not found:
                return None
            self._has_started = True
            self._held = rest
        end_of_output = self._held.find(self._trailer)
        if end_of_output < 0:
            end_of_output = len(self._held) - _overlap(self._held, self._trailer)
        if end_of_output:
            self._on_output(self._held[:end_of_output])
            self._held = self._held[end_of_output:]
        trailer, found, _ = self._held.removeprefix(self._trailer).partition(self._end)
        return trailer if found else None


def _overlap(data: bytes, mark: bytes) -> int:
    """How many bytes at the end of the data may be the start of the mark."""
    return next((size for size in range(len(mark) - 1, 0, -1) if data.endswith(mark[:size])), 0)


def _printing_mark(mark: str) -> str:
    """In halves, so that a command that prints the script, as `ps` may, does not print the mark."""
    half = len(mark) // 2
    return f"printf '%s%s' {mark[:half]} {mark[half:]}"


def _as_pieces(output: str | bytes | Iterable[str] | Iterable[bytes]) -> Iterable[str | bytes]:
    return [output] if isinstance(output, str | bytes) else output


def _as_os_error(errors: str) -> OSError:
    """A program's complaint ends with its cause, as in "mkdir: cannot create directory 'a': Permission denied"."""
    _, _, cause = errors.strip().rpartition(": ")
    return FileNotFoundError(cause) if cause == "No such file or directory" else OSError(cause or "it failed")


def _lost(cause: Exception, changes: bool) -> Unreachable:
    """The cause can hold anything of the host's, so it goes to the log and not to the model."""
    logger.warning("the link to a workspace failed: %s: %s", type(cause).__name__, cause)
    return Unreachable(f"{_LOST} {OUTCOME_UNKNOWN}" if changes else _LOST)
