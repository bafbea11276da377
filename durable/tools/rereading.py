"""The tool with which the model gets whatever was left out of its view: of a long result, or by compaction."""

import re
from dataclasses import replace

from durable.content.files import text_and_files
from durable.entries import Compacted, Content, ToolResult, Turn, Withheld
from durable.errors import ToolError
from durable.log import view
from durable.log.fold import Log
from durable.tools.definition import ToolContext
from durable.tools.functions import tool

_CHARS_AROUND_A_MATCH = 200
_MOST_MATCHES = 20


@tool(name=view.READ_RESULT, idempotent=True, parallel=True, read_only=True)
async def read_result(ctx: ToolContext, result: int, offset: int = 0, find: str = "") -> str | ToolResult:
    """Only where a note says to: read what was left out, from `offset` on, or just the places that have `find`."""
    log = ctx.run.log
    most = ctx.run.agent.tuning.result_chars
    await log.recall(Withheld)
    entry = _entry_that_may_be_read(log, result)
    if isinstance(entry, Compacted):
        await log.recall_from(1)
        text = _history_before(log, entry)
    else:
        text, _ = text_and_files(entry)
        if entry.pin in log.pins:
            return f"{entry.pin} is loaded, above."
        if entry.pin and not find and len(text) <= most:  # A longer one would only be set aside again.
            return ToolResult(entry.content, pin=entry.pin)
    if not 0 <= offset <= len(text):
        raise ToolError(f"Result {result} has {len(text)} characters, so {offset} is no offset in it.")
    if find:
        return _matches(result, text, find, offset, most)
    return view.page(result, text, offset, most)


def _entry_that_may_be_read(log: Log, entry_id: int) -> Content | Compacted:
    entry = log[entry_id] if 1 <= entry_id <= log.head else None
    if isinstance(entry, Compacted):
        return entry
    withheld = _withheld(log).get(entry_id)
    if isinstance(entry, Content) and (withheld is None or withheld.files_only):
        is_shortened = isinstance(entry, ToolResult) and (entry.clip, entry.preview) != (None, None)
        if is_shortened or entry.pin in log.pins or entry_id in log.set_aside.values():
            return view.without_withheld_files(entry, withheld)
    raise ToolError(f"Nothing was left out of a result with the number {entry_id}.")


def _withheld(log: Log) -> dict[int, Withheld]:
    return {mark.entry_id: mark for mark in log.everywhere(Withheld)}


def _history_before(log: Log, compacted: Compacted) -> str:
    """Every turn that led up to it, whole, unless it has been withheld."""
    withheld = _withheld(log)
    turns = [entry for entry in log.backwards(compacted.id) if isinstance(entry, Turn)]
    whole = [replace(turn, clip=None, preview=None) if isinstance(turn, ToolResult) else turn for turn in turns[::-1]]
    return "\n\n".join(view.as_text(view.shown(turn, withheld.get(turn.id))) for turn in whole)


def _matches(entry_id: int, text: str, words: str, offset: int, most: int) -> str:
    """Each place with its surroundings and its offset. Case and the kind of white space do not count."""
    pattern = re.compile(r"\s+".join(map(re.escape, words.split())) or re.escape(words), re.IGNORECASE)
    places: list[str] = []
    while match := pattern.search(text, offset):
        if len(places) == _MOST_MATCHES or sum(map(len, places)) > most:
            more = f"{view.READ_RESULT}(result={entry_id}, offset={match.start()})"
            return "\n".join((*places, f"[There are more. Call {more} with the same `find`.]"))
        start = max(0, match.start() - _CHARS_AROUND_A_MATCH)
        offset = min(len(text), match.end() + _CHARS_AROUND_A_MATCH)
        places.append(f"[Characters {start} to {offset}]\n{text[start:offset]}")
        offset = max(match.end(), offset - len(words) + 1)  # A match may lie across the end of what was shown.
    return "\n".join(places) or "Those words are not there. Try fewer, or read it from an offset."
