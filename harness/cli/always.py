"""What a person has chosen always to allow in a folder. The record is out of the reach of an agent's tools."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter

from durable import Call, Pending
from harness.cli import rules
from harness.policies.permissions import Rule
from harness.tools.shell import has_sandbox
from harness.workdir import is_routine, make_record_folders, users_allowed_folder, write_whole

_SITE = re.compile(r"https?://[A-Za-z0-9.-]+(:\d+)?(?=/|\Z)")


@dataclass(frozen=True)
class Allowance:
    """`text` is a whole tool's name, one exact shell command, or a rule as --allow takes it."""

    kind: Literal["tool", "command", "sandboxed command", "rule"]
    text: str

    def __str__(self) -> str:
        if self.kind == "command":
            return f"exactly the command: {self.text}"
        if self.kind == "sandboxed command":
            return f"only in the sandbox, exactly the command: {self.text}"
        if self.kind == "rule":
            return f"the calls that match {self.text}"
        if self.text in ("edit", "write"):
            return f"every {self.text} of a file, except for secrets and the settings of git and of agents"
        return f"every call of {self.text}"

    @classmethod
    def covering(cls, pending: Pending, *, in_sandbox: bool) -> Self | None:
        """What "always" would allow. None if the call asks for a reason that no allow rule would take away."""
        if not is_routine(pending):
            return None
        if pending.name == "shell":
            return cls("sandboxed command" if in_sandbox else "command", str(pending.arguments.get("command")))
        if pending.name == "fetch":
            site = _SITE.match(str(pending.arguments.get("url")))
            return cls("rule", f"fetch:{site[0]}/*") if site else None
        return cls("tool", pending.name)

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        if self.kind == "rule":
            return rules.allowing(self.text).matches(call, workdir, **instead)
        if self.kind == "tool":
            return call.name == self.text
        if self.kind == "sandboxed command" and not has_sandbox(call.tool):
            return False
        return call.name == "shell" and (call.values | instead).get("command") == self.text


@dataclass(frozen=True)
class Remembered(Rule):
    """It reads the record for each call, so that a choice holds at once, in other terminals too."""

    def matches(self, call: Call, workdir: Path, **instead: object) -> bool:
        return any(item.matches(call, workdir, **instead) for item in allowed_in(workdir))


def allowed_in(workdir: Path) -> list[Allowance]:
    """A record that is missing or damaged allows nothing."""
    try:
        record = json.loads(_file_for(workdir).read_bytes())
        allowed = TypeAdapter(list[Allowance]).validate_python(record["allowed"])
        for item in allowed:
            if item.kind == "rule":
                rules.allowing(item.text)
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return allowed


def remember(workdir: Path, allowance: Allowance) -> None:
    _save(workdir, list(dict.fromkeys([*allowed_in(workdir), allowance])))


def forget(workdir: Path, unwanted: Sequence[Allowance]) -> None:
    _save(workdir, [item for item in allowed_in(workdir) if item not in unwanted])


def _save(workdir: Path, allowed: Sequence[Allowance]) -> None:
    record = {"workdir": os.path.realpath(workdir), "allowed": list(map(vars, allowed))}
    make_record_folders()
    write_whole(_file_for(workdir), json.dumps(record, indent=1).encode(), private=True)


def _file_for(workdir: Path) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(workdir))).hexdigest()
    return users_allowed_folder() / f"{name}.json"
