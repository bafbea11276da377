"""Filling in the placeholders of a skill's body. Each is filled once, so a value is never read for more of them."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest

from durable import Agent, ToolError
from harness.workdir import Places
from resolvers import Skill, bundle, commands_in, far_path, repository

_ARGUMENT = re.compile(r"\$(?:\{?ARGUMENTS|\d|\{input:)")
_NUMBERED_IN_CODE = re.compile(r"\$[1-9]")
_CODE = re.compile(r"(?s)```.*?```")
_PLACEHOLDER = r"""(?x)
    (?P<escape>(?<!\\)\\)? \$ (?:
        ARGUMENTS\[(?P<index>\d{1,3})\]
      | \{input:(?P<input>[\w\ -]+)(?::[^{}\n]*)?\}
      | \{(?P<braced>\w+)\}
      | (?P<bare>%s[A-Za-z_]\w*|\d{1,3}(?![.,]\d))(?!\w)  # $1.50 is a price.
    )"""


def takes_arguments(skill: Skill) -> bool:
    """A `$1` that only its code blocks have is no sign of it: that is SQL's, or a script's."""
    if skill.argument_hint or skill.arguments or skill.fork:
        return True
    if "$" not in skill.body or not _ARGUMENT.search(skill.body):
        return False
    body = _CODE.sub(lambda code: code[0] if code[0][3] == "!" else _NUMBERED_IN_CODE.sub("", code[0]), skill.body)
    return _ARGUMENT.search(body) is not None


class Placeholders:
    """The values for one loading of a skill, by one agent. Outside a run there are no `places`, and files are local."""

    def __init__(self, skill: Skill, arguments: str, agent: Agent, places: Places | None = None) -> None:
        self.skill = places.with_its_files(skill) if places else skill
        self.arguments = arguments.strip()
        self.words = _words(self.arguments)
        self.is_remote = places is not None and places.is_remote
        self._agent = agent
        self._places = places
        self._has_numbered = takes_arguments(skill)
        self._by_name = dict(word.split("=", 1) for word in self.words if "=" in word)
        declared = sorted(skill.arguments, key=len, reverse=True)
        self._pattern = re.compile(
            _PLACEHOLDER % "".join(f"{re.escape(name)}|" for name in declared if not name.isdigit())
        )

    def body(self, outputs: Sequence[str]) -> str:
        """The skill's body, with these in place of its commands."""
        between = [self.fill(text, lambda value, _: value) for text in self._between_commands]
        return "".join(text + output for text, output in zip_longest(between, outputs, fillvalue=""))

    def fill(self, text: str, write: Callable[[str, re.Match[str]], str]) -> str:
        """`write` gives what to put for each value. A placeholder that has no value stays as it is."""

        def replacement(match: re.Match[str]) -> str:
            if match["escape"] and self._stands_for_an_argument(match):
                return match[0].removeprefix("\\")
            value = self._value(match)
            return match[0] if value is None else (match["escape"] or "") + write(value, match)

        return self._pattern.sub(replacement, text) if "$" in text else text

    def uses_the_arguments(self) -> bool:
        matches = (match for match in self._pattern.finditer(self.skill.body) if not match["escape"])
        return any(self._argument(match) for match in matches)

    def could_give(self, text: str) -> bool:
        """Whether the text may hold this very body, whatever the arguments and the commands' output were."""
        fixed = (piece for part in self._between_commands for piece in self._pattern.sub("\0", part).split("\0"))
        return all(piece in text for piece in fixed)

    @cached_property
    def folder(self) -> str | None:
        """Where commands find the skill's files. If those are on another machine they are copied, so this may block."""
        skill = self.skill
        if there := far_path(skill.source):
            return far_path(skill.dir) or os.path.dirname(there)
        if skill.dir or skill.files:
            return str(self._places.skill_folder(skill) if self._places else bundle.local_dir(skill))
        return os.path.dirname(skill.source) if os.path.isabs(skill.source) and not self.is_remote else None

    @cached_property
    def _plugin_folder(self) -> str | None:
        if not self.skill.plugin_root:
            return None
        return str(self._places.plugin_folder(self.skill)) if self._places else self.skill.plugin_root

    @cached_property
    def _inputs(self) -> dict[str, str]:
        """The values for Copilot's `${input:name}`. Arguments that name none of them go to the only one, if so."""
        names = {match["input"] for match in self._pattern.finditer(self.skill.body)} - {None}
        if len(names) == 1 and self.arguments and names.isdisjoint(self._by_name):
            return dict.fromkeys(names, self.arguments)
        return self._by_name

    @cached_property
    def _between_commands(self) -> list[str]:
        body = self.skill.body
        commands = commands_in(body)
        starts = [0, *(command.end for command in commands)]
        ends = [*(command.start for command in commands), len(body)]
        return [body[start:end] for start, end in zip(starts, ends, strict=True)]

    def _stands_for_an_argument(self, match: re.Match[str]) -> bool:
        name = match["bare"] or ""
        return (
            bool(match["index"])
            or (name.isdigit() and self._has_numbered)
            or name in ("ARGUMENTS", *self.skill.arguments)
        )

    def _value(self, match: re.Match[str]) -> str | None:
        match match["braced"] or match["bare"]:
            case "CLAUDE_SKILL_DIR":
                with suppress(OSError, ToolError):  # The list of its files says that they are out of reach.
                    return self.folder
                return None
            case "CLAUDE_PLUGIN_ROOT":
                with suppress(OSError, ToolError):
                    return self._plugin_folder
                return None
            case "CLAUDE_PROJECT_DIR":
                return self._project()
            case "workspaceFolder" if self.skill.source.endswith(".prompt.md"):  # Elsewhere it is in an example.
                return self._project()
            case "CLAUDE_SESSION_ID":
                return self._agent.session_id
        return self._argument(match)

    def _argument(self, match: re.Match[str]) -> str | None:
        if match["index"]:
            return self._word(int(match["index"]))
        if match["input"]:
            return self._inputs.get(match["input"])
        name = match["braced"] or match["bare"]
        if name == "ARGUMENTS":
            return self.arguments
        if name.isdigit():
            if match["braced"] or not self._has_numbered:
                return None  # That is the shell's, in an example.
            return self._word(self.skill.arguments.index(name) if name in self.skill.arguments else int(name))
        if name in self.skill.arguments:
            return self._by_name.get(name) or self._word(self.skill.arguments.index(name)) or ""
        return self._by_name.get(name) if name.isupper() else None  # Codex's prompts take FILE=x for $FILE.

    def _word(self, position: int) -> str | None:
        return self.words[position] if position < len(self.words) else None

    def _project(self) -> str:
        return str(self._places.workspace.repository if self._places else repository(self._agent.workdir))


def _words(arguments: str) -> list[str]:
    """Quotes hold words together. A backslash is kept, as in a Windows path, and so is a lone apostrophe."""
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:
        return arguments.split()
