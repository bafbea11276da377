"""A call as a hook expects it: with Claude Code's names for the tool and its arguments, or as Codex's patch."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from durable import AnyTool, Call, Json, ToolResult
from harness.tool_names import ServerTool
from resolvers import Hook


@dataclass(frozen=True)
class _Known:
    """Other products' names for one of our tools, of which a hook is sent the first, and for its arguments."""

    names: tuple[str, ...]
    arguments: dict[str, str] = field(default_factory=dict)


_PATCH = "apply_patch"
_FILE = {"path": "file_path"}
_TOOLS = {
    "shell": _Known(("Bash", "exec_command", "shell_command"), {"background": "run_in_background"}),
    "read": _Known(("Read",), _FILE),
    "write": _Known(("Write", _PATCH), _FILE),
    "edit": _Known(("Edit", _PATCH), {**_FILE, "old": "old_string", "new": "new_string", "all": "replace_all"}),
    "list": _Known(("Glob", "LS"), {"glob": "pattern"}),
    "grep": _Known(("Grep",), {"ignore_case": "-i"}),
    "fetch": _Known(("WebFetch",)),
    "agent": _Known(("Agent", "Task", "spawn_agent"), {"name": "subagent_type", "task": "prompt"}),
    "skill": _Known(("Skill",), {"name": "skill", "arguments": "args"}),
    "todo": _Known(("TodoWrite",)),
    "ask_user": _Known(("AskUserQuestion",)),
}


def names_of(tool: AnyTool) -> tuple[str, ...]:
    """All that a matcher may call the tool."""
    return (*_known(tool).names, tool.name)


def fields_of(call: Call, workdir: Path, hook: Hook) -> dict[str, Json]:
    """What every event of a tool tells a hook."""
    names = names_of(call.tool)
    if hook.reads_patches and _PATCH in names and isinstance(call.arguments.get("path"), str):
        return {"tool_name": _PATCH, "tool_input": {"command": _as_patch(call, workdir)}, "tool_use_id": call.call_id}
    renamed = _known(call.tool).arguments
    arguments = {renamed.get(name, name): value for name, value in call.arguments.items()}
    if renamed.get("path") and isinstance(arguments.get("file_path"), str):
        arguments["file_path"] = os.path.normpath(os.path.join(workdir, arguments["file_path"]))
    return {"tool_name": names[0], "tool_input": arguments, "tool_use_id": call.call_id}


def _as_patch(call: Call, workdir: Path) -> str:
    def marked(mark: str, name: str) -> list[str]:
        return [mark + line for line in str(call.arguments.get(name, "")).splitlines()]

    path = os.path.normpath(os.path.join(workdir, call.arguments["path"])).removeprefix(os.path.join(workdir, ""))
    if call.name == "write":
        change = [f"*** Add File: {path}", *marked("+", "content")]
    else:
        change = [f"*** Update File: {path}", "@@", *marked("-", "old"), *marked("+", "new")]
    return "\n".join(["*** Begin Patch", *change, "*** End Patch"])


def with_input(call: Call, given: dict[str, Json]) -> Call:
    """The call with a hook's arguments in place of its own. Those that only Claude Code's tool has are dropped."""
    ours = {theirs: name for name, theirs in _known(call.tool).arguments.items()}
    arguments = {ours.get(name, name): value for name, value in given.items()}
    if call.name in _TOOLS:
        arguments = {name: value for name, value in arguments.items() if name in call.tool.parameters["properties"]}
    return replace(call, arguments=arguments)


def response_of(call: Call, result: ToolResult) -> Json:
    """The shell's output comes as `stdout`, and any other result as `content`."""
    if call.name == "shell":
        return {"stdout": result.text, "stderr": "", "interrupted": False}
    return {"content": result.text, "success": True}


def _known(tool: AnyTool) -> _Known:
    if isinstance(tool, ServerTool):
        return _Known((f"mcp__{tool.server}__{tool.original}",))
    return _TOOLS.get(tool.name, _Known(()))
