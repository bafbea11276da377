"""What running as an agent definition changes. A definition can narrow what the host allows, never widen it."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from resolvers import AgentDef, Skill

# Other products' names for our tools, in lower case.
_OURS = {
    "read": ("notebookread", "view", "readfile", "read/readfile"),
    "write": ("create", "edit/createfile", "editfiles", "edit/editfiles"),
    "edit": ("multiedit", "patch", "notebookedit", "editfiles", "edit/editfiles"),
    "list": ("ls", "glob", "search", "codebase", "search/codebase"),
    "grep": ("search", "codebase", "search/codebase"),
    "shell": ("bash", "execute", "terminal", "runcommands", "runinterminal", "execute/runinterminal"),
    "fetch": ("webfetch", "web", "web/fetch"),
    "todo": ("todowrite", "todos"),
    "ask_user": ("askuserquestion",),
    "agent": ("task", "runsubagent"),
}


def matching(written: str, names: Iterable[str]) -> list[str]:
    """The tools that a name in a definition stands for: by our name, another product's, or a wildcard."""
    lower = written.lower()
    pattern = re.sub(r"/|(?<=\w)__(?=.)", "_", lower.removeprefix("mcp__"))
    return [
        name
        for name in names
        if lower == name.lower() or lower in _OURS.get(name, ()) or fnmatchcase(name.lower(), pattern)
    ]


def tools_of(role: AgentDef | None, names: Collection[str]) -> list[str]:
    """Those of the host's tools that the role may use. `Bash(git *)` grants nothing, and forbids all of `shell`."""
    if role is None:
        return list(names)
    granted = names if role.tools is None else {name for written in role.tools for name in matching(written, names)}
    return [name for name in not_forbidden(role, names) if name in granted]


def not_forbidden(role: AgentDef | None, names: Collection[str]) -> list[str]:
    """For tools that a role need not list, those of middleware and of skills, but can forbid."""
    written = role.disallowed_tools if role else ()
    forbidden = {name for item in written for name in matching(item.partition("(")[0], names)}
    return [name for name in names if name not in forbidden]


def may_delegate(role: AgentDef | None) -> bool:
    """A role that lists its tools must list `agent` too, or it could act through others. One with none is a planner."""
    return bool(tools_of(role.model_copy(update={"tools": role.tools or None}) if role else None, ["agent"]))


def may_use(role: AgentDef | None, skill: Skill) -> bool:
    """Whether the skill is for this role, and the role for this skill."""
    if role is None:
        return not skill.applies_to
    if skill.applies_to:
        return not {role.name, role.key, "*"}.isdisjoint(skill.applies_to)
    return role.skills is None or not {skill.name, skill.key}.isdisjoint(role.skills)
