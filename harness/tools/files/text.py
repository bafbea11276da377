"""The tools `read`, `write` and `edit`."""

import os
import re
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from durable import File, ToolContext, ToolError, tool, visual_type
from harness.workdir import Places

PAGE_CHARS = 30_000
MAX_BYTES = 64_000_000
_MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, the least that a provider takes.
_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_BOM = "\ufeff"
_changing = threading.Lock()  # Sub-agents work side by side, and an edit must not undo another.


@tool(idempotent=True, parallel=True, read_only=True, paths=["path"])
def read(
    ctx: ToolContext, path: str, offset: Annotated[int, Field(ge=0)] = 1, limit: Annotated[int, Field(ge=1)] = 2000
) -> str | File:
    """Read a text file, with a number before each line, or look at an image.

    Args:
        path: Relative to the workdir, or absolute.
        offset: The first line to show, counting from 1.
        limit: The most lines to show.
    """
    with explained(path):
        data = load(Places.of(ctx.run).readable(path))
    if image_type := visual_type(data):
        if len(data) > _MAX_IMAGE_BYTES:
            raise ToolError(
                f"{path} has {len(data):,} bytes, and an image may have {_MAX_IMAGE_BYTES:,}. Shrink a copy."
            )
        return File(data, image_type, Path(path).name)
    if not (text := unix(_decode(data, path).removeprefix(_BOM))):
        return "[The file is empty.]"
    first, total = max(offset, 1), text.count("\n") + (not text.endswith("\n"))
    if first > total:
        raise ToolError(f"{path} ends at line {total}.")
    page, room = list[str](), PAGE_CHARS
    last = min(first - 1 + limit, total)
    for number, line in enumerate(text.split("\n", last)[first - 1 : last], first):
        room -= len(line) + 8
        if page and room < 0:
            break
        cut = f" [{len(line) - PAGE_CHARS:,} more characters in this line]" if len(line) > PAGE_CHARS else ""
        page.append(f"{number}\t{line[:PAGE_CHARS]}{cut}")
    if (following := first + len(page)) <= total:
        page.append(f"[Lines {first}-{following - 1} of {total}. Read on with offset={following}.]")
    return "\n".join(page)


@tool(paths=["path"])
def write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a text file and its folders, or replace all of one. To change part of a file, use edit."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file in it, and the folder is made too.")
    with explained(path):
        file = Places.of(ctx.run).writable(ctx, path)
        with _changing:
            existed = os.path.lexists(file)
            before = _decode(load(file), path) if existed else ""
            bom = _BOM if before.startswith(_BOM) and not content.startswith(_BOM) else ""
            _save(file, bom + _with_line_ends(content, like=before))
    return f"{'Replaced' if existed else 'Created'} {path}."


@tool(paths=["path"])
def edit(ctx: ToolContext, path: str, old: Annotated[str, Field(min_length=1)], new: str, all: bool = False) -> str:
    """Replace a piece of text in a file.

    Args:
        old: The exact text, without line numbers, and with enough around it to occur only once.
        all: Replace every occurrence instead.
    """
    pattern = re.compile(_LINE_END.join(map(re.escape, unix(old).split("\n"))))
    with explained(path):
        file = Places.of(ctx.run).writable(ctx, path)
        with _changing:
            before = _decode(load(file), path)
            if not (found := pattern.search(before)):
                raise ToolError(f"That text is not in {path}. {_hint(old, unix(before))}")
            if not all and pattern.search(before, found.start() + 1):
                raise ToolError(f"That text is in {path} more than once. Add the lines around it, or set all=true.")
            replacement = _with_line_ends(new, like=before)
            pieces = pattern.split(before)
            if (count := len(pieces) - 1) * len(replacement) > MAX_BYTES:
                raise ToolError(f"{path} would grow past {MAX_BYTES:,} bytes.")
            _save(file, replacement.join(pieces))
    line = unix(before[: found.start()]).count("\n") + 1
    return f"Edited {path} at line {line}." if count == 1 else f"Edited {path} in {count} places."


def load(file: str | Path) -> bytes:
    """A regular file's bytes. Anything else is an `OSError`, and never a wait."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        if status.st_size > MAX_BYTES:
            raise OSError(f"it has {status.st_size:,} bytes, and file tools take up to {MAX_BYTES:,}")
        with open(descriptor, "rb", buffering=0, closefd=False) as stream:
            return stream.readall()
    finally:
        os.close(descriptor)


def unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """A missing or unusable file is the model's to hear of, and no failure of the tool."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror or error}.") from None


def _decode(data: bytes, path: str) -> str:
    if b"\0" in data:
        raise ToolError(f"{path} is not UTF-8 text: it holds NUL bytes, so it is binary, UTF-16 or UTF-32.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ToolError(
            f"{path} is not UTF-8 text: line {line} has the byte {data[error.start]:#x}. "
            "If it is in another encoding, such as Windows-1252, convert it first."
        ) from None


def _hint(old: str, text: str) -> str:
    """Trailing and no-break spaces cannot be seen in a page, and guessing would change them unasked."""
    if not (old.strip() and (near := re.search(r"\s+".join(map(re.escape, old.split())), text))):
        return "Read the file, and copy the text exactly."
    line = text.count("\n", 0, near.start()) + 1
    return f"Line {line} differs only in whitespace. It has: {near[0]!r:.2000}"


def _with_line_ends(text: str, like: str) -> str:
    both = like.count("\r\n")
    counts = {"\n": like.count("\n") - both, "\r\n": both, "\r": like.count("\r") - both}
    return unix(text).replace("\n", max(counts, key=counts.__getitem__)) if any(counts.values()) else text


def _save(file: Path, text: str) -> None:
    data, old = text.encode(), file.stat() if file.exists() else None
    if old and not os.access(file, os.W_OK):  # A rename would get past this.
        raise OSError("the file is read-only")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as stream:
            stream.write(data)
            stream.flush()
            if old:
                with suppress(PermissionError):
                    os.fchown(stream.fileno(), old.st_uid, old.st_gid)
                os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(stream.fileno())
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # The log is about to say that this happened.
    finally:
        os.close(folder)
