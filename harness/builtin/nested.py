"""Instructions for a folder below the workdir or for some globs, delivered when a tool first touches such a path."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from durable import Call, Message, Middleware, NextTool, Pause, Reply, RunContext, ToolError, ToolResult, text
from harness.workdir import Places
from prompt import quoted
from resolvers import Globs, Instructions

PIN_PREFIX = "instructions:"
UNREAD = "has instructions that you have not seen. They follow."


def messages(instructions: Sequence[Instructions]) -> dict[str, Message]:
    """What the model is given for each folder or list of globs that has instructions of its own."""
    by_reach: dict[str, list[Instructions]] = {}
    for item in instructions:
        if item.nested:
            by_reach.setdefault(item.reach, []).append(item)
    return {reach: _message(reach, items) for reach, items in by_reach.items()}


def _message(reach: str, items: Sequence[Instructions]) -> Message:
    where = f"to {reach}" if items[0].globs else f"in {reach}"
    note = "\n".join([f"These instructions apply {where}:", *map(quoted, items)])
    return text(note, injection="meta", pin=PIN_PREFIX + reach.removesuffix("/"))


class NestedInstructions(Middleware):
    """They are pinned, so they arrive once and outlast compaction. A write waits until the model has read them.

    This goes inside the host's middleware, so a call that is refused there brings none.
    """

    required = False

    def __init__(self, instructions: Sequence[Instructions]) -> None:
        self._by_reach = messages(instructions)
        by_reach = {item.reach: item for item in instructions}
        self._with_globs = {
            reach: (item.dir or ".", Globs(item.globs)) for reach, item in by_reach.items() if item.globs
        }

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        await self.deliver(run, call)
        return await next(call)

    async def deliver(self, run: RunContext, call: Call) -> None:
        """Give the model those for the call's paths. Refuse a call that would change something without them."""
        unread = []
        paths = await touched(run, call)
        for reach in self.reaches(Places.of(run).workdir, paths) if paths else ():
            if self._given(run, reach) > _last_reply(run):
                unread.append(reach)
        if unread and not call.tool.read_only:
            why = f"{' and '.join(unread)} {UNREAD} Read them, then make the call again, changed as they require."
            raise ToolError(run.refusal(call.call_id, why))

    def _given(self, run: RunContext, reach: str) -> int:
        """The id of the entry with these instructions, which is added unless it is there."""
        message = self._by_reach[reach]
        earlier = run.log.pins.get(message.pin or "")
        if earlier is not None and earlier.text == message.text:
            return earlier.id
        return run.add(message).id

    def reaches(self, workdir: Path, paths: Sequence[Path]) -> list[str]:
        """The folders with instructions for these paths, outermost first, and then the globs that match."""
        folders = (f"{folder.as_posix()}/" for path in paths for folder in (*reversed(path.parents), path))
        found = [folder for folder in dict.fromkeys(folders) if folder in self._by_reach]
        if paths and self._with_globs:
            for reach, (folder, globs) in self._with_globs.items():
                from_there = (Path(os.path.relpath(workdir / path, workdir / folder)) for path in paths)
                if any(globs.matches(path.as_posix()) for path in from_there):
                    found.append(reach)
        return list(dict.fromkeys(found))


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
                await self._nested.deliver(run, call)
            raise


async def touched(run: RunContext, call: Call) -> list[Path]:
    """The paths that a call names, relative to the workdir, both as written and where links lead."""
    written = list(_paths_of(call))
    if not written:
        return []
    places = Places.of(run)

    def locate() -> list[Path]:
        places.meet(call)
        workspace = places.workspace
        named, real = workspace.named_workdir, workspace.workdir
        paths = []
        for path in written:
            paths += [os.path.relpath(named / path, named), os.path.relpath(workspace.real(path), real)]
        return list(dict.fromkeys(map(Path, paths)))

    return await places.off_loop(locate)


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
