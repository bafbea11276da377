"""Rules as files write them, such as `Read(./.env)`. One that cannot be applied allows nothing, and forbids all."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from durable import AnyTool, Call
from harness.policies import conditions, file_commands
from harness.policies import written_patterns as patterns
from harness.policies.diagnosis import Origin
from harness.policies.rules import Effect, Rule, allow_each_command
from harness.policies.written_patterns import Anchor
from harness.tool_names import forbids, grants
from resolvers import split_rule

# The tools that a name covers besides its own.
_FAMILIES = {"read": ("grep",), "edit": ("write",)}
_PARAMETER = re.compile(r"(\w+)\s*:\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class Written(Rule):
    """A rule from a file. Its author cannot know the host's tools, so a tool that lacks its argument is no error."""

    text: str = ""
    fault: str = ""
    """Why its pattern is not applied."""

    def __str__(self) -> str:
        return f"the {self.effect} rule {self.text!r}"

    def stands_for(self, written: str, tool: str) -> bool:
        return forbids(written, tool)

    def misfit(self, tool: AnyTool) -> None:
        return None

    def lacking(self, tool: AnyTool) -> list[str]:
        return [name for name in super().lacking(tool) if not (name == "path" and tool.paths)]

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        if not self.names(call.name):
            return False
        if self.effect == "allow" and (self.fault or not any(grants(name, call.tool) for name in self.tools)):
            return False
        if self.lacking(call.tool):
            return self.effect != "allow"
        if "path" in self.arguments and "path" not in call.values:
            instead["path"] = [path for name in call.tool.paths for path in conditions.listed(call.values.get(name))]
        return self._is_the_very_command(call) or self.all_hold(self.arguments, call, workdir, **instead)

    def question(self, tool: str) -> str:
        return f"the rule {self.text} asks first"

    def _is_the_very_command(self, call: Call) -> bool:
        """Whether the rule spells the command out in full. No glob can allow one that has `$` or a redirection."""
        pattern = split_rule(self.text)[1]
        return "command" in self.arguments and "*" not in pattern and call.values.get("command") == pattern


@dataclass(frozen=True)
class _OnWholeCalls(Written):
    """A rule that judges a call as a whole, and not each file that the tool then reads."""

    def all_hold(self, names: Iterable[str], call: Call, workdir: Path, /, **instead: object) -> bool:
        return False


@dataclass(frozen=True)
class InTheShell(_OnWholeCalls):
    """A rule on paths, for the commands that name such a path."""

    paths: tuple[str, ...] = ()
    is_on_writing: bool = False

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        command = call.values.get("command")
        if not self.names(call.name) or not isinstance(command, str):
            return False
        named = file_commands.files_in(command, written=self.is_on_writing)
        files = [*named, *(file for word in named for file in self._expansions(word))]
        return conditions.may_meet(self.paths, "path", files, workdir, is_path=True)

    def _expansions(self, word: str) -> list[str]:
        """The rule's own files that a word such as `.en*` would pick. As in a shell, a star skips dot files."""
        folder, glob = posixpath.split(word)
        names = [posixpath.basename(path) for path in self.paths]
        shown = [name for name in names if glob.startswith(".") or not name.startswith(".")]
        return [posixpath.join(folder, name) for name in shown if "*" not in name and fnmatchcase(name, glob)]


@dataclass(frozen=True)
class Outside(_OnWholeCalls):
    """Refuses each call of a tool that none of the `allowed` rules matches."""

    allowed: tuple[Written, ...] = ()

    def stands_for(self, written: str, tool: str) -> bool:
        return written == tool

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        if not self.names(call.name) or any(rule.matches(call, workdir) for rule in self.allowed):
            return False
        return not allow_each_command(self.allowed, call, workdir)


def rules_for(effect: Effect, text: str, anchor: Anchor, origin: Origin) -> list[Written]:
    """The rule itself, and after it any that carry it over to the shell."""
    tool, pattern = split_rule(text)
    tools = (tool, *_FAMILIES.get(tool.lower(), ()))
    reason = f"The rule {text} forbids it."
    try:
        arguments = _conditions(tool, pattern, anchor, narrows=effect != "allow") if pattern else {}
    except ValueError as error:
        return [Written(effect, tools, {}, None, reason, origin, text, str(error))]
    rules = [Written(effect, tools, arguments, None, reason, origin, text)]
    is_on_writing = forbids(tool, "edit") or forbids(tool, "write")
    if effect != "allow" and "path" in arguments and (is_on_writing or forbids(tool, "read")):
        paths = tuple(map(str, arguments["path"]))
        rules.append(InTheShell(effect, ("shell",), {}, None, reason, origin, text, "", paths, is_on_writing))
    return rules


def _conditions(tool: str, pattern: str, anchor: Anchor, *, narrows: bool) -> dict[str, list[object]]:
    def is_among(*names: str) -> bool:
        return any(forbids(tool, name) for name in names)

    if is_among("shell", "powershell"):
        return {"command": [patterns.command(pattern, narrows=narrows)]}
    if is_among("read", "write", "edit", "list", "grep"):
        return {"path": [*patterns.paths(pattern, anchor, narrows=narrows)]}
    if is_among("fetch"):
        return {"url": [pattern if "://" in pattern else patterns.domain(pattern)]}
    if is_among("agent", "skill"):
        return {"name": [patterns.name(name.strip(), narrows=narrows) for name in pattern.split(",")]}
    if parameter := _PARAMETER.fullmatch(pattern):
        return {parameter[1]: [parameter[2]]}
    raise ValueError(f"write {tool}(argument:glob) to pick calls of this tool")
