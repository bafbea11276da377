"""Rules that pick out calls. In doubt, an `allow` does not match, and an `ask` or a `deny` does."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from durable import AnyTool, Call, UsageError
from harness.policies import commands
from harness.workdir import globs

Effect: TypeAlias = Literal["allow", "ask", "deny"]


@dataclass(frozen=True)
class Rule:
    """Made by `allow`, `ask` and `deny`. It matches when the tool's name and every condition do."""

    effect: Effect
    tools: tuple[str, ...]
    arguments: Mapping[str, object]
    when: Callable[[Call], object] | None = None
    reason: str = ""

    def names(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def check(self, target: AnyTool) -> None:
        """A misspelt argument would make a deny rule match nothing."""
        known = target.parameters.get("properties", {})
        if target.name in self.tools and (unknown := sorted(self.arguments.keys() - known)):
            raise UsageError(f"{self.effect}({target.name!r}) names {unknown}, but its arguments are {[*known]}")

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        """Whether the rule is about this call, judged with the arguments in `instead` in place of its own."""
        if not self.names(call.name):
            return False
        values = call.values | instead
        for name in self.arguments:
            if name not in values or not self.holds(name, values[name], workdir, is_path=name in call.tool.paths):
                return False
        return self.when is None or _truth(self.when(call))

    def holds(self, name: str, value: object, workdir: Path, *, is_path: bool) -> bool:
        """Whether one argument meets its condition: every reading of it for `allow`, else any."""
        wide, outcomes = self.effect != "allow", []
        for item in _each(value):
            if isinstance(item, os.PathLike) or (isinstance(item, str) and (is_path or name == "path")):
                readings: Iterable[object] = _paths(Path(item), workdir, wide)
            elif name == "command" and isinstance(item, str):
                readings = commands.possible_parts(item) if wide else commands.plain_parts(item) or (_OPAQUE,)
            else:
                readings = [item]
            outcomes += [
                reading is not _OPAQUE
                and any(_fits(condition, name, reading, workdir, wide) for condition in _each(self.arguments[name]))
                for reading in readings
            ]
        return any(outcomes) if wide else bool(outcomes) and all(outcomes)


class _Maker(Protocol):
    def __call__(
        self, *tools: str, when: Callable[[Call], object] | None = None, reason: str = "", **arguments: object
    ) -> Rule: ...


def _maker(effect: Effect) -> _Maker:
    def make(*tools: str, when: Callable[[Call], object] | None = None, reason: str = "", **arguments: object) -> Rule:
        """A rule for tools by name or glob. A keyword is an argument's glob, value or predicate, or a list."""
        if not tools or not all(isinstance(name, str) and name and not {*"( ,"} & {*name} for name in tools):
            raise UsageError(f'{effect}() takes tool names or globs, as in {effect}("shell", command="git *"): {tools}')
        if "skill_call" in tools:
            raise UsageError(f"{effect}() judges a skill's function under its own name: give that, not skill_call")
        if when is not None and not callable(when):
            raise UsageError(f"{effect}(when=) takes a function of the call, not {when!r}")
        return Rule(effect, tools, arguments, when, reason)

    make.__name__ = make.__qualname__ = effect
    return make


allow, ask, deny = _maker("allow"), _maker("ask"), _maker("deny")
_OPAQUE = object()


def _each(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _paths(path: Path, workdir: Path, wide: bool) -> Iterator[Path]:
    for spelling in {path, Path(os.path.expanduser(path))}:  # Whether the tool expands ~ is not known here.
        yield Path(os.path.realpath(workdir / spelling))
        if wide:
            yield Path(os.path.normpath(workdir / spelling))


def _fits(condition: object, name: str, value: object, workdir: Path, wide: bool) -> bool:
    if isinstance(value, Path):
        if isinstance(condition, str | os.PathLike):
            return (globs.may_cover if wide else globs.surely_covers)(os.fspath(condition) or ".", value, workdir)
        value = (value.relative_to(workdir) if value.is_relative_to(workdir) else value).as_posix()
    if callable(condition):
        return _truth(condition(value))
    if not isinstance(condition, str):
        return condition == value
    text = str(value.value if isinstance(value, Enum) else value)
    return fnmatchcase(text, condition) or (name == "command" and fnmatchcase(text, condition.removesuffix(" *")))


def _truth(answer: object) -> bool:
    if inspect.iscoroutine(answer):  # It would count as true.
        answer.close()
        raise TypeError("a rule's predicate cannot be async")
    return bool(answer)
