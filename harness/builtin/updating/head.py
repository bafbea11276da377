"""The start of a request, and the note that stands for changing it."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from pydantic_core import from_json

from durable import Store, ToolSpec
from harness.builtin.deferring import dispatcher_among
from harness.manifest import Manifest

_LONGEST_SMALL_NOTE = 4000


@dataclass(frozen=True)
class Head:
    """A snapshot's system prompt, and the tools that its requests describe."""

    system: str
    tools: dict[str, ToolSpec]

    @classmethod
    async def load(cls, store: Store, snapshot: str) -> Self | None:
        """None if the store lacks the snapshot, or if that is from a version that did not store its tools."""
        if not await store.load_blobs([snapshot]):
            return None
        manifest = await Manifest.load(store, snapshot)
        digests = {name: digest for name, digest in manifest.tools.items() if name not in manifest.deferred}
        blobs = await store.load_blobs(list(digests.values()))
        if not all(digest in blobs for digest in digests.values()):
            return None
        tools = {name: ToolSpec(**from_json(blobs[digest])) for name, digest in digests.items()}
        return cls(manifest.system_prompt, tools)

    def can_stand_for(self, now: "Head") -> bool:
        """Not so if the agent has become another, or has a tool that the model could not call from here."""
        if self.system.partition("\n")[0] != now.system.partition("\n")[0]:
            return False
        dispatcher = dispatcher_among(self.tools)
        can_reach_any_tool = dispatcher is not None and dispatcher == dispatcher_among(now.tools)
        return can_reach_any_tool or now.tools.keys() <= self.tools.keys()

    def is_outweighed_by(self, note: str) -> bool:
        """Whether so much has changed that the model is better served by the new text alone."""
        size = len(self.system) + sum(len(str(tool)) for tool in self.tools.values())
        return len(note) > max(_LONGEST_SMALL_NOTE, size // 2)


def changes_in_words(sent: Head, told: Head, now: Head, callable_now: Collection[str]) -> list[str]:
    """How `now` differs from what the model was last `told`. Requests start with `sent`."""
    lines = list(_prompt_changes(told.system.splitlines(), now.system.splitlines()))
    if gone := [name for name in told.tools if name not in callable_now]:
        lines.append(f"These tools are gone, and calls of them are refused: {', '.join(gone)}.")
    for name, tool in now.tools.items():
        if told.tools.get(name) != tool:
            how = "" if name in sent.tools else f", called through {dispatcher_among(sent.tools)}"
            schema = json.dumps(tool.parameters, ensure_ascii=False, separators=(",", ":"))
            lines.append(f"The tool {name} is now as follows{how}. {tool.description} Its arguments: {schema}")
    return lines


def _prompt_changes(old: list[str], new: list[str]) -> Iterator[str]:
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        yield from _passage("This no longer holds", old, old_start, old_end)
        yield from _passage("This is new", new, new_start, new_end)


def _passage(verdict: str, lines: list[str], start: int, end: int) -> Iterator[str]:
    passage = "\n".join(lines[start:end]).strip()
    if not passage:
        return
    headings = [line for line in lines[:start] if line.startswith("#")]
    where = f" under {headings[-1]!r}" if headings and not passage.startswith("#") else ""
    yield f"{verdict} in the system prompt{where}:\n<passage>\n{passage}\n</passage>"
