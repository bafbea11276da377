"""A project that is in a remote workspace. The usual sources read it, and what they find is a stranger's."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from resolvers.artifacts import Access, Artifact, Skill
from resolvers.diagnostics import Diagnostic, SourceError
from resolvers.instructions import Instructions
from resolvers.plugins import Plugin
from resolvers.products import KEPT
from resolvers.settings import Setting
from resolvers.sources import machine
from resolvers.sources.layers import Known, expanded
from resolvers.sources.machine import Machine, far_address
from resolvers.sources.project import Project, relative

T = TypeVar("T")
_NEVER_TRUSTED = "nothing in a remote workspace can be trusted, so put it in a source on the host"
_NO_MACHINE = "the project is in a remote workspace that only a session has: look at an agent's snapshot instead"
_OF_GIT = (".git", ".git/info/exclude", ".gitmodules", ".gitignore")


class FarProject:
    """Stands for the host's folder `workdir`. `connect` is called once, and only if a source is the project's.

    It returns None if there is no telling which machine is meant. `roots` are the places there that were read.
    """

    def __init__(self, workdir: Path, connect: Callable[[], Machine | None]) -> None:
        self.workdir = workdir
        self.roots: set[Path] = set()
        self._connect = connect

    @contextmanager
    def in_effect(self) -> Iterator[None]:
        """In this block, the project's standard places and relative paths from `workdir` are read there."""
        token = _project.set(self)
        try:
            yield
        finally:
            _project.reset(token)

    def layers_of(self, source: Any) -> list[Known]:
        """What a built-in source finds there."""
        far = self._machine
        if far is None:
            return [Known((Diagnostic("no-workspace", repr(source), 1, _NO_MACHINE, "warning"),))]
        untrusted = replace(source, trusted=False)
        layers = _read_in_full(far, lambda: _read(untrusted, far.workdir))
        self.roots.update(layer.root for layer in layers if layer.root)
        return [Known(tuple(_as_far(item, far) for item in layer.items)) for layer in layers if layer.items]

    def way_to_root(self) -> str:
        far = self._machine
        return _read_in_full(far, lambda: way_to_root(far.workdir)) if far else "."

    @cached_property
    def _machine(self) -> Machine | None:
        far = self._connect()
        if far is not None:
            names = [*_OF_GIT, *(kept.path for kept in KEPT if not kept.path.startswith(("~/", "/")))]
            far.expect(folder / name for folder in (far.workdir, *far.workdir.parents) for name in names)
            far.catch_up()
        return far


# Not an argument of `resolve`, so that it also binds a file resolver inside a resolver of the host's own.
_project: ContextVar[FarProject | None] = ContextVar("project", default=None)


def far_project(workdir: Path) -> FarProject | None:
    """The project that this folder of the host's only stands for."""
    project = _project.get()
    if project is None or machine.current() or os.path.realpath(workdir) != os.path.realpath(project.workdir):
        return None
    return project


def way_to_root(workdir: Path, project: Project | None = None) -> str:
    """The project's root as a path from the workdir, wherever the two are."""
    if far := far_project(workdir):
        return far.way_to_root()
    project = project or Project(workdir)
    return relative(project.root, project.workdir)


def _read_in_full(far: Machine, read: Callable[[], T]) -> T:
    """Read again and again, until a reading has needed no path that the machine had yet to fetch."""
    with machine.looking_at(far):
        while True:
            try:
                result = read()
            except SourceError:
                if not far.catch_up():
                    raise
            else:
                if not far.catch_up():
                    return result


def _read(source: Any, workdir: Path) -> list[Known]:
    return [
        Known(tuple(layer.resolve(workdir)), layer.local_root(workdir) if hasattr(layer, "local_root") else None)
        for layer in expanded([source], workdir)
    ]


def _as_far(item: Artifact | Diagnostic, far: Machine) -> Artifact | Diagnostic:
    """With addresses in place of the paths that something might open on the host."""
    if isinstance(item, Diagnostic):
        if item.code in ("untrusted", "untrusted-code"):
            problem, _, _ = item.fix.rpartition(": ")
            item = replace(item, fix=f"{problem}: {_NEVER_TRUSTED}")
        return replace(item, source=far_address(item.source))
    changes: dict[str, Any] = {"source": far_address(item.source)}
    match item:
        case Skill(dir=str(folder)):
            changes |= {"dir": far_address(folder), "access": Access(far_tree=far.live_tree)}
        case Plugin(dir=str(folder)):
            changes["dir"] = far_address(folder)
        case Instructions(imported_by=str(importer)):
            changes["imported_by"] = far_address(importer)
        case Setting(root=str(root)):
            changes["anchor"] = relative(root, far.workdir) if far.workdir.is_relative_to(root) else root
    return item.model_copy(update=changes)
