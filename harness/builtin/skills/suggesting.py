"""Skills with `paths`, which the model is told of when a tool first touches a file that they are for."""

import os
from collections.abc import Iterable
from pathlib import Path

from durable import Call, Middleware, NextTool, RunContext, ToolResult, text
from harness.builtin.nested import touched
from harness.builtin.skills import loading
from harness.index.listing import entry_line
from harness.workdir import Places
from resolvers import Globs, Skill

PIN_PREFIX = "skill-for-paths:"
_NOTE = "There is a skill for {}. When the task fits it, load it with the `skill` tool."


class Suggesting(Middleware):
    """Each note is pinned, so it arrives once and outlasts compaction, as a line of the prompt would."""

    required = False

    def __init__(self, skills: Iterable[Skill]) -> None:
        self._skills = [(skill, Globs(skill.paths)) for skill in skills]

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        result = await next(call)
        if paths := await touched(run, call):
            self._suggest(run, paths)
        return result

    def _suggest(self, run: RunContext, paths: list[Path]) -> None:
        workspace = Places.of(run).workspace
        project = workspace.repository
        files = [workspace.workdir / path for path in paths]
        for skill, globs in self._skills:
            pin = PIN_PREFIX + skill.key
            if pin in run.log.pins or loading.was_loaded(run.log, skill):
                continue
            folders = (project, project / skill.scope, workspace.workdir)
            if any(
                globs.matches(Path(os.path.relpath(file, folder)).as_posix()) for file in files for folder in folders
            ):
                note = f"{_NOTE.format(', '.join(skill.paths))}\n{entry_line(skill)}"
                run.add(text(note, injection="meta", pin=pin))
