"""The commands that show what an edit changes: in the snapshot, and in the sessions of the store."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli import values
from harness.cli.blind_spots import tell_of_changed_code, tell_of_missing_meta
from harness.cli.flags import APP, SOURCES, STORE, Flags, as_json, by_age, by_meta, by_prefix, with_flags
from harness.cli.output import FAILED, LIMIT, line, note, say, say_json, table

if TYPE_CHECKING:
    from harness import Harness
    from harness.replay import Attempt, Hit, Outcome

_REPLAYED_UNASKED = 20
_FILTERS = [
    click.option("--indexed", is_flag=True, help="Also sessions that only had the change in a list."),
    click.option("--everywhere", is_flag=True, help="Also sessions from other folders, as if they had run here."),
    click.option("--status", help="Only sessions that are completed, paused, failed, ..."),
    by_prefix,
    by_meta,
    by_age,
    click.option("--limit", type=click.IntRange(0), metavar="N", help="At most N of the affected sessions."),
]


@dataclass(frozen=True)
class _Choice:
    """Which sessions to look at."""

    indexed: bool
    everywhere: bool
    status: Any
    prefix: str
    where: dict[str, str]
    before: datetime | None
    limit: int | None


class _WorkingTree:
    """The candidate: what a run would compile now, with the flags' sources on top of each session's own."""

    def __init__(self, flags: Flags, choice: _Choice) -> None:
        from harness.cli import host

        self._flags = flags
        self._choice = choice
        self._by_kind: dict[tuple[bool, bool], Harness] = {}
        self._h = host.for_project(replace(flags, plugins=(), skills=(), agents=(), role=None))
        self.options: dict[str, Any] = dict(host.build_options(flags))
        if choice.everywhere or (flags.app and flags.workdir):
            self.options["workdir"] = flags.workdir or "."

    def harness_for(self, session_id: str) -> "Harness":
        """The sandbox and plan mode give a session other tools, which are no edit. A service always offers to plan."""
        from harness.cli import planning, standard

        if self._flags.app:
            return self._h
        log = self._h.session(session_id).wait().log(lazy=True).wait()
        could_plan = log.setup is not None and all(tool.name in log.setup.tools for tool in planning.TOOLS)
        kind = standard.is_sandboxed(log), could_plan
        if kind not in self._by_kind:
            self._by_kind[kind] = self._h.overlaid(tools=standard.tools_for(log, replace(self._flags, plan=could_plan)))
        return self._by_kind[kind]

    def hits(self) -> list["Hit"]:
        from harness.replay import affected

        ids = self.ids()
        groups: dict[Harness, list[str]] = {}
        for session_id in ids:
            groups.setdefault(self.harness_for(session_id), []).append(session_id)
        found: dict[str, Hit] = {}
        for h, group in groups.items():
            hits = affected(h, ids=group, indexed=self._choice.indexed, **self.options).wait()
            found |= {hit.session_id: hit for hit in hits}
        note(f"Sessions: {len(ids):,}, affected: {len(found):,}")
        return [found[session_id] for session_id in ids if session_id in found]

    def ids(self) -> list[str]:
        """The default store has the sessions of all the user's projects. An app's store is its own."""
        from resolvers import repository

        choice = self._choice
        where = values.parsed(choice.where)
        listed = self._h.sessions(status=choice.status, prefix=choice.prefix, where=where, before=choice.before).wait()
        if "workdir" in self.options:
            return [info.id for info in listed]
        project = repository(Path(os.path.expanduser(self._flags.workdir or ".")))
        ids = [info.id for info in listed if info.workdir and Path(info.workdir).resolve().is_relative_to(project)]
        if self._flags.app:
            here = set(ids)
            if away := sum(os.path.isdir(info.workdir or "") for info in listed if info.id not in here):
                note(f"Sessions from other folders may read their sources there ({away:,}): --everywhere uses this one")
            return [info.id for info in listed]
        if others := len(listed) - len(ids):
            note(f"Sessions from other folders are left out ({others:,}): --everywhere compares them with this one")
        return ids


@click.command()
@click.argument("ref")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything has changed.")
@values.pairs_option("--meta", help="Whose snapshot it is, for an app's configure hook.")
@as_json
@with_flags(*SOURCES, APP)
def diff(flags: Flags, ref: str, exit_code: bool, meta: dict[str, str], as_json: bool) -> None:
    """Show what the working tree changes in the snapshot, since a git ref."""
    from harness import replay
    from harness.cli import host, startup

    h = host.for_project(flags)
    tell_of_missing_meta(h, meta)
    if meta:
        h = h.configured(values.parsed(meta), flags.workdir).wait()
    found = replay.diff(h, ref, flags.workdir).wait()
    startup.tell_of_errors(h.snapshot(flags.workdir).diagnostics)  # A file that is broken shows as removed.
    has_changed_code = tell_of_changed_code(flags, ref)
    if as_json:
        say_json([{**asdict(item.change), "lines": item.lines} for item in found])
    elif found:
        say("\n\n".join("\n  ".join([line(str(item.change)), *item.lines]) for item in found))
    elif not has_changed_code:
        note(f"the snapshot is as it was at {ref}")
    if exit_code and (found or has_changed_code):
        sys.exit(FAILED)


@click.command()
@as_json
@with_flags(*_FILTERS, *SOURCES, *STORE)
def affected(flags: Flags, as_json: bool, **filters: Any) -> None:
    """List the sessions that met something which the working tree changes."""
    choice = _Choice(**filters)
    hits = _WorkingTree(flags, choice).hits()[: choice.limit]
    if as_json:
        say_json([_hit_as_data(hit) for hit in hits])
    elif hits:
        table([("ID", "HOW", "ENTRY", "CHANGE"), *map(_row, hits)])


def _row(hit: "Hit") -> tuple[str, str, str, str]:
    entry = f"{hit.entry_id} of {hit.subagent}" if hit.subagent else str(hit.entry_id or "")
    return hit.session_id, hit.how, entry, str(hit.change or hit.saw)


def _hit_as_data(hit: "Hit") -> dict[str, object]:
    return {name: getattr(hit, name) for name in ("session_id", "how", "change", "entry_id", "subagent", "saw")}


@click.command()
@click.argument("session_ids", metavar="[ID]...", nargs=-1)
@click.option("--repeats", type=click.IntRange(1), default=1, metavar="N", help="Run N times, and the old build too.")
@click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="Spend at most this on all sessions.")
@click.option("--ignore", metavar="TOOL.ARGUMENT", multiple=True, help="An argument that is only wording. Repeatable.")
@click.option("--from-start", is_flag=True, help="Run from the first step, affected or not.")
@as_json
@with_flags(
    *_FILTERS,
    click.option("--model", "-m", metavar="API/ID", help="Use this model, and not each session's own."),
    click.option("--allow-changes", is_flag=True, help="Go on without the key or middleware that a session had."),
    *SOURCES,
    *STORE,
)
def replay(
    flags: Flags,
    session_ids: tuple[str, ...],
    repeats: int,
    max_cost: float | None,
    ignore: tuple[str, ...],
    from_start: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Run the model again on these sessions, or the affected ones. No tool runs. Exits with 1 if one diverges."""
    choice = _Choice(**filters)
    tree = _WorkingTree(flags, choice)
    how = {"repeats": repeats, "ignore": ignore, "from_start": from_start}
    ids = session_ids or _most_recent(
        tree.ids() if from_start else [hit.session_id for hit in tree.hits()], choice.limit
    )
    report = _Report(as_json)
    for session_id in ids:
        left = None if max_cost is None else max(0.0, max_cost - (report.spent or 0))
        if not report.add(session_id, tree, {**how, "max_cost": left, "allow_changes": flags.allow_changes}):
            break
    sys.exit(report.finish())


def _most_recent(ids: list[str], limit: int | None) -> list[str]:
    """Each costs money, so a large store is not replayed whole by accident."""
    if limit is None and len(ids) > _REPLAYED_UNASKED:
        note(f"only the latest {_REPLAYED_UNASKED} are replayed: raise --limit for more")
    return ids[: _REPLAYED_UNASKED if limit is None else limit]


class _Report:
    """Prints each outcome as it comes. Of several sessions, one that fails does not cost the others their replay."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._outcomes: list[Outcome] = []
        self._errors: dict[str, str] = {}

    @property
    def spent(self) -> float | None:
        amounts = [outcome.spent for outcome in self._outcomes]
        return None if None in amounts else sum(filter(None, amounts))

    def add(self, session_id: str, tree: _WorkingTree, how: dict[str, Any]) -> bool:
        """Returns whether to go on. What a run had spent when its model failed is unknown, so no limit would hold."""
        from durable import HarnessError, ModelError
        from harness.replay import replay

        try:
            outcome = replay(tree.harness_for(session_id), session_id, **how, **tree.options).wait()
        except HarnessError as error:
            self._errors[session_id] = str(error)
            note(f"error: {line(session_id)}: {line(str(error))}")
            return not isinstance(error, ModelError)
        self._outcomes.append(outcome)
        if not self._as_json:
            say("\n  ".join(_in_words(outcome)))
        return True

    def finish(self) -> int:
        """Returns the exit code."""
        if self._as_json:
            errors = [{"session_id": session_id, "error": error} for session_id, error in self._errors.items()]
            say_json([*map(_outcome_as_data, self._outcomes), *errors])
        diverged = sum(outcome.diverged for outcome in self._outcomes)
        price = "" if self.spent is None else f", spent: ${self.spent:.4f}"
        note(f"Replayed: {len(self._outcomes)}, diverged: {diverged}, errors: {len(self._errors)}{price}")
        if diverged or self._errors:
            return FAILED
        return LIMIT if any(outcome.limited for outcome in self._outcomes) else 0


def _in_words(outcome: "Outcome") -> Iterator[str]:
    name = line(outcome.session_id)
    if not outcome.runs:
        yield f"{name}: not affected, so nothing was run (--from-start runs it anyway)"
        return
    verdict = "diverged" if outcome.diverged else "cut short by a limit" if outcome.limited else "the same"
    yield f"{name}: {verdict}" + (f" ({line(str(outcome.start.change))})" if outcome.start else "")
    if divergence := outcome.divergence:
        yield f"at entry {divergence.entry_id}: {line(str(divergence))}"
    if outcome.baseline or len(outcome.runs) > 1:
        unchanged = f", and {_share(outcome.baseline)} of the unchanged build" if outcome.baseline else ""
        yield f"strayed: {_share(outcome.runs)} runs{unchanged}"
    yield f"old answer: {line(outcome.old_answer, 400) or '(none)'}"
    yield f"new answer: {line(outcome.new_answer, 400) or '(none: the replay stopped first)'}"
    cost = "" if outcome.cost_change is None else f", cost: {outcome.cost_change:+z.4f} dollars"
    yield f"steps: {outcome.steps_change:+d}{cost}"


def _share(runs: Sequence["Attempt"]) -> str:
    return f"{sum(run.diverged for run in runs)} of {len(runs)}"


def _outcome_as_data(outcome: "Outcome") -> dict[str, object]:
    names = ("session_id", "diverged", "divergence", "old_answer", "new_answer", "steps_change", "cost_change")
    details = ("spent", "limited", "recorded", "runs", "baseline")
    data = {name: getattr(outcome, name) for name in (*names, *details)}
    return {**data, "start": _hit_as_data(outcome.start) if outcome.start else None}


COMMANDS = [diff, affected, replay]
