"""The commands that go over many stored sessions at once. None needs a model or a key."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from harness.cli import stdin, values
from harness.cli.flags import STORE, Flags, as_json, by_age, by_meta, by_prefix, do_not_ask, with_flags
from harness.cli.output import line, note, say_json, table

if TYPE_CHECKING:
    from durable import Pending, SessionInfo
    from harness import Harness

_limit = click.option("--limit", type=click.IntRange(0), metavar="N", help="At most N sessions.")


@click.command()
@click.option("--status", help="Only those that are paused, interrupted, failed, running, completed, ...")
@by_prefix
@by_meta
@by_age
@_limit
@as_json
@with_flags(*STORE)
def sessions(
    flags: Flags,
    status: Any,
    prefix: str,
    where: dict[str, str],
    before: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List sessions, the most recent first."""
    from harness.cli import calls, host

    h = host.for_records(flags)
    found = h.sessions(status=status, prefix=prefix, where=values.parsed(where), before=before, limit=limit).wait()
    waits = _waits(h, found)
    if as_json:
        say_json([{**asdict(info), "waits": waits.get(info.id, [])} for info in found])
        return
    rows = [
        (
            info.id,
            info.status,
            values.moment(info.updated),
            info.workdir,
            values.shown(info.meta),
            line(info.title, 60),
            "; ".join(map(calls.wait, waits.get(info.id, ()))),
        )
        for info in found
    ]
    _say_table(("ID", "STATUS", "UPDATED", "WORKDIR", "META", "TITLE", "WAITS"), rows, "no sessions")


def _waits(h: "Harness", found: Sequence["SessionInfo"]) -> dict[str, list["Pending"]]:
    """What sessions wait for, other than people, by id. Only a log has that, so no more logs are read than need be."""
    waits = {}
    for info in found:
        if info.wakes is not None:
            state = h.session(info.id, missing_ok=True).wait().state().wait()
            waits[info.id] = [item for item in state.pending if not item.needs_person]
    return waits


@click.command()
@by_prefix
@by_meta
@_limit
@as_json
@with_flags(*STORE)
def pending(flags: Flags, prefix: str, where: dict[str, str], limit: int | None, as_json: bool) -> None:
    """List the calls that wait for a person, the newest first."""
    from harness.cli import calls, host

    found = host.for_records(flags).pending(prefix=prefix, where=values.parsed(where), limit=limit).wait()
    if as_json:
        say_json(found)
        return
    rows = [
        (call.session_id, call.call_id, values.shown(call.session.meta), calls.title(call.name, call.arguments))
        for call in found
    ]
    _say_table(("ID", "CALL_ID", "META", "CALL"), rows, "no call is waiting")


@click.command()
@click.option("--by", metavar="KEY", help="One row for each value of this key of meta.")
@values.time_option("--since", "From this date or time.")
@values.time_option("--before", "Up to this date or time.")
@as_json
@with_flags(*STORE)
def usage(flags: Flags, by: str | None, since: datetime | None, before: datetime | None, as_json: bool) -> None:
    """Show the tokens that were spent, and their list price."""

    from harness.cli import host

    bills = host.for_records(flags).usage(by=by, since=since, before=before).wait()
    if as_json:
        say_json([{"value": value, **asdict(bill)} for value, bill in bills.items()])
        return
    rest = "(others)" if by else "(all)"
    rows = [
        (
            rest if value is None else values.as_typed(value),
            f"{bill.input_tokens:,}",
            f"{bill.output_tokens:,}",
            f"${bill.cost:,.4f}",
            f"{bill.unpriced_tokens:,}" if bill.unpriced_tokens else "",
        )
        for value, bill in bills.items()
    ]
    _say_table(((by or "sessions").upper(), "IN", "OUT", "COST", "UNPRICED"), rows, "nothing was spent")


@click.command()
@by_meta
@by_age
@click.option(
    "--keep",
    metavar="KEY",
    multiple=True,
    default=["tenant"],
    help="A key of meta whose values stay in the bill. Repeatable. Default: tenant.",
)
@do_not_ask
@with_flags(*STORE)
def erase(flags: Flags, where: dict[str, str], before: datetime | None, keep: tuple[str, ...], force: bool) -> None:
    """Erase the sessions that match, and all that names their owners."""
    if not where and before is None:
        raise click.UsageError("say what to erase, with --where or --before")
    from harness.cli import host

    h = host.for_records(flags)
    meta = values.parsed(where)
    which = "sessions"
    if meta:  # As JSON, so that the number 42 is not taken for the text "42".
        which += f" with {json.dumps(meta, ensure_ascii=False)}"
    if before:
        which += f" that last ran before {before}"
    if stdin.interactive() and not force:
        count = len(h.sessions(where=meta, before=before).wait())
        click.confirm(f"Erase all {line(which)} ({count:,} now) for good?", abort=True, err=True)
    erased = h.erase(where=meta, before=before, keep=keep).wait()
    note(f"erased {which}: {len(erased):,}")


def _say_table(headings: tuple[str, ...], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """A column with nothing in it is left out."""
    if not rows:
        note(if_empty)
        return
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    table(zip(*columns, strict=True))


COMMANDS = [sessions, pending, usage, erase]
