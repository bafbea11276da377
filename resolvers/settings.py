"""The artifacts that a settings file, a hooks file or an MCP file holds.

To yield a hook, a server or an `allow` rule is to trust it: a source that is not trusted yields a diagnostic instead.
"""

import re
from typing import Literal

from pydantic import Field, field_validator

from resolvers.artifacts import Artifact

HookEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStart",
    "SubagentStop",
]
GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit")
_RULE = re.compile(r"\s*([^\s(),]+)\s*(?:\((.*)\))?\s*", re.DOTALL)


def split_rule(rule: str) -> tuple[str, str]:
    """The tool and the pattern of `Tool(pattern)`. The pattern is empty if the rule is about every call."""
    match = _RULE.fullmatch(rule.replace("\N{NO-BREAK SPACE}", " "))  # As pasted from a web page.
    if match is None:
        raise ValueError(f"write {rule[:80]!r} as Tool or Tool(pattern), as in Bash(git push *)")
    pattern = (match[2] or "").strip().replace("\\(", "(").replace("\\)", ")")
    return match[1], "" if pattern == "*" else pattern


class Setting(Artifact):
    """A permission rule, a hook or a server. `root` is the folder of the project, user or plugin that it belongs to."""

    root: str | None = None
    line: int = Field(default=1, exclude=True)
    anchor: str | None = Field(default=None, exclude=True)
    """Where `root` is, if that is in a remote workspace: from the workdir if it holds that, and else absolute."""

    @property
    def title(self) -> str:
        """Its name for people and for the store, which leaves out whatever may hold a secret."""
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.digest)


class Permission(Setting):
    """A rule as settings files write it, such as `Read(./.env)` or `Bash(git push *)`."""

    effect: Literal["allow", "ask", "deny"]
    rule: str

    @field_validator("rule")
    @classmethod
    def _check(cls, rule: str) -> str:
        split_rule(rule)
        return rule.strip()

    @property
    def title(self) -> str:
        return (
            f"allow rule for {split_rule(self.rule)[0]}"
            if self.effect == "allow"
            else f"{self.effect} rule {self.rule}"
        )


class Hook(Setting):
    """A command to run at an event. With `args` it is a program, and otherwise a line for the shell.

    `matcher` picks tools or agents by name, and `condition` is a permission rule that the call must match.
    """

    event: HookEvent
    command: str = Field(min_length=1, repr=False)
    args: tuple[str, ...] | None = Field(default=None, repr=False)
    matcher: str = ""
    condition: str = ""
    scope: str = ""
    timeout: float = Field(default=600, gt=0)
    plugin_root: str | None = None
    is_advisory: bool = False
    """It was written to run in the background, so it decides nothing."""
    reads_patches: bool = False
    """It was written for Codex, which tells of a change to a file as a patch."""
    checksum: str | None = None
    """Of the scripts that it names, as a person accepted them. It does not run once they differ."""

    @property
    def is_guard(self) -> bool:
        """Whether it can refuse a call or a prompt, and so does when it fails."""
        return self.event in GUARD_EVENTS and not self.is_advisory

    @property
    def title(self) -> str:
        return f"{self.event} hook for {self.matcher}" if self.matcher else f"{self.event} hook"


class Server(Setting):
    """An MCP server: a `command` to start, or a `url`. Each `${VARIABLE}` is filled in when it is connected."""

    name: str = Field(min_length=1)
    scope: str = ""
    command: tuple[str, ...] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = Field(default="", repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    plugin_root: str | None = None

    @property
    def key(self) -> str:
        """`scope:name`, or the name alone. A later server replaces an earlier one of the same key."""
        return f"{self.scope}:{self.name}" if self.scope else self.name

    @property
    def title(self) -> str:
        return f"MCP server {self.key}"

    @property
    def prefix(self) -> str:
        """What its tools' names start with, and what rules and hooks call it after `mcp__`."""
        name = f"plugin_{self.scope}_{self.name}" if self.scope else self.name
        return re.sub(r"[^A-Za-z0-9_-]", "_", name)
