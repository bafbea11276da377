"""How an entry looks to the model, where that differs from what is stored."""

from dataclasses import replace

from durable.entries import Compacted, File, Message, Reply, ToolResult, Turn, Withheld

READ_RESULT = "read_result"


def shown(turn: Turn, withheld: Withheld | None) -> Turn:
    """The turn itself, unless it is withheld or clipped."""
    if withheld:
        turn = _with_note(turn, withheld)
        if not withheld.files_only:
            return turn
    if isinstance(turn, ToolResult) and turn.clip is not None:
        files = (part for part in turn.content if isinstance(part, File))
        return replace(turn, content=(page(turn, 0, turn.clip), *files))
    return turn


def page(result: ToolResult, offset: int, size: int) -> str:
    """Part of a long result, and how to get the next."""
    text = result.text
    end = offset + size
    if end >= len(text):
        return text[offset:]
    more = f"{READ_RESULT}(result={result.id}, offset={end})"
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. For more, call {more}.]"


def summary(entry: Compacted) -> Message:
    """The message that stands for the folded history."""
    text = f"The conversation so far was summarised to save space.\n<summary>\n{entry.summary}\n</summary>"
    return Message((text,), "meta", id=entry.id)


def _with_note(turn: Turn, withheld: Withheld) -> Turn:
    what = "A file" if withheld.files_only else "This content"
    note = f"[{what} was withheld. {withheld.reason}".strip() + "]"
    if isinstance(turn, Reply):
        calls = tuple(replace(call, arguments={}) for call in turn.calls)
        return replace(turn, text=note, calls=calls, reasoning="", native=None)
    if withheld.files_only:
        return replace(turn, content=tuple(note if isinstance(part, File) else part for part in turn.content))
    return replace(turn, content=(note,))
