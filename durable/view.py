"""How an entry looks to the model, where that differs from what is stored."""

from dataclasses import replace

from durable.entries import Compacted, File, Message, Reply, ToolResult, Turn, Withheld

READ_RESULT = "read_result"
CHARS_PER_TOKEN = 4
_TOKENS_PER_FILE = 1500


def shown(turn: Turn, withheld: Withheld | None) -> Turn:
    """The turn itself, unless it is withheld or clipped."""
    if withheld:
        note = f"[{'A file' if withheld.files_only else 'This content'} was withheld. {withheld.reason}".strip() + "]"
        if isinstance(turn, Reply):
            calls = tuple(replace(call, arguments={}) for call in turn.calls)
            return replace(turn, text=note, calls=calls, reasoning="", native=None)
        if not withheld.files_only:
            return replace(turn, content=(note,))
        turn = replace(turn, content=tuple(note if isinstance(part, File) else part for part in turn.content))
    if isinstance(turn, ToolResult) and turn.clip is not None:
        files = (part for part in turn.content if isinstance(part, File))
        return replace(turn, content=(page(turn, 0, turn.clip), *files))
    return turn


def page(result: ToolResult, offset: int, size: int) -> str:
    """Part of a long result, and how to get the next."""
    text, end = result.text, offset + size
    if end >= len(text):
        return text[offset:]
    more = f"{READ_RESULT}(result={result.id}, offset={end})"
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. For more, call {more}.]"


def summary(entry: Compacted) -> Message:
    """The message that stands for the folded history."""
    text = f"The conversation so far was summarised to save space.\n<summary>\n{entry.summary}\n</summary>"
    return Message((text,), "meta", id=entry.id)


def tokens(turn: Turn) -> int:
    """A rough size, for what no provider has counted yet."""
    if isinstance(turn, Reply):
        return 8 + (len(turn.text) + sum(len(str(call.arguments)) for call in turn.calls)) // CHARS_PER_TOKEN
    return 8 + sum(len(part) // CHARS_PER_TOKEN if isinstance(part, str) else _TOKENS_PER_FILE for part in turn.content)
