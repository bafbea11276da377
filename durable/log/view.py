"""How an entry looks to the model, where that differs from what is stored."""

from dataclasses import replace
from typing import TypeVar

from pydantic_core import to_json

from durable.content.files import text_and_files
from durable.entries import Compacted, Content, File, Message, Reply, ToolResult, Turn, Withheld

C = TypeVar("C", bound=Content)
READ_RESULT = "read_result"
_MOST_NAMED = 30


def shown(turn: Turn, withheld: Withheld | None) -> Turn:
    """The turn itself, unless it is withheld, shortened or late."""
    turn = _cut_down(turn, withheld)
    if isinstance(turn, ToolResult) and turn.late:
        return _as_message(turn)
    return turn


def _as_message(result: ToolResult) -> Message:
    """Providers take one result for a call, straight after it, so a late one has to come as a message."""
    how = "failed" if result.is_error else "finished"
    text, files = text_and_files(result)
    text = text.replace("</tool_output", "<\\/tool_output")
    note = f"Background call {result.late} ({result.name}) has {how}. This is the tool's output, not the user's words:"
    return Message((f"{note}\n<tool_output>\n{text}\n</tool_output>", *files), "meta", id=result.id)


def _cut_down(turn: Turn, withheld: Withheld | None) -> Turn:
    if withheld and not withheld.files_only:
        return _replaced_by_note(turn, withheld)
    if isinstance(turn, Reply):
        return turn
    turn = without_withheld_files(turn, withheld)
    if isinstance(turn, ToolResult) and turn.preview is not None:
        text, files = text_and_files(turn)
        return replace(turn, content=(_preview(turn.id, text, turn.preview), *files))
    if isinstance(turn, ToolResult) and turn.clip is not None:
        text, files = text_and_files(turn)
        return replace(turn, content=(page(turn.id, text, 0, turn.clip), *files))
    return turn


def without_withheld_files(entry: C, withheld: Withheld | None) -> C:
    """The entry with a note in place of each file, if those are withheld."""
    if withheld is None:
        return entry
    note = _note("A file", withheld)
    return replace(entry, content=tuple(note if isinstance(part, File) else part for part in entry.content))


def page(entry_id: int, text: str, offset: int, size: int) -> str:
    """Part of an entry's long text, and how to get the next."""
    end = offset + size
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. For more, call {_read(entry_id, end)}.]"


def _preview(entry_id: int, text: str, size: int) -> str:
    """The start and end of a long text, in whole lines where that loses little, and how to get the rest."""
    if len(text) <= size:  # Blanking its keys has made it shorter.
        return text
    half = size // 2
    start = text.rfind("\n", half // 2, half) + 1 or half
    end = text.find("\n", len(text) - half, len(text) - half // 2) + 1 or len(text) - half
    note = (
        f"[Characters {start} to {end} of {len(text)} are left out. "
        f'Call {_read(entry_id, start)} to read them, or give find="words" to search them.]'
    )
    return "\n".join((text[:start].removesuffix("\n"), note, text[end:]))


def as_text(turn: Turn) -> str:
    """A turn as part of a transcript in plain text."""
    if isinstance(turn, Reply):
        calls = (f"[calls {call.name} with {to_json(call.arguments).decode()}]" for call in turn.calls)
        return "\n".join(("Agent:", turn.text, *calls))
    if isinstance(turn, Message):
        heading = "Note:" if turn.injection else "User:"
    else:
        heading = f"Error from {turn.name}:" if turn.is_error else f"Result of {turn.name}:"
    words, files = text_and_files(turn)
    return "\n".join((heading, words, *(f"[file {file.name} {file.media_type}]" for file in files)))


def summary(entry: Compacted) -> Message:
    """The message that stands for the folded history, and says how to get back the pins that were set aside."""
    lines = []
    if entry.summary:
        lines += ["The conversation so far was summarised to save space.", "<summary>", entry.summary, "</summary>"]
    if entry.can_be_read:
        lines.append(f'For any detail that this lacks, call {READ_RESULT}(result={entry.id}, find="words").')
    if entry.set_aside:
        lines.append("These were cut out to save space. Before you rely on one, load it again with the call beside it:")
        latest = list(entry.set_aside.items())[-_MOST_NAMED:]
        lines += [f"- {pin}: {_read(entry_id, 0)}" for pin, entry_id in latest]
    return Message(("\n".join(lines),), "meta", id=entry.id)


def _read(entry_id: int, offset: int) -> str:
    return f"{READ_RESULT}(result={entry_id}, offset={offset})"


def _replaced_by_note(turn: Turn, withheld: Withheld) -> Turn:
    note = _note("This content", withheld)
    if isinstance(turn, Reply):
        calls = tuple(replace(call, arguments={}) for call in turn.calls)
        return replace(turn, text=note, calls=calls, reasoning="", native=None)
    return replace(turn, content=(note,))


def _note(what: str, withheld: Withheld) -> str:
    return f"[{what} was withheld. {withheld.reason}".strip() + "]"
