"""Instructions from below the workdir, delivered when a tool first touches their folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from durable import Call, Middleware, NextTool, Pause, Reply, RunContext, ToolError, ToolResult, text
from resolvers import Instructions


class NestedInstructions(Middleware):
    """They are pinned, so they arrive once and outlast compaction. A write waits until the model has read them.

    This goes inside the host's middleware, so a call that is refused there brings none.
    """

    required = False

    def __init__(self, instructions: Sequence[Instructions]) -> None:
        self._rules: dict[Path, list[str]] = {}
        for item in instructions:
            self._rules.setdefault(Path(item.dir or ""), []).append(item.content)

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        self.deliver(run, call)
        return await next(call)

    def deliver(self, run: RunContext, call: Call) -> None:
        """Give the model those for the call's paths. Refuse a call that would change something without them."""
        unread = []
        for folder in self._folders(run.workdir, call):
            if self._given(run, folder) > _last_reply(run):
                unread.append(f"{folder.as_posix()}/")
        if unread and not call.tool.read_only:
            why = (
                f"{' and '.join(unread)} has instructions that you have not seen. They follow. "
                "Read them, then make the call again, changed as they require."
            )
            raise ToolError(run.refusal(call.call_id, why))

    def _given(self, run: RunContext, folder: Path) -> int:
        """The id of the entry with the folder's instructions, which is added unless it is there."""
        pin = f"instructions:{folder.as_posix()}"
        rules = "\n\n".join(self._rules[folder])
        note = f"These instructions apply in {folder.as_posix()}/:\n<instructions>\n{rules}\n</instructions>"
        earlier = run.log.pins.get(pin)
        if earlier is not None and earlier.text == note:
            return earlier.id
        return run.add(text(note, injection="meta", pin=pin)).id

    def _folders(self, workdir: Path, call: Call) -> list[Path]:
        """Those with rules for the call's paths, outermost first, both as written and where links lead."""
        folders = []
        for path in _paths_of(call):
            for locate in (os.path.abspath, os.path.realpath):
                inside = Path(os.path.relpath(locate(workdir / path), locate(workdir)))
                folders += [*reversed(inside.parents), inside]
        return [folder for folder in dict.fromkeys(folders) if folder in self._rules]


class InstructionsBeforeQuestions(Middleware):
    """Goes outside the host's middleware, so that nobody is asked about a call that must then be made again."""

    required = False

    def __init__(self, nested: NestedInstructions) -> None:
        self._nested = nested

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        try:
            return await next(call)
        except Pause:
            if not call.tool.read_only:
                self._nested.deliver(run, call)
            raise


def _paths_of(call: Call) -> Iterator[str]:
    for name in call.tool.paths:
        value = call.values.get(name)
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            if isinstance(item, str | os.PathLike) and "\0" not in os.fspath(item):
                yield os.fspath(item)


def _last_reply(run: RunContext) -> int:
    for entry in reversed(run.log.trail):
        if isinstance(entry, Reply):
            return entry.id
    return 0
