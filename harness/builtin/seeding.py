"""Putting the seed in, once."""

from dataclasses import replace

from durable import Custom, Entry, Log, Message, Middleware, NextRun, Result, RunContext, UsageError, clean, text
from prompt import Env, Seeder, surroundings

_CHANGED = "Things have changed. "
_TOLD = ("<environment>The working directory is ", f"{_CHANGED}The working directory is ")


class Seeding(Middleware):
    """Seeds a fresh session in the commit of its first input, and notes a later change of workdir or day."""

    required = False

    def __init__(self, seeder: Seeder, env: Env) -> None:
        self._seeder = seeder
        self._env = env

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if run.log.started is None and self not in run.locals:
            run.locals[self] = True  # The hook is entered again if steering ahead of the first input is refused.
            for number, entry in enumerate(self._seeder(self._env)):
                run.add(_lasting(entry, f"harness.seed:{number}"))
        elif self._was_told_otherwise(run.log):
            run.add(text(_CHANGED + surroundings(self._env), injection="meta", pin="harness.surroundings"))
        return await next()

    def _was_told_otherwise(self, log: Log) -> bool:
        """Whether the model's latest word on its surroundings is out of date. Another seeder may have given none."""
        told = [entry for entry in log.pins.values() if isinstance(entry, Message) and entry.text.startswith(_TOLD)]
        latest = max(told, key=lambda entry: entry.id, default=None)
        return latest is not None and clean(surroundings(self._env)) not in latest.text


def _lasting(entry: Entry, pin: str) -> Entry:
    if not isinstance(entry, Message | Custom):
        raise UsageError(f"a seeder returns a list of entries such as durable.text(...), not {entry!r:.60}")
    if isinstance(entry, Message) and not entry.pin:
        return replace(entry, pin=pin)
    return entry
