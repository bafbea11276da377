"""A call as a hook expects it: with Claude Code's names for the tool and its arguments."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from durable import Call, Json, ToolResult
from harness.tool_names import ServerTool


@dataclass(frozen=True)
class _Known:
    """Claude Code's names for one of our tools, of which a hook is sent the first, and for its arguments."""

    names: tuple[str, ...]
    arguments: dict[str, str] = field(default_factory=dict)


_FILE = {"path": "file_path"}
_TOOLS = {
    "shell": _Known(("Bash",), {"background": "run_in_background"}),
    "read": _Known(("Read",), _FILE),
    "write": _Known(("Write",), _FILE),
    "edit": _Known(("Edit",), {**_FILE, "old": "old_string", "new": "new_string", "all": "replace_all"}),
    "list": _Known(("Glob", "LS"), {"glob": "pattern"}),
    "grep": _Known(("Grep",), {"ignore_case": "-i"}),
    "fetch": _Known(("WebFetch",)),
    "agent": _Known(("Agent", "Task"), {"name": "subagent_type", "task": "prompt"}),
    "skill": _Known(("Skill",), {"name": "skill", "arguments": "args"}),
    "todo": _Known(("TodoWrite",)),
    "ask_user": _Known(("AskUserQuestion",)),
}


def names_of(call: Call) -> tuple[str, ...]:
    """All that a matcher may call the tool."""
    return (*_known(call).names, call.name)


def fields_of(call: Call, workdir: Path) -> dict[str, Json]:
    """What every event of a tool tells a hook."""
    renamed = _known(call).arguments
    arguments = {renamed.get(name, name): value for name, value in call.arguments.items()}
    if renamed.get("path") and isinstance(arguments.get("file_path"), str):
        arguments["file_path"] = os.path.normpath(os.path.join(workdir, arguments["file_path"]))
    return {"tool_name": names_of(call)[0], "tool_input": arguments, "tool_use_id": call.call_id}


def with_input(call: Call, given: dict[str, Json]) -> Call:
    """The call with a hook's arguments in place of its own. Those that only Claude Code's tool has are dropped."""
    ours = {theirs: name for name, theirs in _known(call).arguments.items()}
    arguments = {ours.get(name, name): value for name, value in given.items()}
    if call.name in _TOOLS:
        arguments = {name: value for name, value in arguments.items() if name in call.tool.parameters["properties"]}
    return replace(call, arguments=arguments)


def response_of(call: Call, result: ToolResult) -> Json:
    """The shell's output comes as `stdout`, and any other result as `content`."""
    if call.name == "shell":
        return {"stdout": result.text, "stderr": "", "interrupted": False}
    return {"content": result.text, "success": True}


def _known(call: Call) -> _Known:
    if isinstance(call.tool, ServerTool):
        return _Known((f"mcp__{call.tool.server}__{call.tool.original}",))
    return _TOOLS.get(call.name, _Known(()))
