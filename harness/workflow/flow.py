"""Running the stages of a workflow."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from durable import (
    Agent,
    Json,
    Log,
    NextRun,
    Result,
    RunContext,
    RunEnded,
    RunStarted,
    Usage,
    UsageError,
    text,
    verb,
)
from harness.gates import Gate, Gates
from harness.workdir import Places
from harness.workflow.stages import Stage, read

_KEY = "workflow"


@dataclass(frozen=True)
class WorkflowResult(Result[None]):
    """The result of `stage`, the last one reached. "completed" means that all are; `usage` covers them all."""

    stage: str = ""


class Workflow(Gates):
    """Reads a workflow file, whose gates are named in `gates`. Give it to an agent as middleware, then `run` it."""

    def __init__(self, path: str | os.PathLike[str], *, gates: Mapping[str, Callable[..., Any]] | None = None) -> None:
        super().__init__()
        self.title, self.brief, self.stages = read(path, gates or {})
        self._path = os.path.abspath(os.path.expanduser(path))

    def projection(self, stage: str) -> str:
        """What the agent is told of a stage."""
        current = self._named(stage)
        outline = " > ".join(f"[{item.id}]" if item is current else item.id for item in self.stages)
        parts = [f"Workflow {self.title}: {outline}", self.brief, f"Do only the stage {current.id}.\n{current.brief}"]
        if current.rules:
            parts.append("It is done when these checks pass:\n" + "\n".join(f"- {rule}" for rule in current.rules))
        if budgets := ", ".join(f"{name} {n:,.10g}" for name, n in current.limits.amounts.items()):
            parts.append(f"Its limits: {budgets}.")
        return "\n\n".join(filter(None, parts))

    @verb
    async def run(self, agent: Agent, task: str = "", *, settings: Mapping[str, Json] | None = None) -> WorkflowResult:
        """Work through the unfinished stages, until one does not complete. Call it again to carry on or to retry.

        The session remembers `task` and `settings`, so later calls can leave them out.
        """
        if self not in agent.middleware:
            raise UsageError("the agent does not have this workflow: build it with middleware=[workflow]")
        if settings and _KEY in settings:
            raise UsageError(f"the setting {_KEY!r} is reserved for the workflow's own progress: rename yours")
        log = await agent.log()
        attempts = self._attempts(log)
        recorded = attempts[-1][0].settings if attempts else {_KEY: {"task": task}}
        if task and task != recorded[_KEY]["task"]:
            raise UsageError(f"session {agent.session_id!r} runs this workflow on another task: use a new session id")
        task = recorded[_KEY]["task"]
        carried = {**recorded, **(settings or {})}
        for stage in self.stages:
            result = await self._run_stage(agent, log, stage, task, carried)
            log = await agent.log()
            if result.status != "completed":
                break
        attempts = self._attempts(log)
        usage = sum((ended.usage for _, ended in attempts if ended), Usage())
        return WorkflowResult(result.status, result.text, usage, result.pending, result.reason, stage=stage.id)

    async def _run_stage(
        self, agent: Agent, log: Log, stage: Stage, task: str, settings: Mapping[str, Json]
    ) -> Result[None]:
        attempts = self._attempts(log)
        earlier = [(started, ended) for started, ended in attempts if self._stage_id(started) == stage.id]
        if earlier:
            started, ended = earlier[-1]
            if ended and ended.status == "completed":
                return Result("completed", ended.text)
            if started == log.started and log.unfinished:
                return await agent.resume()
        input = [text(f"Try again to finish the stage {stage.id}." if earlier else f"Start the stage {stage.id}.")]
        if task and not attempts:
            input.insert(0, text(task, pin="workflow:task"))
        settings = {**settings, _KEY: {"name": self.title, "stage": stage.id, "task": task}}
        # The key makes two callers that read the same log agree on one run.
        return await agent.run(input, key=f"{_KEY}:{stage.id}:{log.head}", settings=settings)

    def progress(self, log: Log) -> dict[str, str]:
        """Each stage's status in `await agent.log()`: "waiting", "unfinished", or how its latest run ended."""
        latest = {self._stage_id(started): end.status if end else "unfinished" for started, end in self._attempts(log)}
        return {stage.id: latest.get(stage.id, "waiting") for stage in self.stages}

    def gates(self, run: RunContext) -> Sequence[Gate]:
        return stage.gates if not run.caller and (stage := self._stage(run)) else ()

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        Places.of(run).protect(self._path)
        stage = self._stage(run)
        if stage:
            run.limit(stage.limits)
        if stage and not run.caller:
            # On a resume too: the file may have changed, and the agent must read the rules that the gates hold.
            told, now = run.log.pins.get("workflow:stage"), self.projection(stage.id)
            if not told or told.text != now:
                run.add(text(now, injection="meta", pin="workflow:stage"))
        return await super().wrap_run(run, next)

    def _stage(self, run: RunContext) -> Stage | None:
        return self._named(name) if (name := self._stage_id(run)) else None

    def _stage_id(self, run: RunContext | RunStarted) -> str:
        mark = run.settings.get(_KEY)
        return str(mark["stage"]) if isinstance(mark, dict) and mark.get("name") == self.title else ""

    def _named(self, id: str) -> Stage:
        for stage in self.stages:
            if stage.id == id:
                return stage
        raise UsageError(f"workflow {self.title} has no stage {id!r}: it has {', '.join(s.id for s in self.stages)}")

    def _attempts(self, log: Log) -> list[tuple[RunStarted, RunEnded | None]]:
        """This workflow's runs on the active path, oldest first."""
        attempts, ended = [], None
        for entry in log.backwards():
            if isinstance(entry, RunEnded):
                ended = ended or entry
            elif isinstance(entry, RunStarted):
                if self._stage_id(entry):
                    attempts.append((entry, ended))
                ended = None
        return attempts[::-1]
