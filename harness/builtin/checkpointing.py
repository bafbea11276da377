"""Recording the workdir's files before each run, and after each step that may have changed them."""

from dataclasses import replace

from durable import (
    CallStarted,
    Custom,
    Middleware,
    NextModel,
    NextRun,
    Reply,
    Request,
    Result,
    RunContext,
    clean,
    get_logger,
    in_thread,
)
from harness.workdir import FileTool, Places, Unreachable
from harness.workdir.checkpoints.entries import KIND, Checkpoint, checkpoints_in
from harness.workdir.checkpoints.recording import record
from harness.workdir.checkpoints.sessions import storage_name
from harness.workdir.checkpoints.storage import CheckpointError, ProgramMissing, Storage

logger = get_logger(__name__)


class Checkpointing(Middleware):
    """For a root agent, whose steps include the work of its sub-agents.

    It goes inside the host's middleware, so that a run which is refused records nothing.
    """

    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        await run.log.recall(Custom, KIND)
        recorder = run.locals[self] = _Recorder(run)
        await recorder.record(is_first=True)
        result = await next()
        await recorder.finish_step()
        return result

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if self in run.locals:  # A compaction that is asked for has no run around it.
            await run.locals[self].finish_step()
        return await next(request)


class _Recorder:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._places = Places.of(run)
        root = clean(str(self._places.workdir))
        names = [earlier.storage for earlier in checkpoints_in(run.log) if earlier.root == root]
        name = names[-1] if names else storage_name(run.agent.store, run.meta, self._places.workdir)
        self._storage = Storage(self._places.workspace, run.session_id, name, lambda: run.stopping)
        self._blank = self._latest = Checkpoint(root, name)
        self._latest_id = 0

    async def finish_step(self) -> None:
        """A step that only read gets an entry too, since calls with none after them have no checkpoint."""
        run = self._run
        called = {entry.name for entry in run.log.after(self._latest_id) if isinstance(entry, CallStarted)}
        if not called:
            return
        if self._latest.tree and all(map(self._only_reads, called)):
            self._latest_id = run.add(self._latest.as_entry()).id
        else:
            await self.record(is_first=not self._latest.tree)

    def _only_reads(self, name: str) -> bool:
        """Other tools that are `read_only` may still start a sub-agent, run a skill's command or wait for a job."""
        tool = self._run.agent.tools.get(name)
        return isinstance(tool, FileTool) and tool.read_only

    async def record(self, *, is_first: bool) -> None:
        """A failure costs this checkpoint, and not the run, unless there could never be one."""
        run = self._run
        try:
            self._latest = await in_thread(self._checkpoint, is_first)
        except ProgramMissing:
            raise
        except (CheckpointError, Unreachable) as error:
            self._latest = self._blank
            if not run.stopping:
                logger.warning("the files of session %r were not recorded: %s", run.session_id, error)
        self._latest_id = run.add(self._latest.as_entry()).id

    def _checkpoint(self, is_first: bool) -> Checkpoint:
        if is_first:
            self._storage.prepare()
        state = record(self._storage, self._places.store, is_thorough=is_first)
        return replace(self._blank, tree=state.tree, modes=state.modes)
