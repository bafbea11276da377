"""A durable agent with a snapshot compiled in."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import durable
from durable import Custom, Handle, Json, Message, Middleware, Remedy, RunContext, Setup, UsageError, verb
from harness.jobs import stop_jobs
from harness.manifest import Change, Manifest
from harness.options import Options
from harness.skill_copies import removed_with_their_skills
from harness.snapshot import Snapshot

if TYPE_CHECKING:
    from harness.factory import Harness

REWRITE = "harness.rewrite"
"""The kind of entry with which a host asks for a rewrite."""


class Session(Handle):
    """What `Harness.session` returns."""

    @verb
    async def cancel(self) -> None:
        """End the unfinished run as "cancelled", wherever it is, and the session's background jobs in this process."""
        await super().cancel()
        await self._stop_jobs("the session was cancelled")

    @verb
    async def delete(self) -> None:
        """Erase the session, its sub-agents' sessions, and the snapshots and copies of skills that no other uses."""
        async with removed_with_their_skills(self.store, self):
            await super().delete()
        await self._stop_jobs("the session was deleted")

    async def _stop_jobs(self, because: str) -> None:
        await stop_jobs(lambda job: job.is_under(self.store, self.session_id), because)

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
        meta: Mapping[str, Json],
        may_move: bool,
        caller: RunContext | None,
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

    def lacks(self, recorded: Setup) -> list[str]:
        return self._lacks(recorded)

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
