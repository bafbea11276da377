"""A durable agent with a snapshot compiled in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import durable
from durable import Message, Middleware, NextRun, Result, RunContext, Setup, UsageError, WorkdirChanged
from durable.op import verb
from harness import tracing
from harness.compiler import model_for
from harness.nested import NestedInstructions
from harness.options import Options
from harness.policies.limits import Limits
from harness.seeding import Seeding
from harness.skills.library import Library
from harness.skills.loading import Loading
from harness.snapshot import Change, Manifest, Recording, Snapshot

if TYPE_CHECKING:
    from harness.factory import Harness


class Agent(durable.Agent):
    """What `Harness.agent` and `Harness.open` return."""

    def __init__(
        self,
        harness: "Harness",
        session_id: str,
        options: Options,
        snapshot: Snapshot,
        caller: RunContext | None = None,
    ) -> None:
        env = snapshot.env
        if not (model := model_for(options, env.role)):
            raise UsageError('an agent needs a model: pass model="anthropic/ID", "openai/ID" or "openai-chat/ID"')
        middleware = [
            *tracing.middleware(),
            _Standing(),
            Recording(snapshot),
            Seeding(options.seed, env),
            Loading((lambda: self._library().named()) if env.role and env.role.skills else None),
            Limits.built_in(options.max_steps, env.role),
            *options.middleware,
        ]
        if nested := [item for item in snapshot.instructions if item.nested]:
            middleware.append(NestedInstructions(nested))
        super().__init__(
            session_id,
            env.workdir,
            model=model,
            store=options.store,
            system=snapshot.system_prompt,
            middleware=middleware,
            deps=options.deps,
            max_steps=options.max_steps,
            tuning=options.tuning,
            caller=caller,
        )
        self.harness, self.options, self.snapshot = harness, options, snapshot
        self.tools = dict(snapshot.tools)

    def skill(self, name: str, arguments: str = "") -> list[Message]:
        """Input that loads a skill directly, as in `agent.run(agent.skill("deploy", "staging"))`."""
        return self._library().invoke(name, arguments)

    @verb
    async def changes(self) -> list[Change]:
        """How this build differs from the one that last ran the session."""
        digest = (await self.state()).snapshot
        if not digest or digest == self.snapshot.digest:
            return []
        return list(self.snapshot.manifest.changes(await Manifest.load(self.store, digest)))

    def _library(self) -> Library:
        return Library(self.snapshot.skills, self.snapshot.env.role, self.options)

    def _setup(self, middleware: Sequence[Middleware]) -> Setup:
        # `open` builds with these again, so that an id alone never gives a session more than it had.
        allowed = self.options.allow_tools
        build = {"role": self.options.role, "allow_tools": None if allowed is None else sorted(allowed)}
        build = {name: value for name, value in build.items() if value is not None}
        return replace(super()._setup(middleware), snapshot=self.snapshot.digest, build=build)


class _Standing(Middleware):
    """Any session can be opened and read. These cannot be run."""

    name = ""

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.workdir.is_dir():
            raise WorkdirChanged(f"the workdir {run.workdir} is gone: give session {run.session_id!r} another")
        if (parent := run.session.parent) and not run.agent.caller:
            raise UsageError(f"this sub-agent's session runs only within {parent!r}: resume that one, or fork this one")
        return await next()
