"""What branching, forking and deleting a session do with its checkpoints."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from durable import (
    Custom,
    Editor,
    Handle,
    Json,
    Log,
    SessionInfo,
    SessionNotFound,
    SQLiteStore,
    Store,
    StoreError,
    clean,
    get_logger,
    in_thread,
)
from harness.jobs import stop_jobs_of
from harness.options import Options, Overlay, SessionRef
from harness.workdir import site
from harness.workdir.checkpoints.entries import KIND, Checkpoint, checkpoint_at, checkpoints_in
from harness.workdir.checkpoints.storage import CheckpointError, Storage, folder_name
from harness.workdir.containment import store_files
from harness.workdir.disk import Disk
from harness.workdir.running import stoppable
from harness.workdir.users_state import checkpoints_folder
from harness.workdir.workspace import MAX_BYTES, Unreachable, Workspace

logger = get_logger(__name__)
_MOST_NAMED = 10


def storage_name(store: Store, meta: Mapping[str, Json], root: Path) -> str:
    """For a session's first checkpoint in a workdir. `delete` derives it too, in case a crash lost the entry."""
    place = store.path if isinstance(store, SQLiteStore) else type(store).__name__
    return folder_name(f"{place} {sorted(meta.items())} {root}")


class SessionFiles:
    """The checkpoints of the sessions that have these options, under what `configure` gives for each."""

    def __init__(
        self, options: Options, configure: Callable[[Options, SessionRef], Awaitable[Overlay]] | None = None
    ) -> None:
        self._options = options
        self._configure = configure

    async def prepare_restore(self, session: Editor, entry_id: int) -> tuple[int, Callable[[], Awaitable[Custom]]]:
        """Add an entry for the present files. Returns its id, and a function that restores and gives an entry too."""
        from harness.workdir.checkpoints.restoring import Restore

        log, session_id, workdir = session.log, session.info.id, session.info.workdir
        try:
            checkpoint = checkpoint_at(log, entry_id)
            if checkpoint is None or not checkpoint.tree:
                why = "they were not recorded then" if checkpoints_in(log) else "use workspace(checkpoints=True)"
                raise CheckpointError(f"it has no checkpoint: {why}")
            workspace = await self._workspace(SessionRef(session_id, log.meta, Path(workdir)), log)
            if checkpoint.root != clean(str(workspace.workdir)):
                raise CheckpointError(f"its checkpoint is of {checkpoint.root}, and the workdir is {workspace.workdir}")
            await stop_jobs_of(Handle(session_id, self._options.store, self._options.tuning), "the files were restored")
            cancelled = threading.Event()
            storage = Storage(workspace, session_id, checkpoint.storage, cancelled.is_set)
            off_limits = store_files(self._options.store) if isinstance(workspace, Disk) else []
            restore = await stoppable(partial(Restore, storage, checkpoint.state, off_limits), cancelled)
        except CheckpointError as error:
            problem = f"nothing was changed, as the files of entry {entry_id} cannot be restored"
            raise CheckpointError(f"{problem}: {error.problem}") from error

        async def apply() -> Custom:
            try:
                await stoppable(restore.apply, cancelled)
            except CheckpointError as error:
                raise CheckpointError(f"some files were not restored, so branch again: {error.problem}") from error
            if restore.left_alone:
                _warn_of(restore.left_alone, session_id)
            return replace(checkpoint, for_entry=None).as_entry()

        saved = session.add(replace(checkpoint, **restore.saved._asdict(), for_entry=entry_id).as_entry())
        return _first_try(log, saved.id), apply

    async def copy(self, original: Handle, fork: Handle) -> None:
        """A failure costs the fork its checkpoints, and is logged."""
        try:
            for storage in await self._storages(fork):
                await in_thread(storage.copy_from, original.session_id)
        except Exception as error:  # It may come from the host's hook or backend.
            logger.warning("the fork %r has no checkpoints: %s", fork.session_id, error)

    @asynccontextmanager
    async def removed_with(self, sessions: Iterable[Handle]) -> AsyncIterator[None]:
        """Remove the checkpoints of those of these sessions that are deleted during the block."""
        found = {session: await self._to_remove(session) for session in sessions}
        try:
            yield
        finally:
            for session, storages in found.items():
                if storages and await session.store.read(session.session_id, None) is None:
                    for storage in storages:
                        await in_thread(_remove, storage)

    def may_have_any(self, session: SessionInfo | None = None) -> bool:
        """Whether this session, or with None any session, may have checkpoints. This reads no log."""
        if self._options.configure or site.site_among(self._options.tools):
            return True
        return (checkpoints_folder() / (folder_name(session.id) if session else "")).exists()

    async def _to_remove(self, session: Handle) -> list[Storage]:
        """Neither a damaged log nor a machine that is gone keeps a session from being deleted."""
        storages = []
        with suppress(SessionNotFound):
            info = await session.info()
            first_name = storage_name(session.store, info.meta, Disk(info.workdir).workdir)
            storages.append(Storage(Disk("/"), info.id, first_name))
            try:
                storages += await self._storages(session)
            except Exception as error:  # It may come from the host's hook or backend.
                if not isinstance(error, StoreError):
                    logger.warning("the checkpoints of session %r stay on its machine: %s", info.id, error)
        return [item for item in storages if not isinstance(item.workspace, Disk) or item.folder.parent.exists()]

    async def _storages(self, session: Handle) -> list[Storage]:
        log = await session.log(lazy=True)
        await log.recall(Custom, KIND)
        names = {checkpoint.storage for checkpoint in checkpoints_in(log)}
        if not names:
            return []
        workdir = Path((await session.info()).workdir)
        workspaces: list[Workspace] = [Disk("/")]  # The workdir may be gone, and the session may have moved.
        if await in_thread(site.recorded_session, log):
            workspaces.append(await self._workspace(SessionRef(session.session_id, log.meta, workdir), log, "/"))
        return [Storage(workspace, session.session_id, name) for workspace in workspaces for name in names]

    async def _workspace(self, session: SessionRef, log: Log, far_root: str | None = None) -> Workspace:
        if await in_thread(site.recorded_session, log) is None:
            return Disk(session.workdir)
        options = self._options
        if self._configure:
            options = options.overlaid(await self._configure(options, session))
        remote = site.site_among(options.tools)
        if remote is None:
            raise CheckpointError("its files are on another machine, and this build has no workspace with a backend")
        return await in_thread(remote.connect, session, far_root)


def _warn_of(left_alone: list[str], session_id: str) -> None:
    named = ", ".join(map(repr, left_alone[:_MOST_NAMED]))
    more = f" and {len(left_alone) - _MOST_NAMED:,} more" if len(left_alone) > _MOST_NAMED else ""
    why = f"checkpoints hold no file that is over {MAX_BYTES // 1_000_000} MB, unreadable, a pipe or a socket"
    logger.warning("not restored in session %r: %s%s (%s)", session_id, named, more, why)


def _first_try(log: Log, saved: int) -> int:
    """The entry to undo to. If earlier restores were cut short, the first of them saved the user's own files."""
    while (earlier := Checkpoint.of(log[saved - 1])) and earlier.for_entry is not None:
        saved -= 1
    return saved


def _remove(storage: Storage) -> None:
    try:
        storage.remove()
    except (CheckpointError, Unreachable) as error:
        logger.warning("the checkpoints in %s were not removed: %s", storage.folder, error)
