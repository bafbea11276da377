"""Running one case once."""

import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from durable import (
    AccessDenied,
    CompactionFailed,
    Input,
    Json,
    Model,
    ModelError,
    ModelUnavailable,
    Result,
    SessionNotFound,
    Spending,
    UsageError,
    in_thread,
)
from harness.agent import Agent
from harness.evals import checking, grading
from harness.evals.arms import Arms
from harness.evals.results import Arm, Grade, Trial, total_cost
from harness.evals.watching import Watching, WatchingForTrigger
from harness.evals.workspace import Scratch
from harness.factory import Harness
from harness.policies.hooks import PromptRefused
from harness.policies.permissions import Unattended
from harness.workdir.site import site_among
from resolvers import Skill, code
from resolvers.evals import Case


@dataclass(frozen=True)
class Job:
    """A trial that is to be run. `number` tells repeats apart."""

    skill: Skill
    case: Case
    arm: Arm
    number: int


@dataclass(frozen=True)
class Bench:
    """What all the trials of an evaluation share. `h` reads the project's sources, and has a store of its own."""

    h: Harness
    arms: Arms
    grader: Model | None
    meta: Mapping[str, Json] | None
    approve: bool
    trigger_steps: int

    async def run(self, job: Job) -> Trial:
        """Raises if the model cannot be reached or the harness is wrong, since that says nothing of the skill."""
        watching = WatchingForTrigger(job.skill.key, self.trigger_steps) if job.case.is_trigger else Watching()
        with tempfile.TemporaryDirectory(prefix="harness-eval-", ignore_cleanup_errors=True) as folder:
            scratch = await in_thread(Scratch, folder, job.skill, job.case)
            agent = await self._agent(job, scratch, watching)
            try:
                answer, error = await self._converse(agent, job)
                spent = Spending(await agent.entries())
            finally:
                await agent.cancel()  # Its background jobs too, before their folder goes.
                with suppress(SessionNotFound):  # Its first input may have been refused.
                    await agent.delete()
            files = await in_thread(scratch.written)
            calls = tuple(watching.calls.values())
            trial = Trial((), answer, tuple(watching.loaded), calls, files, error, spent.usage, spent.cost)
            trial = replace(trial, grades=tuple(await in_thread(_exact_grades, job, trial, scratch)))
        return await self._with_models_grades(trial, job.case, self.grader or agent.model)

    async def _agent(self, job: Job, scratch: Scratch, watching: Watching) -> Agent:
        middleware = (watching, *self.h.options.middleware, *(() if self.approve else (Unattended(),)))
        h = replace(self.h, options=replace(self.h.options, middleware=middleware))
        skills = code.skills(*self.arms.skills(job.arm, job.skill.key))
        name = f"eval-{uuid.uuid4().hex}"
        agent = await h.open(name, workdir=scratch.folder, create=True, meta=self.meta, skills=[skills])
        if site_among(agent.tools.values()) and (job.case.files or not job.case.is_trigger):
            raise UsageError(
                f"{job.skill.key} {job.case.name} needs a scratch folder, and this harness works on another machine: "
                "evaluate one whose workspace() has no backend="
            )
        return agent

    async def _converse(self, agent: Agent, job: Job) -> tuple[str, str]:
        """The last answer, and why the conversation did not reach its end."""
        answer = ""
        for turn in (_opening(agent, job), *job.case.follow_ups):
            try:
                result = await self._decided(agent, await agent.run(turn))
            except (ModelUnavailable, AccessDenied):
                raise
            except (ModelError, CompactionFailed, PromptRefused) as error:
                return answer, f"{type(error).__name__}: {error}"
            answer = result.text
            if result.status == "paused":
                return answer, f"{result.pending[0].name} waits for a {result.pending[0].kind}, which no case can give"
            if result.status != "completed" and not job.case.is_trigger:
                return answer, f"the run was stopped: {result.reason or result.status}"
        return answer, ""

    async def _decided(self, agent: Agent, result: Result[None]) -> Result[None]:
        """Only with `approve` does a run ever pause for a person."""
        while asked := [pending for pending in result.pending if pending.needs_person]:
            for pending in asked:
                if pending.kind == "approval":
                    await agent.approve(pending.call_id, by="eval")
                else:
                    await agent.deny(pending.call_id, "Nobody is here to answer. Use your own judgement.", by="eval")
            result = await agent.resume()
        return result

    async def _with_models_grades(self, trial: Trial, case: Case, model: Model) -> Trial:
        checks = [check for check in case.checks if check.kind == "graded"]
        if not checks or trial.error:
            return trial
        grades, spent = await grading.by_model(model, case, checks, trial)
        cost = total_cost([trial.cost, spent.cost])
        return replace(trial, grades=(*trial.grades, *grades), usage=trial.usage + spent.usage, cost=cost)


def _opening(agent: Agent, job: Job) -> Input:
    """Unless the case asks whether the model loads the skill, it is as if the user had typed `/skill prompt`."""
    key, prompt = job.skill.key, job.case.prompt
    if job.case.files:
        prompt += f"\n\nInput files, in the working directory: {', '.join(job.case.files)}"
    skill = agent.snapshot.library.usable.get(key)
    if job.case.should_trigger is not None or skill is None or not skill.user_invocable:
        return prompt
    command, *rest = prompt.split(maxsplit=1)
    return agent.skill(key, "".join(rest) if command in (f"/{key}", f"/{skill.name}") else prompt)


def _exact_grades(job: Job, trial: Trial, scratch: Scratch) -> list[Grade]:
    grades = [checking.exactly(check, trial, scratch) for check in job.case.checks if check.kind != "graded"]
    if job.case.should_trigger is None or job.arm == "without":
        return grades
    return [checking.of_trigger(job.skill.key, job.case.should_trigger, trial), *grades]
