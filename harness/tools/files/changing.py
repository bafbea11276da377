"""The tools `write` and `edit`."""

from typing import Annotated

from pydantic import Field

from durable import REDACTED, ToolContext, ToolError, redact, tool
from harness.tools.files.text import BYTE_ORDER_MARK, check_is_text, explained, with_line_ends, with_line_feeds
from harness.workdir import MAX_BYTES, FileChange, Places

_HINT_SECONDS = 0.5
_NO_HINT = "Read the file, and copy the text exactly."
_BLANKED = f"{REDACTED} is only shown to you in place of a key"
_AROUND_THE_KEY = "Use edit, on text that does not include the key."


@tool(paths=["path"])
def write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a text file and its folders, or replace all of one. To change part of a file, use edit."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file in it, and the folder is made too.")
    data = content.encode()
    with explained(path), Places.of(ctx.run).change(ctx.call, path, reads=False) as file:
        if not file.exists():
            file.save(data)
            return f"Created {path}.{_note_on_blanks(content)}"
        before = _text_in(file, path)
        _keep_keys(before, content, path)
        if before.startswith(BYTE_ORDER_MARK) and not data.startswith(BYTE_ORDER_MARK):
            data = BYTE_ORDER_MARK + data
        file.save(with_line_ends(data, like=before))
    return f"Replaced {path}.{_note_on_blanks(content)}"


@tool(paths=["path"])
def edit(ctx: ToolContext, path: str, old: Annotated[str, Field(min_length=1)], new: str, all: bool = False) -> str:
    """Replace a piece of text in a file.

    Args:
        old: The exact text, without line numbers, and with enough around it to occur only once.
        all: Replace every occurrence instead.
    """
    wanted = with_line_feeds(old.encode())
    with explained(path), Places.of(ctx.run).change(ctx.call, path, reads=True) as file:
        before = _text_in(file, path)
        text = with_line_feeds(before)
        start = text.find(wanted)
        if start < 0:
            raise ToolError(f"That text is not in {path}. {_hint(old, text.decode())}")
        if not all and text.find(wanted, start + 1) >= 0:
            raise ToolError(f"That text is in {path} more than once. Add the lines around it, or set all=true.")
        _keep_keys(before, new, path)
        replacement = with_line_ends(new.encode(), like=before)
        count = text.count(wanted)
        if count * len(replacement) > MAX_BYTES:
            raise ToolError(f"{path} would grow past {MAX_BYTES:,} bytes.")
        file.save(_replaced(before, text, wanted, replacement))
    if count > 1:
        return f"Edited {path} in {count} places.{_note_on_blanks(new)}"
    line = text.count(b"\n", 0, start) + 1
    return f"Edited {path} at line {line}.{_note_on_blanks(new)}"


def _text_in(file: FileChange, path: str) -> bytes:
    data = file.read()
    try:
        check_is_text([data], path)
    except ToolError:
        if file.is_private:
            raise ToolError(f"{path} is not UTF-8 text.") from None
        raise
    return data


def _keep_keys(before: bytes, written: str, path: str) -> None:
    """A model that was shown a file with its key blanked may take the blank for the file's own text."""
    if REDACTED in written and _has_a_key(before.decode()):
        raise ToolError(f"{path} was not changed: {_BLANKED}, and writing it would destroy that. {_AROUND_THE_KEY}")


def _note_on_blanks(written: str) -> str:
    """A model that believes it has moved a key to another file would go on to remove the only copy."""
    return f" It holds the words {REDACTED}, and no key was copied." if REDACTED in written else ""


def _has_a_key(text: str) -> bool:
    return redact(text) != text


def _replaced(original: bytes, text: bytes, wanted: bytes, replacement: bytes) -> bytes:
    """`wanted` is looked for in `text`, the original with line feeds. Elsewhere the original's line ends are kept."""
    if b"\r" not in original:
        return original.replace(wanted, replacement)
    result = bytearray()
    done_in_text = 0
    done_in_original = 0
    found = text.find(wanted)
    while found >= 0:
        start = _advance(original, done_in_original, found - done_in_text)
        result += original[done_in_original:start]
        result += replacement
        done_in_original = _advance(original, start, len(wanted))
        done_in_text = found + len(wanted)
        found = text.find(wanted, done_in_text)
    result += original[done_in_original:]
    return bytes(result)


def _advance(data: bytes, position: int, count: int) -> int:
    """The position `count` bytes further on, where a CR LF counts as one."""
    while count:
        end = position + count
        count = data.count(b"\r\n", position, end + 1)  # Each pair that starts in this stretch makes it one longer.
        position = end
    return position


def _hint(old: str, text: str) -> str:
    """Trailing and no-break spaces cannot be seen in a page, and guessing would change them unasked."""
    import regex  # Unlike `re`, it can time out, and it lets other threads run meanwhile.

    if REDACTED in old and _has_a_key(text):
        return f"{_BLANKED}. {_AROUND_THE_KEY}"
    words = old.split()
    if not words:
        return _NO_HINT
    pattern = regex.compile(r"\s+".join(map(regex.escape, words)), cache_pattern=False)
    shown = redact(text)
    try:
        near = pattern.search(shown, timeout=_HINT_SECONDS)
    except TimeoutError:
        return _NO_HINT
    if near is None:
        return _NO_HINT
    line = shown.count("\n", 0, near.start()) + 1
    return f"Line {line} differs only in whitespace. It has: {near[0]!r:.2000}"
