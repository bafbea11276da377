"""Where the workspace tools may read and write."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from durable import Call, RunContext, SQLiteStore, ToolContext, ToolError
from harness.agent import Agent
from harness.snapshot import Artifacts
from resolvers import Catalog, mentions

Screen: TypeAlias = Callable[[RunContext, Call, Path], bool]
_GUARDED = (".git", ".agents", ".claude", "AGENTS.md", "CLAUDE.md")
GUARDED_NAMES = frozenset(map(str.casefold, _GUARDED))
_NONE = Artifacts(Catalog(()), Catalog(()), (), (), ())


class Places:
    """One run's workdir, and the places that need care. Every path is real; what forbids ignores letter case."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._artifacts = run.agent.snapshot if isinstance(run.agent, Agent) else _NONE
        self._obeyed: set[Path] = set()
        self._screens: set[Screen] = set()
        self.workdir = _real(run.workdir)
        database = run.agent.store.path if isinstance(run.agent.store, SQLiteStore) else None
        self.store = [Path(f"{_real(database)}{end}") for end in ("", "-wal", "-shm", "-journal")] if database else []
        self._store = {str(path).casefold() for path in self.store}

    @classmethod
    def of(cls, run: RunContext) -> "Places":
        places: Places = run.locals.get(cls) or run.locals.setdefault(cls, cls(run))
        return places

    def protect(self, path: str | Path) -> None:
        """For the rest of this run, ask a person before this file is changed. Middleware calls it for its own files."""
        self._obeyed.add(_real(path))

    def hide(self, screen: Screen) -> None:
        """For the rest of this run, leave out of each search the files for which `screen(run, call, file)` is true."""
        self._screens.add(screen)

    def is_hidden(self, search: Call, file: Path) -> bool:
        return any(screen(self._run, search, file) for screen in tuple(self._screens))

    @cached_property
    def skills(self) -> set[Path]:
        """The local skills' folders."""
        return {_real(skill.dir) for skill in self._artifacts.skills.values() if os.path.isabs(skill.dir or "")}

    def sources(self) -> Iterator[Path]:
        """What git or the next build will obey, whether or not it exists yet."""
        artifacts = self._artifacts
        yield from (_real(self.workdir / name) for name in _GUARDED)
        yield from self._obeyed
        yield from (root for root in artifacts.roots if not self.workdir.is_relative_to(root))
        for item in (*artifacts.skills.values(), *artifacts.agents.values(), *artifacts.instructions):
            if os.path.isabs(item.source):
                yield _real(item.source)
        # An import that is missing or empty today is not among the instructions.
        for rules in artifacts.instructions:
            for mention in mentions(rules.content):
                for path in mention.targets(rules.source):
                    if os.path.isabs(path) and not os.path.isdir(path):
                        yield _real(path)

    def is_store(self, path: str | Path) -> bool:
        return str(path).casefold() in self._store

    def readable(self, path: str) -> Path:
        """Where the path leads, if that is in the workdir or in a skill's folder."""
        if "\0" in path or path.partition("/")[0] == "~":
            raise ToolError(f"{path!r} is not a path here. Give one relative to the workdir.")
        real = _real(self.workdir / path)
        if real != _real(real):  # At a loop, realpath gives up and leaves the links after it unresolved.
            raise ToolError(f"{path} leads through a loop of links.")
        if self.is_store(real):
            raise ToolError(f"{path} belongs to the session store, which is off limits.")
        if not real.is_relative_to(self.workdir) and self.skills.isdisjoint((real, *real.parents)):
            raise ToolError(f"{path} leads outside the workdir, {self.workdir}. File tools stay inside it.")
        return real

    def writable(self, ctx: ToolContext, path: str) -> Path:
        """Where the path leads, once a person has agreed if a write there changes what git or an agent will do."""
        real = self.readable(path)
        if _within(real, self.skills):
            raise ToolError(f"{path} is in a skill's folder, which is read-only.")
        written = Path(os.path.relpath(ctx.workdir / path, ctx.workdir))
        names = {name.casefold() for name in (*written.parts, *real.relative_to(self.workdir).parts)}
        # A source that holds the whole workdir would otherwise make every write ask.
        in_source = real.suffix.casefold() == ".md" and _within(real, self._artifacts.roots)
        if in_source or names & GUARDED_NAMES or _within(real, self.sources()):
            ctx.ask(f"{real.relative_to(self.workdir)} controls what git or later agents do")
        return real


def _real(path: str | Path | None) -> Path:
    return Path(os.path.realpath(path or ""))


def _within(path: Path, places: Iterable[Path]) -> bool:
    above = {str(folder).casefold() for folder in (path, *path.parents)}
    return any(str(place).casefold() in above for place in places)
