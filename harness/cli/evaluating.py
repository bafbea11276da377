"""The commands that run a skill's test cases, and that make one of a stored session."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli import values
from harness.cli.blind_spots import tell_of_changed_code, tell_of_missing_meta
from harness.cli.flags import APP, BUILDING, PROJECT, SKILLS, STORE, Flags, session_id, with_flags
from harness.cli.output import FAILED, LIMIT, finding, line, note, say, table

if TYPE_CHECKING:
    from harness import Harness, Skill
    from harness.evals import Evaluation, Progress
    from resolvers import Catalog

_COUNT = click.IntRange(1)
_IN_ARM = {"new": "", "old": " (old skill)", "without": " (without the skill)"}


@click.command("eval")
@click.argument("names", metavar="[SKILL]...", nargs=-1)
@click.option(
    "--case", "cases", metavar="NAME", multiple=True, help="Only this: a file, FILE:ID or a glob. Repeatable."
)
@click.option("--against", metavar="REF|PATH", help="Also run the skills as at this git ref, or in this folder.")
@click.option("--no-without", is_flag=True, help="Do not run each task a second time without its skill.")
@click.option("--repeat", type=_COUNT, default=1, metavar="N", help="Run each case N times. More than half must pass.")
@click.option(
    "--min-pass", type=click.FloatRange(0, 1), default=1.0, metavar="SHARE", help="Fail below this. Default: 1."
)
@click.option(
    "--trigger-steps", type=_COUNT, default=3, metavar="N", help="Steps in which to load a skill. Default: 3."
)
@click.option("--grader", metavar="API/ID", help="The model that grades sentences. Default: the one under test.")
@click.option("--exact-only", is_flag=True, help="Leave out the assertions that a model would grade.")
@click.option("--max-cost", type=click.FloatRange(0), metavar="USD", help="Start no more trials once this is spent.")
@click.option("--jobs", "-j", type=_COUNT, default=4, metavar="N", help="Trials at once. Default: 4.")
@click.option("--out", type=click.Path(file_okay=False), default="eval-results", help="Default: eval-results.")
@click.option("--yes", "-y", is_flag=True, help="Approve every call that asks. Otherwise each is refused.")
@values.pairs_option("--meta", help="Whose the trials are, for an app's configure hook.")
@with_flags(*BUILDING, APP)
def evaluate(
    flags: Flags,
    names: tuple[str, ...],
    against: str | None,
    no_without: bool,
    min_pass: float,
    meta: dict[str, str],
    **options: Any,
) -> None:
    """Run the cases in skills' evals folders, with the real model and tools. Exits with 1 if one fails."""
    from harness import evals
    from harness.cli import host

    # Nothing outside the scratch folder can be written, whatever these rules say.
    allow = flags.allow if flags.app else ("write", "edit", *flags.allow)
    h = host.for_service(replace(flags, allow=allow, store="memory://")).fetched(flags.workdir).wait()
    tell_of_missing_meta(h, meta)
    owners = values.parsed(meta)
    old = _old_skills(h.configured(owners, flags.workdir).wait(), against, flags) if against else None
    try:
        evaluation = evals.evaluate(
            h,
            *names,
            workdir=flags.workdir,
            old=old,
            without=not no_without,
            approve=flags.yes,
            meta=owners,
            on_progress=_show_progress,
            **options,
        ).wait()
    except KeyboardInterrupt:
        note("interrupted: the same command carries on from the trials that have finished")
        raise
    _show(evaluation)
    say(f"Wrote {', '.join(map(str, evals.write_reports(evaluation, options['out'])))}")
    if evaluation.unfinished:
        note(f"the cost limit left {evaluation.unfinished} trials: the same command carries on with them")
        sys.exit(LIMIT)
    if not evaluation.passes(min_pass):
        sys.exit(FAILED)


def _old_skills(h: "Harness", against: str, flags: Flags) -> "dict[str, Skill | None]":
    """A name such as `docs` may be both a folder and a branch. It is the folder if that has skills, or is a path."""
    from harness.replay import snapshot_at

    now = h.snapshot(flags.workdir).skills
    folder = Path(against).expanduser().absolute()
    if folder.is_dir() and (old := _in_folder(folder, now)):
        return old
    if against.startswith(("/", ".", "~")):
        raise click.BadParameter(f"{folder} is no folder with a copy of any skill here", param_hint="--against")
    then = click.get_current_context().with_resource(snapshot_at(h, against, flags.workdir)).skills
    tell_of_changed_code(flags, against)
    return {key: then.get(key) for key in (*then, *now)}


def _in_folder(folder: Path, now: "Catalog[Skill]") -> "dict[str, Skill | None]":
    """A copy has lost the scope that its place gave it, so it stands for the skill of its name."""
    from resolvers import Skill, UnknownName, fs, layer

    old: dict[str, Skill | None] = {}
    for key, skill in layer([fs.skills(folder)], folder, Skill).items():
        with suppress(UnknownName):
            old[now.find(key).key] = skill
    return old


def _show_progress(progress: "Progress") -> None:
    if not progress.was_kept:
        verdict = "passed" if progress.trial.passed else "failed"
        case = line(f"{progress.skill} {progress.case.name}")
        note(f"[{progress.done}/{progress.total}] {verdict} {case}{_IN_ARM[progress.arm]}")


def _show(evaluation: "Evaluation") -> None:
    from harness import evals

    for item in evaluation.diagnostics:
        say(finding(item))
    regressions = evaluation.regressions
    for outcome in evaluation.failures:
        verdict = "REGRESSED" if outcome in regressions else "FAILED"
        say(f"{verdict} {line(f'{outcome.skill} {outcome.case.name}')}: {line(outcome.case.prompt, 80)}")
        for fault in outcome.faults:
            say(f"  {line(fault, 300)}")
    if evaluation.kept:
        say(f"{evaluation.kept} trials are from an interrupted evaluation.")
    table(evals.summary(evaluation))
    say("Each rate counts cases, and has its 95% interval in brackets.")
    graders = {grade.by for item in evaluation.outcomes for trial in item.trials for grade in trial.grades if grade.by}
    if graders:
        say(f"Assertions that are sentences were graded by a model: {', '.join(sorted(graders))}.")


@click.command("save-case")
@session_id
@click.option(
    "--skill", metavar="NAME", help="The skill that the case is for. Default: the one that the session loaded."
)
@click.option(
    "--should-trigger/--should-not-trigger", "trigger", default=None, help="Save only the first request, as a trigger."
)
@click.option("--file", default="evals.json", metavar="NAME", help="The file in its evals folder. Default: evals.json.")
@with_flags(*PROJECT, SKILLS, *STORE)
def save_case(flags: Flags, session_id: str, skill: str | None, trigger: bool | None, file: str) -> None:
    """Add a stored session to a skill's cases."""
    from harness import evals
    from harness.cli import host

    h = host.for_project(flags)
    saved = evals.save_case(h, session_id, skill=skill, trigger=trigger, file=file, workdir=flags.workdir).wait()
    say(f"Saved {saved.name} of {saved.skill} in {saved.path}")
    note("It holds the user's own words: read it before you commit it. The session's files are not in it.")


COMMANDS = [evaluate, save_case]
