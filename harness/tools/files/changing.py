"""The tools `write` and `edit`."""

from typing import Annotated

from pydantic import Field

from durable import REDACTED, ToolContext, ToolError, redact, tool
from harness.tools.files.documents import is_notebook, without_pictures
from harness.tools.files.near import suggesting
from harness.tools.files.seen import Seen
from harness.tools.files.text import BYTE_ORDER_MARK, check_is_text, explained, with_line_ends, with_line_feeds
from harness.workdir import MAX_BYTES, FileChange, Places

_HINT_SECONDS = 0.5
_MOST_NAMED = 20
_MOST_COUNTED = 1000
_NO_HINT = "Read the file, and copy the text exactly."
_BLANKED = f"{REDACTED} is only shown to you in place of a key"
_AROUND_THE_KEY = "Use edit, on text that does not include the key."


@tool(paths=["path"])
def write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a text file and its folders, or replace one that you have read in full. For part of a file, use edit."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file in it, and the folder is made too.")
    data = content.encode()
    with explained(path), Places.of(ctx.run).change(ctx.call, path, reads=False) as file:
        if not file.exists():
            file.save(data)
            return f"Created {path}.{_notes(file, content)}"
        before = _text_in(file, path)
        _keep_keys(before, content, path)
        if before.startswith(BYTE_ORDER_MARK) and not data.startswith(BYTE_ORDER_MARK):
            data = BYTE_ORDER_MARK + data
        data = with_line_ends(data, like=before)
        if file.is_private or before not in (b"", data):
            _check_all_is_seen(ctx, file, before, path)
        file.save(data)
    return f"Replaced {path}.{_notes(file, content)}"


@tool(paths=["path"])
def edit(ctx: ToolContext, path: str, old: Annotated[str, Field(min_length=1)], new: str, all: bool = False) -> str:
    """Replace a piece of text in a file.

    Args:
        old: The exact text, without line numbers, and with enough around it to occur only once.
        all: Replace every occurrence. You must have seen each, by read or grep.
    """
    wanted = with_line_feeds(old.encode())
    with explained(path), suggesting(ctx, path), Places.of(ctx.run).change(ctx.call, path, reads=True) as file:
        before = _text_in(file, path)
        text = with_line_feeds(before)
        lines = _lines_with(wanted, text, overlapping=not all)
        if not lines:
            raise ToolError(f"That text is not in {path}. {_hint(old, text.decode())}")
        if len(lines) > 1 and not all:
            raise ToolError(
                f"That text is in {path} more than once, at {_named(lines)}. Add the lines around it, or set all=true."
            )
        _keep_keys(before, new, path)
        seen = Seen(ctx, path, file.path)
        if len(lines) > 1 and (unseen := seen.unseen_among(lines, before, old)):
            raise ToolError(
                f"{path} was not changed: you have not seen {_named(unseen)}, where that text is. Look first."
            )
        replacement = with_line_ends(new.encode(), like=before)
        if len(lines) * len(replacement) > MAX_BYTES:
            raise ToolError(f"{path} would grow past {MAX_BYTES:,} bytes.")
        file.save(_replaced(before, text, wanted, replacement))
    where = f"in {len(lines)} places" if len(lines) > 1 else f"at line {lines[0]}"
    warning = " Something else has changed it since you read it." if seen.is_outdated(before) else ""
    return f"Edited {path} {where}.{warning}{_notes(file, new)}"


def _check_all_is_seen(ctx: ToolContext, file: FileChange, before: bytes, path: str) -> None:
    seen = Seen(ctx, path, file.path)
    if file.is_private and seen.is_nothing:  # The model is not meant to read it, so a person has to decide.
        if any(decision.approved for decision in ctx.run.log.decisions(ctx.call_id)):
            return
        raise ToolError(f"{path} was not changed: it exists, and you may not read what you would replace.")
    line = seen.first_unseen(before)
    if line is None:
        return
    text = before.decode()
    if is_notebook(path) and without_pictures(text) != text:
        why = "it holds data that read leaves out. Use edit."
    elif seen.is_nothing:
        why = "it exists, and you have not read it. Read it first."
    elif seen.is_outdated(before):
        why = f"something else has changed it since you read it, from line {line}. Read it again."
    else:
        why = f"you have not read it from line {line} on. Read the rest, or use edit."
    raise ToolError(f"{path} was not changed: {why}")


def _lines_with(wanted: bytes, text: bytes, *, overlapping: bool) -> list[int]:
    """The line on which each occurrence starts. Those that overlap only show an ambiguity, so a few are enough."""
    lines: list[int] = []
    line, counted = 1, 0
    found = text.find(wanted)
    while found >= 0 and not (overlapping and len(lines) == _MOST_COUNTED):
        line += text.count(b"\n", counted, found)
        lines.append(line)
        counted = found
        found = text.find(wanted, found + (1 if overlapping else len(wanted)))
    return lines


def _named(lines: list[int]) -> str:
    distinct = list(dict.fromkeys(lines))
    more = " and more" if len(distinct) > _MOST_NAMED else ""
    return f"line{'s' if len(distinct) > 1 else ''} {', '.join(map(str, distinct[:_MOST_NAMED]))}{more}"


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


def _notes(file: FileChange, written: str) -> str:
    notes = ""
    if REDACTED in written:  # A model that believes it has moved a key to another file would remove the only copy.
        notes += f" It holds the words {REDACTED}, and no key was copied."
    if file.was_unlinked:
        notes += " It was a hard link to a file that you may not change, and that one is as it was."
    return notes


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
