"""The factory."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias, Unpack, cast, get_args

from durable import Fallback, Handle, Log, SessionInfo, SessionNotFound, Store, UsageError
from durable.handle import check_id
from durable.op import verb
from durable.run import live_runs
from durable.stores import SessionStatus, Stored
from harness import tracing
from harness.agent import Agent
from harness.compiler import compile_snapshot, read_sources, recompile
from harness.options import Options, Overlay
from harness.snapshot import Manifest, Snapshot

Folder: TypeAlias = str | os.PathLike[str] | None
_STATUSES = tuple(status for group in get_args(SessionStatus) for status in get_args(group))


@dataclass(frozen=True, eq=False, repr=False)
class Harness:
    """Compiles sources into agents. It is immutable: share one between threads, loops and tenants."""

    options: Options

    @classmethod
    def new(cls, *, store: str | Store | None = None, workdir: Folder = None, **options: Unpack[Overlay]) -> Self:
        """List sources lowest first: a later one wins a name. Nothing is read or connected yet."""
        return cls(Options.new(store, workdir, options))

    @property
    def store(self) -> Store:
        return self.options.store

    def snapshot(self, workdir: Folder = None, **overlay: Unpack[Overlay]) -> Snapshot:
        """Compile the sources as they are now, with no session, network or API key."""
        return _compile(self.options.overlaid(overlay), self._folder(workdir))

    def agent(self, session_id: str, workdir: Folder = None, **overlay: Unpack[Overlay]) -> Agent:
        """An agent for a new or existing session, on the sources as they are now."""
        options = self.options.overlaid(overlay)
        agent = Agent(self, session_id, options, _compile(options, self._folder(workdir)))
        agent.workdir_named = bool(workdir)
        return agent

    @verb
    async def open(self, session_id: str, *, recorded: bool = False, **overlay: Unpack[Overlay]) -> Agent:
        """An existing session, in its workdir and role. With `recorded`, on the snapshot that it last ran with."""
        stored = await self._read(session_id, 0)
        log, workdir = Log(stored.rows), Path(stored.info.workdir)
        options = self.options.overlaid(cast(Overlay, log.setup.build if log.setup else {})).overlaid(overlay)
        if recorded and log.setup and log.setup.snapshot:
            manifest = await Manifest.load(self.store, log.setup.snapshot)
            artifacts = await manifest.artifacts(self.store)
            snapshot = await asyncio.to_thread(recompile, options, workdir, artifacts, manifest.system_prompt)
        else:
            snapshot = await asyncio.to_thread(_compile, options, workdir)
        agent = Agent(self, session_id, options, snapshot)
        agent.workdir_named = False
        agent.remember(stored, log)
        return agent

    @verb
    async def session(self, session_id: str) -> Handle:
        """An existing session, to read, decide on or reshape. This compiles nothing, and needs no model."""
        await self._read(session_id, None)
        return self.options.handle(session_id)

    @verb
    async def sessions(
        self, *, status: SessionStatus | None = None, prefix: str = "", limit: int | None = None, offset: int = 0
    ) -> list[SessionInfo]:
        """The store's sessions, most recently run first, without those of sub-agents."""
        if status not in (None, *_STATUSES):
            raise UsageError(f"status is one of {', '.join(_STATUSES)}, not {status!r}")
        if offset < 0 or (limit or 0) < 0:
            raise UsageError("limit and offset cannot be negative")
        return await self.store.sessions(status=status, prefix=prefix, limit=limit, offset=offset)

    @verb
    async def close(self) -> None:
        """Set runs in progress aside, to be resumed later, and let go of connections."""
        ours = [run for run in list(live_runs) if isinstance(run.agent, Agent) and run.agent.harness is self]
        await asyncio.gather(*(run.suspend() for run in ours))
        options = self.options
        fallbacks = (model for item in options.middleware if isinstance(item, Fallback) for model in item.models)
        for model in (options.model, *options.models.values(), *options.named_models.values(), *fallbacks):
            if model:
                await model.close()
        await self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close().wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _read(self, session_id: str, after: int | None) -> Stored:
        if not (stored := await self.store.read(check_id(session_id), after)):
            raise SessionNotFound(f"there is no session {session_id!r}: sessions() lists those in this store")
        return stored

    def _folder(self, workdir: Folder) -> Path:
        folder = Path(os.path.abspath(os.path.expanduser(workdir or self.options.workdir or ".")))
        if not folder.is_dir():
            raise UsageError(f"the workdir {folder} is not a folder: create it, or name another")
        return folder


def _compile(options: Options, workdir: Path) -> Snapshot:
    with tracing.span("harness.build"):
        return compile_snapshot(options, workdir, read_sources(options, workdir))
