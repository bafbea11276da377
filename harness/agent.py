"""A durable agent with a snapshot compiled in."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import durable
from durable import AnyTool, Custom, Handle, Json, Message, Middleware, Remedy, RunContext, Setup, UsageError, verb
from harness.index.search import is_for_a_budget
from harness.jobs import stop_jobs_of
from harness.manifest import Change, Manifest
from harness.options import Options
from harness.skill_copies import removed_with_their_skills
from harness.snapshot import Snapshot

if TYPE_CHECKING:
    from harness.factory import Harness
    from harness.workdir.checkpoints.sessions import SessionFiles

REWRITE = "harness.rewrite"
"""The kind of entry with which a host asks for a rewrite."""


class Session(Handle):
    """What `Harness.session` returns."""

    _files: "SessionFiles"

    @classmethod
    def _of(cls, session_id: str, options: Options, files: "SessionFiles") -> Self:
        tools = {tool.name: tool for tool in options.tools}
        session = cls(session_id, options.store, options.tuning, options.middleware, tools=tools)
        session._files = files
        return session

    @verb
    async def branch(self, entry_id: int, *, files: bool = False) -> int | None:  # type: ignore[override]
        """Continue from this entry: `resume` retries what came after it, and `run` replaces that.

        With `files`, the workdir goes back too, and this returns the id to branch to in order to undo both.
        """
        if not files:
            await super().branch(entry_id)
            return None
        async with self.edit() as session:
            branch = await session.prepare_branch(entry_id)
            saved, restore = await self._files.prepare_restore(session, entry_id)
            await session.commit()  # Committed first: a crash must not lose what is about to be replaced.
            restored = await restore()
            await branch()
            session.add(restored)
        return saved

    @verb
    async def fork(self, new_id: str) -> Self:
        """Copy the session as committed now, with its checkpoints. The copy runs none of the leftover calls."""
        twin: Self = await super().fork(new_id)
        await self._files.copy(self, twin)
        return twin

    @verb
    async def cancel(self) -> None:
        """End the unfinished run as "cancelled", and the session's background jobs, wherever they are."""
        await super().cancel()
        await stop_jobs_of(self, "the session was cancelled")

    @verb
    async def delete(self) -> None:
        """Erase the session, its sub-agents' sessions, its checkpoints, and all else that no other session uses."""
        async with removed_with_their_skills(self.store, self), self._files.removed_with([self]):
            await super().delete()

    @verb
    async def rewrite(self) -> None:
        """Have the next request start as its own build has it, and leave out what earlier builds had told the model."""
        await self.info()
        async with self.edit() as session:
            session.add(Custom(REWRITE))


class Agent(Session, durable.Agent):
    """What `Harness.agent` and `Harness.open` return. `harness` made it, from these `options`."""

    def __init__(
        self,
        session: Handle,
        *,
        harness: "Harness",
        options: Options,
        snapshot: Snapshot,
        middleware: Sequence[Middleware],
        max_steps: int,
        recipe: Mapping[str, Json],
        lacks: Callable[[Setup], list[str]],
        spare: Callable[[str], "AnyTool | None"] = lambda name: None,
        meta: Mapping[str, Json],
        may_move: bool,
        caller: RunContext | None,
        files: "SessionFiles",
    ) -> None:
        model = options.model_for(snapshot.env.role)
        if model is None:
            raise UsageError("an agent needs a model", remedy=Remedy.CHOOSE_MODEL)
        super().__init__(
            session,
            snapshot.env.workdir,
            model=model,
            system=snapshot.system_prompt,
            tools=snapshot.tools.values(),
            allow_tools=snapshot.tools.keys(),
            middleware=middleware,
            deps=options.deps,
            max_steps=max_steps,
            tuning=options.tuning,
            may_move=may_move,
            caller=caller,
            snapshot=snapshot.digest,
            build=recipe,
            meta=meta,
        )
        self.harness = harness
        self.options = options
        self.snapshot = snapshot
        self._lacks = lacks
        self._spare = spare
        self._files = files

    def lacks(self, recorded: Setup) -> list[str]:
        return self._lacks(recorded)

    def lacks_tool(self, name: str) -> bool:
        return name not in self.tools and not self._is_for_a_budget(name)

    def spare_tool(self, name: str) -> "AnyTool | None":
        return self._spare(name) if self._is_for_a_budget(name) else None

    def _is_for_a_budget(self, name: str) -> bool:
        return is_for_a_budget(name) and all(tool.name != name for tool in self.options.tools)

    def skill(self, name: str, arguments: str = "") -> list[Message]:
        """Input that loads a skill directly, as in `agent.run(agent.skill("deploy", "staging"))`."""
        return self.snapshot.library.invoke(name, arguments, self)

    @verb
    async def changes(self) -> list[Change]:
        """How this build differs from the one that last ran the session."""
        digest = (await self.state()).snapshot
        if not digest or digest == self.snapshot.digest:
            return []
        return await self.snapshot.changes(await Manifest.load(self.store, digest), self.store)
