"""Budgets. A run that uses one up is warned, then made to answer with what it has."""

from durable import Budget, Middleware, NextRun, Result, RunContext

__all__ = ["Limits"]


class Limits(Budget, Middleware):
    """Holds each run, with its resumes and its sub-agents, to a budget. The runtime does the counting."""

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        run.limit(self)
        return await next()
