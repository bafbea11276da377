"""Putting the seed in, once."""

from dataclasses import replace

from durable import (
    Custom,
    Entry,
    Log,
    Message,
    Middleware,
    NextRun,
    Result,
    RunContext,
    UsageError,
    clean,
    in_thread,
    text,
)
from harness.workdir import Places, site
from prompt import Env, Seeder, surroundings

_CHANGED = "Things have changed. "
_TOLD = ("<environment>The working directory is ", f"{_CHANGED}The working directory is ")


class Seeding(Middleware):
    """Seeds a fresh session in the commit of its first input, and notes a later change of workdir, day or platform."""

    required = False

    def __init__(self, seeder: Seeder, env: Env) -> None:
        self._seeder = seeder
        self._env = env

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        env = await self._env_of(run)
        if run.log.started is None and self not in run.locals:
            run.locals[self] = True  # The hook is entered again if steering ahead of the first input is refused.
            for number, entry in enumerate(self._seeder(env)):
                run.add(_lasting(entry, f"harness.seed:{number}"))
        elif self._was_told_otherwise(run.log, env):
            run.add(text(_CHANGED + surroundings(env), injection="meta", pin="harness.surroundings"))
        return await next()

    async def _env_of(self, run: RunContext) -> Env:
        """With the workdir and platform that the model's tools have. A workspace out of reach stops the run here."""
        places = Places.of(run)
        remote = await in_thread(lambda: places.workspace) if places.is_remote else None
        if run.caller is None:
            site.remember(run, remote)
        workdir = remote.named_workdir if remote else self._env.workdir
        return replace(self._env, workdir=workdir, platform=places.workspace.platform)

    def _was_told_otherwise(self, log: Log, env: Env) -> bool:
        """Whether the model's latest word on its surroundings is out of date. Another seeder may have given none."""
        told = [entry for entry in log.pins.values() if isinstance(entry, Message) and entry.text.startswith(_TOLD)]
        latest = max(told, key=lambda entry: entry.id, default=None)
        return latest is not None and clean(surroundings(env)) not in latest.text


def _lasting(entry: Entry, pin: str) -> Entry:
    if not isinstance(entry, Message | Custom):
        raise UsageError(f"a seeder returns a list of entries such as durable.text(...), not {entry!r:.60}")
    if isinstance(entry, Message) and not entry.pin:
        return replace(entry, pin=pin)
    return entry
