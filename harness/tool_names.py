"""What a written name stands for: one of our tools, another product's name for it, an MCP server, or a wildcard.

In doubt, a name does not grant a tool, and does forbid it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from durable import AnyTool, Tool

__all__ = ["ServerTool", "advice", "forbids", "grants", "is_built_in", "is_group", "is_of_server", "slip_for"]

# Other products' names for our tools, in lower case.
_OTHER_NAMES = {
    "read": ("notebookread", "view", "readfile", "read/readfile"),
    "write": ("create", "edit/createfile", "editfiles", "edit/editfiles"),
    "edit": ("multiedit", "patch", "notebookedit", "editfiles", "edit/editfiles"),
    "list": ("ls", "glob", "search", "codebase", "search/codebase"),
    "grep": ("search", "codebase", "search/codebase"),
    "shell": ("bash", "execute", "terminal", "runcommands", "runinterminal", "execute/runinterminal"),
    "shell_job": ("bashoutput", "killbash", "killshell"),
    "fetch": ("webfetch", "web", "web/fetch"),
    "todo": ("todowrite", "todos"),
    "ask_user": ("askuserquestion",),
    "agent": ("task", "runsubagent"),
}
# An MCP tool is called SERVER_TOOL. These have that form too.
_NOT_FROM_A_SERVER = ("ask_user", "read_result", "shell_job", "skill_call", "skill_search", "switch_mode")
_WILDCARD = re.compile(r"[*?\[]")
_HASHED = re.compile(r"(.+)_[0-9a-f]{8}")
_KEPT_BEFORE_HASH = 55


@dataclass(frozen=True, eq=False, kw_only=True)
class ServerTool(Tool[..., Any]):
    """A tool that an MCP server offers, and calls `original`."""

    server: str
    original: str


def grants(written: str, tool: "AnyTool | str") -> bool:
    """Whether `written` surely stands for this tool, or for one of this name that comes from no server."""
    if isinstance(tool, str):
        return _is_name_of(written, tool)
    if _is_name_of(written, tool.name):
        return True
    if not isinstance(tool, ServerTool):
        return False
    server, original = _server_and_tool(written.strip().lower())
    if not server or _acceptable(server) != _acceptable(tool.server):
        return False
    return fnmatchcase(_acceptable(tool.original), _acceptable(original))


@lru_cache(maxsize=4096)
def forbids(written: str, name: str) -> bool:
    """Whether `written` may stand for the tool of this name."""
    if _is_name_of(written, name):
        return True
    server, tool = _server_and_tool(written.strip().lower())
    if not server or name in _NOT_FROM_A_SERVER:
        return False
    pattern = _acceptable(f"{server}_{tool}")
    hashed = _HASHED.fullmatch(name.lower())  # A name that is too long, or shared, is cut and ends in a hash.
    if hashed and fnmatchcase(hashed[1], pattern[:_KEPT_BEFORE_HASH]):
        return True
    return fnmatchcase(name.lower(), pattern)


def is_built_in(name: str) -> bool:
    """Whether one of our own tools has this name."""
    return name in _OTHER_NAMES or name in _NOT_FROM_A_SERVER


def is_group(written: str) -> bool:
    """Whether it stands for any number of tools, as a wildcard or a whole server does."""
    _, tool = _server_and_tool(written.lower())
    return tool == "*" or _WILDCARD.search(written) is not None


def is_of_server(written: str, server: str) -> bool:
    """Whether it stands for tools of this MCP server."""
    named, _ = _server_and_tool(written.strip().lower())
    return bool(named) and _acceptable(named) == _acceptable(server)


def advice(written: str, names: Collection[str]) -> str:
    """What to do about a name that matches none of these tools."""
    meant = next((name for name in names if forbids(written, name)), None) or slip_for(written, names)
    if meant:
        return f"did you mean {meant!r}?"
    return "correct it, unless it is meant for a build with other tools"


def slip_for(written: str, names: Collection[str]) -> str | None:
    """The one name of which this is a slip of the pen: one letter is wrong, missing, extra or swapped with the next.

    A name that merely looks like another, as `TodoWrite` does like `write`, is something else.
    """
    written = written.strip().lower()
    if written in _OTHER_NAMES or any(written in others for others in _OTHER_NAMES.values()):
        return None
    found = [name for name in names if _is_one_slip_from(written, name.lower())]
    return found[0] if len(found) == 1 else None


def _is_one_slip_from(written: str, name: str) -> bool:
    is_long = len(name) > 5  # With another letter, a short word is another word: `Exit` is not `edit`.
    while written and written[0] == name[:1]:
        written, name = written[1:], name[1:]
    is_swapped = written[:2] == name[1::-1] and written[2:] == name[2:]
    return is_swapped or written[1:] == name or written == name[1:] or (is_long and written[1:] == name[1:])


@lru_cache(maxsize=4096)
def _is_name_of(written: str, name: str) -> bool:
    written = written.strip().lower()
    name = name.lower()
    if fnmatchcase(name, written) or written in _OTHER_NAMES.get(name, ()):
        return True
    server, tool = _server_and_tool(written)
    if not server or _WILDCARD.search(server):
        return False
    # The name of a host's own tool may start as a server's do, so only the whole of it counts.
    return name == _acceptable(f"{server}_{tool}") or fnmatchcase(name, f"mcp__{server}__{tool}")


def _server_and_tool(written: str) -> tuple[str, str]:
    """The two parts of `mcp__server__tool` or `server/tool`, or none. A server alone stands for all its tools."""
    bare = written.removeprefix("mcp__")
    if "/" in bare:
        server, _, tool = bare.rpartition("/")
    elif "__" in bare or bare != written:
        server, _, tool = bare.partition("__")
    else:
        return "", ""
    return server, tool or "*"


def _acceptable(name: str) -> str:
    """As MCP tools are named: with `_` for each character that providers refuse."""
    return re.sub(r"[^a-z0-9_*?\[\]-]", "_", name.lower())
