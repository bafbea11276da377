"""One build's way to the project's files, where those are in a remote workspace."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness.manifest import Artifacts
from harness.workdir import guarded
from resolvers import FarProject

if TYPE_CHECKING:
    from harness.workdir.remote.survey import Survey
    from harness.workdir.remote.workspace import RemoteWorkspace


class RemoteSources:
    """Nothing is connected until a source turns out to be the project's. Without `connect`, nothing ever is."""

    def __init__(self, workdir: Path, connect: "Callable[[], RemoteWorkspace] | None") -> None:
        self._connect = connect
        self.project = FarProject(workdir, lambda: self.survey if connect else None)

    @cached_property
    def workspace(self) -> "RemoteWorkspace":
        assert self._connect is not None
        return self._connect()

    @cached_property
    def survey(self) -> "Survey":
        return self.workspace.survey()

    @property
    def was_read(self) -> bool:
        return "survey" in vars(self)

    def with_roots(self, artifacts: Artifacts) -> Artifacts:
        """The artifacts, with the places there that the next build will obey. They are known, so this takes no trip."""
        if not self.was_read:
            return artifacts
        roots = self.project.roots
        obeyed = guarded.obeyed_places(self.survey.workspace, replace(artifacts, roots=()))
        return replace(artifacts, far_roots=tuple(sorted({*roots, *obeyed})))


def reading_from(remote: RemoteSources | None) -> AbstractContextManager[None]:
    """In this block, the project's sources are read there, and not in the host's folder."""
    return remote.project.in_effect() if remote else nullcontext()
