"""Text as the file tools take it: UTF-8, with any of the three kinds of line end."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from durable import ToolError

PAGE_CHARS = 30_000
MAX_FILE_BYTES = 3_750_000  # Of an image or a PDF: 5 MB as base64, the least that a provider takes.
BYTE_ORDER_MARK = codecs.BOM_UTF8


@contextmanager
def explained(path: str) -> Iterator[None]:
    """A missing or unusable file is the model's to hear of, and no failure of the tool."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror or error}.") from None


def decoded(chunks: Iterable[bytes], errors: str = "strict") -> Iterator[str]:
    """A file's text, a piece at a time, with no byte order mark and with a line feed for each line end."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(errors), translate=True)
    for chunk in chunks:
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def as_shown(data: bytes) -> str:
    """Like `decoded`, for all of a file at once."""
    return with_line_feeds(data.removeprefix(BYTE_ORDER_MARK)).decode(errors="replace")


def whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, in pieces that end with a line feed. The last line is given one if it has none."""
    unfinished: list[str] = []
    for piece in pieces:
        lines, line_end, rest = piece.rpartition("\n")
        if line_end:
            yield "".join([*unfinished, lines, line_end])
            unfinished.clear()
        unfinished.append(rest)
    if any(unfinished):
        yield "".join([*unfinished, "\n"])


def check_is_text(chunks: Iterable[bytes], path: str, first_line: int = 1) -> None:
    """Raises `ToolError`, with the cause, unless these are the pieces of a UTF-8 text."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    line = first_line
    try:
        for chunk in chunks:
            if b"\0" in chunk:
                raise ToolError(f"{path} is not UTF-8 text: it holds NUL bytes, so it is binary, UTF-16 or UTF-32.")
            decoder.decode(chunk)
            line += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise ToolError(
            f"{path} is not UTF-8 text: line {line} has the byte {error.object[error.start]:#x}. "
            "If it is in another encoding, such as Windows-1252, convert it first."
        ) from None


def with_line_feeds(data: bytes) -> bytes:
    if b"\r" not in data:  # Looking for one byte is many times quicker than replacing two.
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def with_line_ends(data: bytes, like: bytes) -> bytes:
    """With the kind of line end that `like` has most of, or as it is if `like` has none."""
    pairs = like.count(b"\r\n")
    counts = {b"\n": like.count(b"\n") - pairs, b"\r\n": pairs, b"\r": like.count(b"\r") - pairs}
    if not any(counts.values()):
        return data
    commonest = max(counts, key=lambda ending: counts[ending])
    return with_line_feeds(data).replace(b"\n", commonest)
