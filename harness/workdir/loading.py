"""The files that reach the model without a call, when there is nobody to ask: sources, their imports, and notes."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from harness.manifest import Artifacts
from harness.workdir.disk import Disk
from harness.workdir.far import workspace_at
from harness.workdir.remote_sources import RemoteSources
from harness.workdir.screen import SECRETS, PathPolicy, Screen, Verdict, specific
from resolvers import far_path, project_root

_RULED_OUT = "a permission rule keeps it from being read: narrow that rule, or add the file to those allowed"
_HARD_LINK = "it is a hard link to a file that may not be read unasked: put what the model needs in another file"


def may_load(objections: Sequence[Verdict], *, is_indirect: bool) -> bool:
    """A file that the host names itself is kept back only for its secrets, or by a `deny` that singles it out."""
    if is_indirect:
        return not objections
    return not any(verdict.effect == "deny" or verdict.rule == SECRETS for verdict in specific(objections))


class SourceScreen:
    """What a build gives to `resolvers.screening`. The resolvers themselves keep out what is named like a secret.

    `remote` has the files that are given by a `workspace://` address.
    """

    def __init__(self, workdir: Path, policies: Sequence[PathPolicy], remote: RemoteSources | None = None) -> None:
        self._policies = policies
        self._remote = remote
        self._disk = Disk(workdir)
        judges = [policy.judge_files(self._disk.workdir, None, None) for policy in policies]
        self.has_rules = any(judge is not None for judge in judges)
        self._screen = Screen(self._disk, judges)
        self._project = os.path.join(project_root(workdir), "") if self.has_rules else ""

    def by_rules(self, path: str, is_indirect: bool) -> str | None:
        if not self.has_rules:
            return None
        screen = self._screen
        if there := far_path(path):
            screen, path = self._far_screen, there
        elif not path.startswith(self._project):
            if not is_indirect:
                return None  # It is the host's own source, and no part of the workdir.
            is_indirect = False  # Only the host's and the user's own files can lead here.
        return None if may_load(screen.of_rules(path), is_indirect=is_indirect) else _RULED_OUT

    def by_rules_and_hard_links(self, path: str, is_indirect: bool) -> str | None:
        if reason := self.by_rules(path, is_indirect):
            return reason
        there = far_path(path)
        shared = self._far.survey.workspace.shared_identity(there) if there else self._disk.shared_identity(path)
        if shared is None:
            return None
        objections = (self._far_screen if there else self._screen).of_other_names(there or path, shared)
        return None if may_load(objections, is_indirect=is_indirect) else _HARD_LINK

    def ruled_out(self, artifacts: Artifacts) -> Iterator[str]:
        """The files among these that this screen would have kept out."""
        if not self.has_rules:
            return
        for named in (*artifacts.skills.values(), *artifacts.agents.values()):
            if _is_a_file(named.source) and self.by_rules(named.source, False):
                yield named.source
        for rules in artifacts.instructions:
            if _is_a_file(rules.source) and self.by_rules(rules.source, rules.imported_by is not None):
                yield rules.source

    @property
    def _far(self) -> RemoteSources:
        assert self._remote is not None
        return self._remote

    @cached_property
    def _far_screen(self) -> Screen:
        workspace = self._far.workspace
        workspace.rehearse(lambda workdir: self._screen_at(workdir).of_rules(str(workdir)))
        return self._screen_at(workspace.workdir)

    def _screen_at(self, workdir: Path) -> Screen:
        return Screen(workspace_at(workdir), [policy.judge_files(workdir, None, None) for policy in self._policies])


def _is_a_file(source: str) -> bool:
    return os.path.isabs(far_path(source) or source)
