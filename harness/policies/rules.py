"""Rules that pick out calls. In doubt, an `allow` does not match, and an `ask` or a `deny` does."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeAlias

from durable import AnyTool, Call, UsageError
from harness.policies import conditions
from harness.policies.commands import plain_parts
from harness.policies.diagnosis import Origin
from harness.tool_names import forbids, is_group

Effect: TypeAlias = Literal["allow", "ask", "deny"]
When: TypeAlias = Callable[[Call], object] | None
# Other products use these for tools like ours, but in a host's own code they more likely mean the host's own tool.
_EVERYDAY_WORDS = ("codebase", "create", "execute", "patch", "search", "task", "terminal", "todos", "view", "web")


@dataclass(frozen=True)
class Rule:
    """Made by `allow`, `ask` and `deny`. It matches when the tool's name and every condition do."""

    effect: Effect
    tools: tuple[str, ...]
    arguments: Mapping[str, object]
    when: When = None
    reason: str = ""
    origin: Origin = field(default_factory=Origin.of_caller, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.effect}({', '.join(map(repr, self.tools))})"

    def names(self, tool: str) -> bool:
        """Whether the rule is about the tool of this name."""
        return any(self.stands_for(written, tool) for written in self.tools)

    def stands_for(self, written: str, tool: str) -> bool:
        """Whether one of the rule's names means this tool."""
        if self.effect == "allow":
            return fnmatchcase(tool, written)
        if written in _EVERYDAY_WORDS:
            return written == tool.lower()
        return fnmatchcase(tool, written) or forbids(written, tool)

    def lacking(self, tool: AnyTool) -> list[str]:
        """The arguments that the rule names and the tool does not have."""
        return sorted(self.arguments.keys() - tool.parameters.get("properties", {}))

    def misfit(self, tool: AnyTool) -> str | None:
        """What is wrong, if the rule singles this tool out and names an argument that it lacks."""
        lacking = self.lacking(tool)
        if not lacking:
            return None
        if not any(self.stands_for(name, tool.name) and not is_group(name) for name in self.tools):
            return None
        known = list(tool.parameters.get("properties", {}))
        return f"{self.effect}({tool.name!r}) names {lacking}, but its arguments are {known}"

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        """Whether the rule is about this call, judged with the arguments in `instead` in place of its own."""
        if not self.names(call.name) or not self.all_hold(self.arguments, call, workdir, **instead):
            return False
        return self.when is None or conditions.is_true(self.when(call))

    def all_hold(self, names: Iterable[str], call: Call, workdir: Path, /, **instead: object) -> bool:
        """Whether the call has these arguments, and each meets its condition."""
        values = _values_of(call) | instead
        for name in names:
            if name not in values or not self._holds(name, values[name], workdir, is_path=name in call.tool.paths):
                return False
        return True

    def question(self, tool: str) -> str:
        """What a person is asked."""
        return self.reason or f"{tool} needs approval"

    def _holds(self, name: str, value: object, workdir: Path, *, is_path: bool) -> bool:
        """Whether one argument meets its condition: every reading of it for `allow`, else any."""
        meets = conditions.surely_meets if self.effect == "allow" else conditions.may_meet
        return meets(conditions.listed(self.arguments[name]), name, value, workdir, is_path=is_path)


def allow(*tools: str, when: When = None, reason: str = "", **arguments: object) -> Rule:
    """Let calls of these tools run unasked. A keyword is an argument's glob, value or predicate, or a list of them."""
    return _rule("allow", tools, arguments, when, reason)


def ask(*tools: str, when: When = None, reason: str = "", **arguments: object) -> Rule:
    """Have a person approve calls of these tools. The keywords are those of `allow`."""
    return _rule("ask", tools, arguments, when, reason)


def deny(*tools: str, when: When = None, reason: str = "", **arguments: object) -> Rule:
    """Refuse calls of these tools. The keywords are those of `allow`."""
    return _rule("deny", tools, arguments, when, reason)


def allow_each_command(allows: Sequence[Rule], call: Call, workdir: Path) -> bool:
    """A chain is also allowed when each of its commands is, by different rules."""
    command = call.values.get("command")
    if not isinstance(command, str):
        return False
    parts = plain_parts(command)
    for part in parts:
        if not any(rule.matches(call, workdir, command=part) for rule in allows):
            return False
    return bool(parts)


def _rule(effect: Effect, tools: tuple[str, ...], arguments: Mapping[str, object], when: When, reason: str) -> Rule:
    if not tools or not all(map(_is_a_name, tools)):
        example = f'{effect}("shell", command="git status *")'
        raise UsageError(f"{effect}() takes tool names or globs, as in {example}: {tools}")
    if "skill_call" in tools:
        raise UsageError(f"{effect}() judges a skill's function under its own name: give that, not skill_call")
    if when is not None and not callable(when):
        raise UsageError(f"{effect}(when=) takes a function of the call, not {when!r}")
    listed = {name: conditions.listed(condition) for name, condition in arguments.items()}
    for name, alternatives in listed.items():
        for condition in alternatives:
            if isinstance(condition, re.Pattern | range):
                raise UsageError(
                    f"{effect}({name}=) takes a glob, a value, a function or a list, and no value equals "
                    f"{condition!r}: pass a function that tests the value"
                )
    return Rule(effect, tools, listed, when, reason)


def _values_of(call: Call) -> dict[str, object]:
    """As the function gets them. One that it gets under another name, or can read only once, is taken as sent."""
    readable = {name: value for name, value in call.values.items() if not isinstance(value, Iterator)}
    return call.arguments | readable


def _is_a_name(written: object) -> bool:
    return isinstance(written, str) and re.fullmatch(r"[^(, ]+", written) is not None
