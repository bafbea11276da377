"""Putting the seed in, once."""

from dataclasses import replace

from durable import Custom, Entry, Message, Middleware, NextRun, Result, RunContext, UsageError, text
from prompt import Env, Seeder
from prompt.seed import ENVIRONMENT, surroundings


class Seeding(Middleware):
    """Seeds a fresh session in the commit of its first input, and notes a later change of workdir or day."""

    name = ""

    def __init__(self, seeder: Seeder, env: Env) -> None:
        self._seeder, self._env = seeder, env

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        told, now = run.log.state("seed"), ascii(surroundings(self._env))
        if told is None:
            run.add(Custom("seed", now))
            for number, entry in enumerate(self._seeder(self._env)):
                run.add(_lasting(entry, f"seed:{number}"))
        elif told != now and ENVIRONMENT in run.log.pins:
            run.add(Custom("seed", now))
            run.add(text(f"Things have changed. {surroundings(self._env)}", injection="meta", pin="surroundings"))
        return await next()


def _lasting(entry: Entry, pin: str) -> Entry:
    if not isinstance(entry, Message | Custom):
        raise UsageError(f"a seeder returns a list of entries such as durable.text(...), not {entry!r:.60}")
    return replace(entry, pin=pin) if isinstance(entry, Message) and not entry.pin else entry
