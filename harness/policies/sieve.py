"""Picking out the few rules that may match a call or a file, so that a step costs little more with hundreds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path

from durable import AnyTool, Call
from harness.policies import conditions, file_commands
from harness.policies.clues import CommandClues, PathClues
from harness.policies.files import FileJudge
from harness.policies.rules import Rule
from harness.policies.written_rules import InTheShell
from harness.workdir import Disk, Verdict, globs, workspace_at

_FILE_TOOLS = ("read", "write", "edit")


class Sieve:
    """Holds rules in order, and gives those that may match a call. It leaves out only those that surely do not."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = tuple(rules)
        self._by_tools: dict[tuple[str, ...], RuleIndex] = {}
        self._misfits: dict[str, tuple[AnyTool, str | None]] = {}

    @cached_property
    def of_denials(self) -> "Sieve":
        return Sieve(rule for rule in self.rules if rule.effect == "deny")

    def misfit(self, tool: AnyTool) -> str | None:
        """What is wrong with the first rule that names an argument which this tool lacks."""
        known, misfit = self._misfits.get(tool.name, (None, None))
        if known is not tool:
            misfit = next(filter(None, (rule.misfit(tool) for rule in self.rules)), None)
            self._misfits[tool.name] = (tool, misfit)
        return misfit

    def for_call(self, call: Call, workdir: Path) -> list[Rule]:
        rules = self._about(call.name)
        try:
            return rules.for_call(call, workdir)
        except (OSError, ValueError):  # Each rule then says for itself that it cannot judge the call.
            return rules.all

    def for_files(self, call: Call | None) -> "RuleIndex":
        """The rules that a `FileJudge` needs for this call: those about the file tools, and about its own tool."""
        return self._about(*_FILE_TOOLS, call.name) if call and "path" in call.values else self._about(*_FILE_TOOLS)

    def _about(self, *tools: str) -> "RuleIndex":
        if tools not in self._by_tools:
            self._by_tools[tools] = RuleIndex([rule for rule in self.rules if any(map(rule.names, tools))])
        return self._by_tools[tools]


class RuleIndex:
    """The rules about some tools, indexed by the text in their patterns. A rule's number is its position in `all`."""

    def __init__(self, rules: list[Rule]) -> None:
        self.all = rules
        self.paths = PathClues()
        self._commands = CommandClues()
        self._read_by_commands = PathClues()
        self._written_by_commands = PathClues()
        self._others = {number for number, rule in enumerate(rules) if not self._add(number, rule)}
        self._not_on_paths = set(range(len(rules))) - self.paths.numbers

    def for_call(self, call: Call, workdir: Path) -> list[Rule]:
        path, command = _text_in(call, "path"), _text_in(call, "command")
        numbers = set(self._others)
        numbers |= self.paths.numbers if path is None else _near(self.paths, [path], workdir)
        numbers |= self._commands.numbers if command is None else self._commands.for_command(command)
        for clues, written in ((self._read_by_commands, False), (self._written_by_commands, True)):
            if clues.numbers:
                files = file_commands.files_in(command or "", written=written)
                is_unclear = command is None or any(mark in file for file in files for mark in "*?[")
                numbers |= clues.numbers if is_unclear else _near(clues, files, workdir)
        return self._numbered(numbers)

    def for_file(self, file: str, through_links: set[int]) -> list[Rule]:
        return self._numbered(self._not_on_paths | through_links | self.paths.for_path(file))

    def _numbered(self, numbers: set[int]) -> list[Rule]:
        return [self.all[number] for number in sorted(numbers)]

    def _add(self, number: int, rule: Rule) -> bool:
        """Index the rule if it can be, and say whether it was. A rule that is not indexed is tried on every call.

        An `allow` on paths is never indexed, because it also bars reading the files that it does not match.
        """
        clues: PathClues | CommandClues
        if isinstance(rule, InTheShell):
            clues = self._written_by_commands if rule.is_on_writing else self._read_by_commands
            patterns = list(rule.paths)
        elif rule.arguments.keys() == {"command"}:
            clues, patterns = self._commands, conditions.listed(rule.arguments["command"])
        elif rule.arguments.keys() == {"path"} and rule.effect != "allow":
            clues, patterns = self.paths, conditions.listed(rule.arguments["path"])
        else:
            return False
        if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
            return False
        for pattern in patterns:
            try:
                clues.add_pattern(number, pattern)
            except ValueError:
                clues.add(number, ())
        return True


class SiftingJudge:
    """A `FileJudge` that puts each file only to the rules that may be about it. `judge_by` makes one for some rules."""

    def __init__(
        self, groups: Sequence[RuleIndex], workdir: Path, judge_by: Callable[[Sequence[Rule]], FileJudge]
    ) -> None:
        self._groups = groups
        self._workdir = workdir
        self._judge_by = judge_by
        self._judges: dict[tuple[int, ...], FileJudge] = {}

    @property
    def limits_reading(self) -> bool:
        return self._judge_by([rule for group in self._groups for rule in group.all]).limits_reading

    def on_reading(self, file: str) -> list[Verdict]:
        return self._judge_of(file).on_reading(file)

    def on_call(self, file: str) -> list[Verdict]:
        return self._judge_of(file).on_call(file)

    def allows_secret(self, file: str) -> bool:
        return self._judge_of(file).allows_secret(file)

    @cached_property
    def _through_links(self) -> list[set[int]]:
        return [_through_links(group.paths, self._workdir) for group in self._groups]

    def _judge_of(self, file: str) -> FileJudge:
        rules: list[Rule] = []
        for group, through_links in zip(self._groups, self._through_links, strict=True):
            rules += group.for_file(file, through_links)
        key = tuple(map(id, rules))
        if key not in self._judges:
            self._judges[key] = self._judge_by(rules)
        return self._judges[key]


def file_judge(sieves: Sequence[Sieve], default: Rule, workdir: Path, call: Call | None) -> FileJudge | SiftingJudge:
    """A judge of files by the rules of these sieves, and by `default` where none of them matches."""
    groups = [sieve.for_files(call) for sieve in sieves]
    judge_by = partial(FileJudge, default=default, workdir=workdir, call=call)
    if any(group.paths.numbers for group in groups):
        return SiftingJudge(groups, workdir, judge_by)
    return judge_by([rule for group in groups for rule in group.all])


def _text_in(call: Call, name: str) -> str | None:
    """The argument's value if it is plain text, and otherwise None, since the index is of no use then."""
    value = call.values.get(name)
    is_declared = name in call.tool.parameters.get("properties", {})
    is_as_usual = name == "path" or name not in call.tool.paths
    return value if isinstance(value, str) and is_declared and is_as_usual else None


def _near(clues: PathClues, paths: Collection[str], workdir: Path) -> set[int]:
    """The rules that may cover one of these paths, as it is written or where it leads."""
    if not clues.numbers or not paths:
        return set()
    numbers = _through_links(clues, workdir)
    if numbers != clues.numbers:
        for path in map(Path, paths):
            for place in globs.real_places(path, workdir) | globs.written_places(path, workdir):
                numbers |= clues.for_path(place)
    return numbers


def _through_links(clues: PathClues, workdir: Path) -> set[int]:
    """The rules whose globs may name a link. In a remote workspace that is too costly to check, so it is all."""
    if not clues.numbers or not isinstance(workspace_at(workdir), Disk):
        return set(clues.numbers)
    return clues.through_links(workdir)
