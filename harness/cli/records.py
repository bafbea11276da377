"""The commands about stored sessions. None needs a model or a key, nor the session's workdir."""

import os
import time
from pathlib import Path
from typing import Any

import click

from harness.cli import stdin
from harness.cli.flags import STORE, Flags, as_json, session_id, with_flags
from harness.cli.output import line, note, say, say_json, table

_calls = click.argument("call_ids", metavar="[CALL_ID]...", nargs=-1)
_every = click.option("--all", "every", is_flag=True, help="Every call that is waiting.")


@click.command()
@click.option("--status", help="Only those that are paused, interrupted, failed, running, completed, ...")
@click.option("--prefix", default="", help="Only those whose id starts with this.")
@click.option("--limit", type=click.IntRange(0), metavar="N", help="At most N.")
@as_json
@with_flags(*STORE)
def sessions(flags: Flags, status: Any, prefix: str, limit: int | None, as_json: bool) -> None:
    """List sessions, the most recent first."""
    from harness.cli import host

    found = host.load(flags, tools=False).sessions(status=status, prefix=prefix, limit=limit).wait()
    if as_json:
        say_json(found)
    elif found:
        rows = [(s.id, s.status, time.strftime("%F %R", time.localtime(s.updated)), s.workdir) for s in found]
        table([("ID", "STATUS", "UPDATED", "WORKDIR"), *rows])
    else:
        note("no sessions")


@click.command()
@session_id
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write it as one self-contained page.")
@click.option("--full", is_flag=True, help="Show entry ids, and each tool call and result whole.")
@as_json
@with_flags(*STORE)
def show(flags: Flags, session_id: str, html: Path | None, full: bool, as_json: bool) -> None:
    """Print a session's transcript, and what it is waiting for."""
    from durable import Message, Op, Reply
    from harness.cli import calls, host

    h = host.load(flags, tools=False)
    agent = h.session(session_id).wait()
    if html:
        from harness import viewer

        page = Op(viewer.export(h, session_id)).wait()
        with open(html, "w", encoding="utf-8", opener=lambda path, mode: os.open(path, mode, 0o600)) as file:
            file.write(page)
        return note(f"wrote {html}")
    state, transcript = agent.state().wait(), agent.transcript().wait()
    if as_json:
        data = {name: getattr(state, name) for name in ("status", "reason", "workdir", "pending")}
        return say_json({"session_id": session_id, **data, "transcript": transcript})
    for turn in transcript:
        if full:
            say(f"[{turn.id}]")
        if isinstance(turn, Message):
            say("\n› " + turn.text.replace("\n", "\n› ") + "\n")
        elif isinstance(turn, Reply):
            if turn.text:
                say(turn.text)
            for call in turn.calls:
                whole = f"{line(call.name)}\n{calls.detail(call.name, call.arguments)}" if full else ""
                say(f"→ {whole or calls.title(call.name, call.arguments)}")
        else:
            text = turn.text.replace("\n", "\n    ") if full else line(turn.text, 100)
            say(f"  {'✗' if turn.is_error else '✓'} {text}")
    say(f"\n{state.status} in {line(state.workdir)}" + (f": {line(state.reason)}" if state.reason else ""))
    for item in state.pending:
        say(f"\ncall {item.call_id}\n{calls.request(item, Path(state.workdir))}")
    return None


@click.command()
@session_id
@_calls
@_every
@click.option("--answer", default="", help="Your answer, if the call is a question.")
@with_flags(*STORE)
def approve(flags: Flags, session_id: str, call_ids: tuple[str, ...], every: bool, answer: str) -> None:
    """Allow a waiting call. `harness resume` then acts on it."""
    _decide(flags, session_id, call_ids, every, True, answer)


@click.command()
@session_id
@_calls
@_every
@click.option("--reason", default="", help="What to tell the model.")
@with_flags(*STORE)
def deny(flags: Flags, session_id: str, call_ids: tuple[str, ...], every: bool, reason: str) -> None:
    """Refuse a waiting call. `harness resume` then tells the model."""
    _decide(flags, session_id, call_ids, every, False, reason)


def _decide(flags: Flags, session_id: str, call_ids: tuple[str, ...], every: bool, approved: bool, text: str) -> None:
    from harness.cli import calls, host

    agent = host.load(flags, tools=False).session(session_id).wait()
    waiting = {item.call_id: item for item in agent.state().wait().pending}
    if not call_ids and not waiting:
        raise click.ClickException(f"session {session_id!r} has no call that is waiting for a decision")
    if not call_ids and len(waiting) > 1 and not every:
        raise click.UsageError(f"{len(waiting)} calls are waiting: pass --all, or some of {' '.join(waiting)}")
    chosen = [waiting[id] for id in call_ids or waiting if id in waiting]
    if approved and not text and (questions := [item for item in chosen if item.kind == "question"]):
        raise click.UsageError(f"call {questions[0].call_id} is a question, so pass --answer: {questions[0].reason}")
    for call_id in call_ids or waiting:
        (agent.approve if approved else agent.deny)(call_id, text).wait()
        what = calls.title(item.name, item.arguments) if (item := waiting.get(call_id)) else call_id
        note(f"{'approved' if approved else 'denied'} {what}")


@click.command()
@session_id
@click.argument("new_id", required=False)
@with_flags(*STORE)
def fork(flags: Flags, session_id: str, new_id: str | None) -> None:
    """Copy a session under a new id, and print that id."""
    from harness.cli import host

    agent = host.load(flags, tools=False).session(session_id).wait()
    say(agent.fork(host.new_id() if new_id is None else new_id).wait().session_id)


@click.command()
@session_id
@click.argument("entry", type=int)
@with_flags(*STORE)
def withhold(flags: Flags, session_id: str, entry: int) -> None:
    """Hide from the model an entry that its provider rejects."""
    from harness.cli import host

    host.load(flags, tools=False).session(session_id).wait().withhold(entry).wait()
    note(f"withheld entry {entry}")


@click.command()
@click.argument("session_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--force", "-f", is_flag=True, help="Do not ask. Without a terminal, it never does.")
@with_flags(*STORE)
def delete(flags: Flags, session_ids: tuple[str, ...], force: bool) -> None:
    """Erase sessions, with those of their sub-agents."""
    from harness.cli import host

    h = host.load(flags, tools=False)
    agents = [h.session(id).wait() for id in dict.fromkeys(session_ids)]
    if stdin.interactive() and not force:
        click.confirm(f"Erase {line(', '.join(session_ids))} for good?", abort=True, err=True)
    for agent in agents:
        agent.delete().wait()
        note(f"deleted {line(agent.session_id)}")


COMMANDS = [sessions, show, approve, deny, fork, withhold, delete]
