"""The commands about a stored session. None needs a model or a key, nor the session's workdir."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from harness.cli import stdin, values
from harness.cli.flags import STORE, Flags, as_json, do_not_ask, session_id, with_flags
from harness.cli.output import line, note, say, say_json

_calls = click.argument("call_ids", metavar="[CALL_ID]...", nargs=-1)
_every = click.option("--all", "every", is_flag=True, help="Every call that is waiting.")


@click.command()
@session_id
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write it as one self-contained page.")
@click.option("--force", "-f", is_flag=True, help="Replace the file that --html names, if it exists.")
@click.option("--full", is_flag=True, help="Show entry ids, and each tool call and result whole.")
@as_json
@with_flags(*STORE)
def show(flags: Flags, session_id: str, html: Path | None, force: bool, full: bool, as_json: bool) -> None:
    """Print a session's transcript, and what it is waiting for."""
    from harness.cli import history, host
    from harness.workdir import remote_root

    if html:
        _write_page(flags, session_id, html, force=force)
        return
    h = host.for_records(flags)
    session = h.session(session_id).wait()
    info = session.info().wait()
    state = session.state().wait()
    log = session.log().wait()
    if not as_json:
        history.show(session, info, log, state, h.options, full=full)
        return
    say_json(
        {
            "session_id": session_id,
            "title": info.title,
            "meta": info.meta,
            "origin": info.origin,
            "status": state.status,
            "reason": state.reason,
            "workdir": state.workdir,
            "remote_root": remote_root(log),
            "pending": state.pending,
            "decisions": history.decisions(log),
            "transcript": log.transcript(),
        }
    )


def _write_page(flags: Flags, session_id: str, path: Path, *, force: bool) -> None:
    from harness import viewer
    from harness.cli import host

    page = viewer.export(host.for_records(flags), session_id).wait()
    if path.is_file() and path.stat().st_size and not force:
        if not stdin.interactive():
            raise click.UsageError(f"{path} exists: name another file, or pass --force")
        click.confirm(f"Replace {line(str(path))}?", abort=True, err=True)
    with open(path, "w", encoding="utf-8", opener=_open_privately) as file:
        file.write(page)
    note(f"wrote {path}")


def _open_privately(path: str, mode: int) -> int:
    return os.open(path, mode, 0o600)


@click.command()
@session_id
@_calls
@_every
@click.option("--answer", default="", help="Your answer, if the call is a question.")
@values.pairs_option("--set", "edits", metavar="NAME=VALUE", help="Change this argument of the call.")
@with_flags(*STORE)
def approve(
    flags: Flags, session_id: str, call_ids: tuple[str, ...], every: bool, answer: str, edits: dict[str, str]
) -> None:
    """Allow a waiting call. `harness resume` then acts on it."""
    _decide(flags, session_id, call_ids, every=every, approved=True, text=answer, edits=edits)


@click.command()
@session_id
@_calls
@_every
@click.option("--reason", default="", help="What to tell the model.")
@with_flags(*STORE)
def deny(flags: Flags, session_id: str, call_ids: tuple[str, ...], every: bool, reason: str) -> None:
    """Refuse a waiting call. `harness resume` then tells the model."""
    _decide(flags, session_id, call_ids, every=every, approved=False, text=reason, edits={})


def _decide(
    flags: Flags,
    session_id: str,
    call_ids: Sequence[str],
    *,
    every: bool,
    approved: bool,
    text: str,
    edits: Mapping[str, str],
) -> None:
    from harness.cli import calls, host

    session = host.stored_session(flags, session_id)
    waiting = {pending.call_id: pending for pending in session.state().wait().pending if pending.needs_person}
    if not call_ids:
        if not waiting:
            raise click.ClickException(f"session {session_id!r} has no call that is waiting for a decision")
        if len(waiting) > 1 and not every:
            raise click.UsageError(f"{len(waiting)} calls are waiting: pass --all, or some of {' '.join(waiting)}")
        call_ids = list(waiting)
    if edits and len(call_ids) > 1:
        raise click.UsageError(f"--set changes one call: name one of {' '.join(call_ids)}")
    for call_id, pending in waiting.items():
        if call_id in call_ids and pending.kind == "question" and approved and not text:
            raise click.UsageError(f"call {call_id} is a question, so pass --answer: {pending.reason}")

    for call_id in call_ids:
        asked = waiting.get(call_id)
        changed = _changed_arguments(edits, asked.arguments if asked else {})
        what = calls.title(asked.name, asked.arguments | changed) if asked else call_id
        if approved:
            session.approve(call_id, text, arguments=changed, by=host.user()).wait()
            note(f"approved {what}")
        else:
            session.deny(call_id, text, by=host.user()).wait()
            note(f"denied {what}")


def _changed_arguments(edits: Mapping[str, str], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that is text stays text, even if what was typed looks like JSON."""
    return {
        name: text if isinstance(arguments.get(name), str) else values.value_of(text) for name, text in edits.items()
    }


@click.command()
@click.argument("address")
@click.argument("data", metavar="[JSON]", default="null")
@with_flags(*STORE)
def signal(flags: Flags, address: str, data: str) -> None:
    """Send a signal to the call that gave out this address. With - for JSON, it is read from stdin.

    It prints accepted, repeat or over. For over, the exit code is 1.
    """
    from harness.cli import host

    try:
        value = json.loads(stdin.read(asked=True, optional=False) if data == "-" else data)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"the data is not JSON ({error}): write text in quotes, as '\"done\"'") from None
    delivery = host.for_records(flags).signal(address, value).wait()
    say(delivery)
    if delivery == "over":
        raise click.ClickException("that call has ended, or its wait has timed out, so nothing starts")


@click.command()
@session_id
@click.argument("new_id", required=False)
@with_flags(*STORE)
def fork(flags: Flags, session_id: str, new_id: str | None) -> None:
    """Copy a session under a new id, and print that id."""
    from harness.cli import host

    if new_id is None:
        new_id = host.new_id()
    host.stored_session(flags, session_id).fork(new_id).wait()
    say(new_id)


@click.command()
@session_id
@click.argument("entry", type=int, required=False)
@click.option("--files", is_flag=True, help="Put the files back too. The session must have run with --checkpoints.")
@with_flags(*STORE)
def rewind(flags: Flags, session_id: str, entry: int | None, files: bool) -> None:
    """Take a session back to an entry, or to before its last input."""
    from harness.cli import host, rewinding
    from harness.workdir import has_checkpoints

    session = host.stored_session(flags, session_id)
    log = session.log().wait()
    if files and not has_checkpoints(log):
        raise click.UsageError("this session has no checkpoints: start one with --checkpoints")
    if entry is None:
        entry = rewinding.last_run(log).id
    undo = rewinding.rewind(session, entry, files=files).wait()
    options = (" --files" if files else "") + flags.to_find_a_session()
    note(f"To undo: harness rewind {line(shlex.quote(session_id))} {undo}{options}")


@click.command()
@session_id
@click.argument("entry", type=int)
@with_flags(*STORE)
def withhold(flags: Flags, session_id: str, entry: int) -> None:
    """Hide from the model an entry that its provider rejects."""
    from harness.cli import host

    host.stored_session(flags, session_id).withhold(entry).wait()
    note(f"withheld entry {entry}")


@click.command()
@click.argument("session_ids", metavar="ID...", nargs=-1, required=True)
@do_not_ask
@with_flags(*STORE)
def delete(flags: Flags, session_ids: tuple[str, ...], force: bool) -> None:
    """Erase sessions, with those of their sub-agents."""
    from harness.cli import host

    h = host.for_records(flags)
    # All are looked up first, so that one misspelt id erases nothing.
    doomed = [h.session(name).wait() for name in dict.fromkeys(session_ids)]
    if stdin.interactive() and not force:
        click.confirm(f"Erase {line(', '.join(session_ids))} for good?", abort=True, err=True)
    for session in doomed:
        session.delete().wait()
        note(f"deleted {line(session.session_id)}")


COMMANDS = [show, approve, deny, signal, fork, rewind, withhold, delete]
