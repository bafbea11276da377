"""Instructions from below the workdir, delivered when a tool first touches their folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from durable import Call, Middleware, NextTool, Reply, RunContext, ToolError, ToolResult, text
from resolvers import Instructions


class NestedInstructions(Middleware):
    """They are pinned, so they arrive once and outlast compaction. A write waits until the model has read them."""

    required = False

    def __init__(self, instructions: Sequence[Instructions]) -> None:
        self._rules: dict[Path, list[str]] = {}
        for item in instructions:
            self._rules.setdefault(Path(item.dir or ""), []).append(item.content)

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        unread = []
        for folder in dict.fromkeys(self._folders(run.workdir, call)):
            pin, rules = f"instructions:{folder.as_posix()}", "\n\n".join(self._rules[folder])
            note = f"These instructions apply in {folder.as_posix()}/:\n<instructions>\n{rules}\n</instructions>"
            if not (given := run.log.pins.get(pin)) or given.text != note:
                given = run.add(text(note, injection="meta", pin=pin))
            if given.id > _last_reply(run):
                unread.append(f"{folder.as_posix()}/")
        if unread and not call.tool.read_only:
            why = (
                f"{' and '.join(unread)} has instructions that you have not seen. They follow. "
                "Read them, then make the call again, changed as they require."
            )
            raise ToolError(run.refusal(call.call_id, why))
        return await next(call)

    def _folders(self, workdir: Path, call: Call) -> Iterator[Path]:
        """Those with rules for the call's paths, outermost first, both as written and where links lead."""
        for name in call.tool.paths:
            value = call.values.get(name)
            for path in value if isinstance(value, list | tuple) else [value]:
                if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
                    continue
                for locate in (os.path.abspath, os.path.realpath):
                    inside = Path(os.path.relpath(locate(workdir / path), locate(workdir)))
                    yield from (folder for folder in reversed((inside, *inside.parents)) if folder in self._rules)


def _last_reply(run: RunContext) -> int:
    return next(entry.id for entry in reversed(run.log.trail) if isinstance(entry, Reply))
