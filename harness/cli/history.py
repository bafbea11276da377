"""How a stored session reads."""

from pathlib import Path

from durable import (
    Decision,
    Detached,
    Forked,
    Handle,
    Log,
    Message,
    Progress,
    Reply,
    RunEnded,
    SessionInfo,
    Setup,
    State,
    ToolResult,
)
from harness import Options, as_meant
from harness.cli import calls, values
from harness.cli.output import line, say
from harness.workdir import remote_root


def show(session: Handle, info: SessionInfo, log: Log, state: State, options: Options, *, full: bool) -> None:
    """Print the transcript, and then where the session stands. `full` adds entry ids, and cuts nothing."""
    if info.title:
        say(line(info.title))
    if info.meta:
        say(line(values.shown(info.meta)))
    turns = {turn.id for turn in log.transcript()}
    entries = list(log.backwards())[::-1]
    detached = {entry.call_id for entry in entries if isinstance(entry, Detached)}
    misses = {miss.entry_id: miss for entry in entries if isinstance(entry, RunEnded) for miss in entry.cache_misses}
    tools = {name for entry in entries if isinstance(entry, Setup) for name in entry.tools}
    for entry in entries:
        if full and entry.id in turns:
            say(f"[{entry.id}]")
        match entry:
            case Message() if entry.id in turns:
                say("\n› " + entry.text.replace("\n", "\n› ") + "\n")
            case Reply():
                if miss := misses.get(entry.id):
                    say(f"  · {miss.tokens:,} tokens missed the cache: {line(miss.reason)}")
                _show_reply(entry, tools, full)
            case Progress():
                say(f"  … {line(entry.text, None if full else 100)}")
            case ToolResult(late=0) if entry.call_id in detached:
                say(f"  … {line(entry.name)} goes on in the background")
            case ToolResult():
                _show_result(entry, full)
            case Decision():
                _show_decision(entry)
            case Forked():
                say(f"\nforked here from {line(entry.origin)}")
    for made in log.open_calls.values():
        call = as_meant(made, tools)
        if log.may_have_acted(call.call_id):
            say(f"  … {calls.title(call.name, call.arguments)} has started, and has no result yet")

    standing: str = state.status
    if state.workdir:
        standing += f" in {place(log, state.workdir)}"
    if state.reason:
        standing += f": {line(state.reason)}"
    say(f"\n{standing}")
    for pending in state.pending:
        if pending.needs_person:
            say(f"\ncall {pending.call_id}\n{calls.request(pending, session, log, Path(state.workdir), options)}")
        else:
            say(f"\n… {calls.wait(pending)}")


def place(log: Log, workdir: str | Path) -> str:
    """Where the session's files are. For one with a remote workspace, `workdir` is only a folder of the host's."""
    root = remote_root(log)
    return line(f"{root} (remote)" if root else str(workdir))


def decisions(log: Log) -> list[Decision]:
    """Those of the active conversation, oldest first."""
    return [entry for entry in log.backwards() if isinstance(entry, Decision)][::-1]


def _show_decision(decision: Decision) -> None:
    verdict = "denied"
    if decision.approved:
        verdict = "answered" if decision.pending.kind == "question" else "approved"
    text = f"{decision.pending.name} {verdict}"
    if decision.by:
        text += f" by {decision.by}"
    text += f" at {values.moment(decision.at)}"
    if decision.arguments:
        text += f", with {values.shown(decision.arguments)}"
    say(f"  · {line(text)}")


def _show_reply(reply: Reply, tools: set[str], full: bool) -> None:
    if reply.text:
        say(reply.text)
    for made in reply.calls:
        call = as_meant(made, tools)
        if full:
            say(f"→ {line(call.name)}\n{calls.detail(call.name, call.arguments)}")
        else:
            say(f"→ {calls.title(call.name, call.arguments)}")


def _show_result(result: ToolResult, full: bool) -> None:
    mark = "✗" if result.is_error else "✓"
    if result.late:
        mark += f" {line(result.name)}, from the background:"
    if full:
        text = result.text.replace("\n", "\n    ")
    else:
        text = line(result.text, 100)
    say(f"  {mark} {text}")
