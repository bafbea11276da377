"""The shell commands that are not asked about, since they show no more than the file tools would show unasked."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from durable import Call, Middleware, NextTool, Pause, RunContext, ToolError, ToolResult, in_thread
from harness import Agent
from harness.cli.harmless import git, programs
from harness.policies.permissions import allow
from harness.workdir import Places
from resolvers import Hook

# Variables that change which program a name stands for, or what that program loads.
_MEDDLING = ("PATH", "HOME", "ENV", "BASH", "SHELLOPTS", "LD_", "DYLD_", "GIT_", "GREP_", "XDG_", "GCONV_")

FILTERS = allow("shell", command=programs.opens_no_file)
"""The only harmless commands in a chain with an allowed one, which may have moved a file or changed the folder."""


def is_possible_with(variables: Iterable[str]) -> bool:
    return not any(name.startswith(_MEDDLING) for name in variables)


class Harmless(Middleware):
    """Passes a harmless command on as a call of a read-only tool. The rules after it still judge that call."""

    required = False

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.name == "shell" and await in_thread(_is_harmless, run, call):
            call = replace(call, tool=replace(call.tool, read_only=True, approval=False))
        return await next(call)


def _is_harmless(run: RunContext, call: Call) -> bool:
    places = Places.of(run)
    if places.is_remote or call.values.get("background") or _has_other_guards(run):
        return False
    gate = _Gate(run)

    def is_harmless(command: str) -> bool:
        match programs.words_of(command):
            case ["cd", folder]:
                return folder in (".", str(run.workdir), str(places.workdir))
            case ["git", *arguments] if programs.is_the_systems("git"):
                return git.is_harmless(arguments, places.workspace, gate.may_list, gate.may_read)
            case ["ls", *_]:
                folders = programs.paths_in(command)
                return folders is not None and all(map(gate.may_list, folders or ["."]))
        files = programs.paths_in(command)
        return files is not None and all(map(gate.may_read, files))

    # The rule takes a chain apart, and matches nothing that has a substitution or a redirection to a file.
    return allow("shell", command=is_harmless).matches(call, places.workdir)


def _has_other_guards(run: RunContext) -> bool:
    """A hook, or a role's `Read(src/**)`, may keep `read` from a file without the gate knowing of it."""
    assert isinstance(run.agent, Agent)
    snapshot = run.agent.snapshot
    if any(isinstance(item, Hook) and item.event == "PreToolUse" for item in snapshot.settings):
        return True
    role = snapshot.env.role
    return role is not None and any("(" in entry for entry in role.tools or ())


class _Gate:
    """Tries a path at the gate as the agent's own file tools would, so that one set of rules holds for both."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._places = Places.of(run)

    def may_read(self, path: str) -> bool:
        return self._admits("read", path, reads=True)

    def may_list(self, path: str) -> bool:
        return self._admits("list", path, reads=False)

    def _admits(self, tool: str, path: str, *, reads: bool) -> bool:
        if tool not in self._run.agent.tools or (reads and os.path.isdir(self._places.workdir / path)):
            return False
        trial = Call("harmless", self._run.agent.tools[tool], {"path": path})
        try:
            # Only a path that has been admitted is found to be missing.
            with suppress(FileNotFoundError), self._places.search(trial, path, reads=reads):
                pass
        except (Pause, ToolError, OSError):
            return False
        return True
