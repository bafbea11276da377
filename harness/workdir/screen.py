"""What stands against reading a file: the host's path rules, and that such a file usually holds secrets."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from durable import Call, RunContext
from harness.workdir.workspace import SPARE_ENDING, Identity, Workspace
from resolvers import holds_secrets


@dataclass(frozen=True)
class Verdict:
    """What one `rule` says of one file. For "ask", `reason` is the question.

    It `is_specific` if it singles the file out, and not if the file is merely missing from an allow-list.
    """

    effect: Literal["allow", "ask", "deny"]
    reason: str
    rule: object
    is_specific: bool = True


class Judge(Protocol):
    """A policy's rules, made ready for many files. Each path is absolute, and is judged without following links."""

    def on_reading(self, file: str) -> Sequence[Verdict]:
        """What is against showing this file's content."""

    def on_call(self, file: str) -> Sequence[Verdict]:
        """What would be against the call, if this were its `path`."""

    def allows_secret(self, file: str) -> bool:
        """Whether a rule names this file, which usually holds secrets, as one that may be read."""


@runtime_checkable
class PathPolicy(Protocol):
    """Middleware with one more hook, through which its rules bind every reader of the workdir."""

    def judge_files(self, workdir: Path, run: RunContext | None, call: Call | None) -> Judge | None:
        """None if it has nothing to say. There is no `run` at a build, and no `call` for the sandbox."""


SECRETS = "secrets"
"""The `rule` of the verdict on a file that usually holds secrets."""


class Screen:
    """One reader's view of the files."""

    def __init__(self, workspace: Workspace, judges: Iterable[Judge | None], store: Sequence[Path] = ()) -> None:
        self._workspace = workspace
        self._judges = [judge for judge in judges if judge is not None]
        self._store = store
        self._prefix = os.path.join(workspace.workdir, "")

    @property
    def has_rules(self) -> bool:
        return any(map(has_a_say, self._judges))

    def objections(self, file: str) -> list[Verdict]:
        """All that is against reading a file by this path."""
        found = self.of_rules(file)
        if file.endswith(SPARE_ENDING):  # It holds what was to be saved in the file of that name.
            found += specific(self.objections(file.removesuffix(SPARE_ENDING)))
        if holds_secrets(file) and not any(judge.allows_secret(file) for judge in self._judges):
            found.append(Verdict("ask", f"{self.show(file)} usually holds secrets", SECRETS))
        return found

    def of_rules(self, path: str) -> list[Verdict]:
        """What the host's rules have against reading a file, or what is in a folder."""
        found: list[Verdict] = []
        for judge in self._judges:
            found += judge.on_reading(path)
        return found

    def of_other_names(self, file: str, shared: Identity) -> list[Verdict]:
        """What is against the other names that a hard-linked file of the workdir has there."""
        if not file.startswith(self._prefix):
            return []
        return [verdict for name, verdict in self._of_hard_links.get(shared, ()) if name != file]

    def on_any_path(self, written: str, real: Path) -> list[Verdict]:
        """The objections to a file, its other names, and the link to it. Only the file need be on an allow-list."""
        found = self.objections(str(real))
        if shared := self._workspace.shared_identity(real):
            found += self.of_other_names(str(real), shared)
        link = os.path.normpath(self._workspace.workdir / written)
        if link != str(real):
            found += specific(self.objections(link))
        return found

    def show(self, path: str) -> str:
        """The path from the workdir, with what cannot be printed spelt out."""
        name = path.removeprefix(self._prefix)
        return name if name.isprintable() else ascii(name)

    @cached_property
    def _of_hard_links(self) -> dict[Identity, list[tuple[str, Verdict]]]:
        """Each name that has an objection, of each file that has several. Nothing short of a walk finds those."""
        found: dict[Identity, list[tuple[str, Verdict]]] = defaultdict(list)
        for file in self._workspace.own_files():
            for verdict in specific(self.objections(file)):
                if shared := self._workspace.shared_identity(file):
                    found[shared].append((file, self._of_a_hard_link(verdict, file)))
        for part in self._store:
            if shared := self._workspace.shared_identity(part):
                found[shared].append((str(part), Verdict("deny", "It belongs to the session store.", rule=part)))
        return found

    def _of_a_hard_link(self, verdict: Verdict, other_name: str) -> Verdict:
        if verdict.effect == "deny":
            return verdict
        return replace(verdict, reason=f"it is a hard link to {self.show(other_name)}, and {verdict.reason}")


def has_a_say(judge: Judge) -> bool:
    """A judge may have an attribute `tells_files_apart`. If that is false, a search need not ask about each file."""
    return getattr(judge, "tells_files_apart", True)


def specific(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.is_specific]


def policies_among(middleware: Iterable[object]) -> list[PathPolicy]:
    return [item for item in middleware if isinstance(item, PathPolicy)]
