"""Running every case in every arm, a few at a time."""

import asyncio
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from durable import Json, MemoryStore, Model, Usage, UsageError, in_thread, verb
from harness.build.plan import Plan
from harness.evals.arms import Arms
from harness.evals.choosing import chosen_cases
from harness.evals.journal import Journal
from harness.evals.results import Arm, Evaluation, Outcome, Trial, total_cost
from harness.evals.trials import Bench, Job
from harness.factory import Harness
from harness.options import Folder, check_count
from harness.snapshot import Snapshot
from harness.workdir.site import site_among
from resolvers import Skill
from resolvers.evals import Case


@dataclass(frozen=True)
class Progress:
    """A trial has finished, which makes `done` of `total`. One that `was_kept` is from an interrupted evaluation."""

    done: int
    total: int
    skill: str
    case: Case
    arm: Arm
    trial: Trial
    was_kept: bool


@verb
async def evaluate(
    h: Harness,
    *skills: str,
    workdir: Folder = None,
    cases: Collection[str] = (),
    old: Mapping[str, Skill | None] | None = None,
    without: bool = True,
    repeat: int = 1,
    trigger_steps: int = 3,
    grader: str | Model | None = None,
    exact_only: bool = False,
    approve: bool = False,
    meta: Mapping[str, Json] | None = None,
    max_cost: float | None = None,
    jobs: int = 4,
    out: Folder = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Evaluation:
    """Run the cases of these skills, or of all, with the harness's real model and tools. Its store is not touched.

    `old` has earlier versions by key, with None for a skill that did not exist. With `out`, finished trials are kept in
    that folder until all are done, so that the same call carries on after an interruption.
    """
    _check_arguments(skills, cases, repeat=repeat, trigger_steps=trigger_steps, jobs=jobs)
    h = await h.fetched(workdir)
    if h.options.sources_in is None and site_among(h.options.tools) is None:
        project = Plan.for_reading(h.options, workdir, {}).workdir
        h = h.overlaid(sources_in=project)  # Each trial's own workdir is an empty folder.
    snapshot = await in_thread((await h.configured(meta, workdir)).snapshot, workdir)
    chosen, diagnostics = await in_thread(chosen_cases, snapshot, skills, cases, exact_only)
    work = [
        Job(skill, case, arm, number)
        for skill, case in chosen
        for arm in _arms_of(case, has_old=old is not None, without=without)
        for number in range(repeat)
    ]
    store = MemoryStore()
    h = h.overlaid(store=store)
    try:
        with tempfile.TemporaryDirectory(prefix="harness-eval-skills-") as copies:
            arms = await in_thread(Arms, snapshot.skills, old or {}, Path(copies))
            bench = Bench(h, arms, h.options.resolve_model(grader) if grader else None, meta, approve, trigger_steps)
            journal = Journal(Path(out).expanduser() if out else None, _settings(bench, snapshot))
            queue = _Queue(bench, work, journal, max_cost, on_progress)
            await queue.run(jobs)
    finally:
        await store.close()
    trials = list(queue.trials.values())
    return Evaluation(
        model=snapshot.env.model,
        outcomes=_outcomes(work, queue.trials, repeat),
        diagnostics=tuple(diagnostics),
        unfinished=len(work) - len(trials),
        kept=queue.kept,
        usage=sum((trial.usage for trial in trials), Usage()),
        cost=total_cost(trial.cost for trial in trials),
    )


class _Queue:
    """`trials` are by the position of their job."""

    def __init__(
        self,
        bench: Bench,
        work: list[Job],
        journal: Journal,
        max_cost: float | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self._bench = bench
        self._work = work
        self._journal = journal
        self._max_cost = max_cost
        self._on_progress = on_progress
        self._spent: float | None = 0.0
        self.trials: dict[int, Trial] = {}
        self.kept = 0

    async def run(self, at_once: int) -> None:
        for position, job in enumerate(self._work):
            if trial := self._journal.find(job):
                self.kept += 1
                self._finish(position, trial, was_kept=True)
        waiting = (position for position in range(len(self._work)) if position not in self.trials)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(at_once):
                    group.create_task(self._take_turns(waiting))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if len(self.trials) == len(self._work):
            self._journal.forget(self._work)

    async def _take_turns(self, waiting: Iterator[int]) -> None:
        for position in waiting:
            if not self._may_spend():
                return
            trial = await self._bench.run(self._work[position])
            self._journal.keep(self._work[position], trial)
            self._spent = total_cost([self._spent, trial.cost])
            self._finish(position, trial, was_kept=False)

    def _may_spend(self) -> bool:
        if self._max_cost is None:
            return True
        if self._spent is None:
            raise UsageError("the price of this model is not known, so a cost limit cannot be kept: leave it out")
        return self._spent < self._max_cost

    def _finish(self, position: int, trial: Trial, *, was_kept: bool) -> None:
        self.trials[position] = trial
        job = self._work[position]
        if self._on_progress:
            done, total = len(self.trials), len(self._work)
            self._on_progress(Progress(done, total, job.skill.key, job.case, job.arm, trial, was_kept))


def _check_arguments(skills: tuple[str, ...], cases: Collection[str], **counts: int) -> None:
    if not all(isinstance(name, str) for name in skills):
        raise UsageError('name each skill as an argument of its own, as in evaluate(h, "refunds", "tone")')
    if isinstance(cases, str):
        raise UsageError(f"cases= takes a list of names, such as [{cases!r}]")
    for name, count in counts.items():
        check_count(name, count)


def _arms_of(case: Case, *, has_old: bool, without: bool) -> list[Arm]:
    arms: list[Arm] = ["new", "old"] if has_old else ["new"]
    if without and not case.is_trigger:  # A skill that is not there cannot be loaded, so that needs no run.
        arms.append("without")
    return arms


def _settings(bench: Bench, snapshot: Snapshot) -> dict[Arm, object]:
    """What a trial depends on besides its case: the skills, the rest of the build, and how it is run and graded."""
    grader = bench.grader.name if bench.grader else ""
    shared = (snapshot.digest, snapshot.env.model, bench.h.options.choose_skills, bench.h.options.max_steps)
    manner = (grader, bench.meta, bench.approve, bench.trigger_steps)
    return {arm: (shared, manner, bench.arms.digests(arm)) for arm in get_args(Arm)}


def _outcomes(work: list[Job], trials: Mapping[int, Trial], repeat: int) -> tuple[Outcome, ...]:
    """Of the cases whose repeats are all done."""
    outcomes = []
    for first in range(0, len(work), repeat):
        job, positions = work[first], range(first, first + repeat)
        if all(position in trials for position in positions):
            outcomes.append(Outcome(job.skill.key, job.case, job.arm, tuple(trials[item] for item in positions)))
    return tuple(outcomes)
