"""How a stored session reads."""

from pathlib import Path

from durable import Log, Message, Reply, State, ToolResult
from harness import Options
from harness.cli import calls
from harness.cli.output import line, say


def show(log: Log, state: State, options: Options, *, full: bool) -> None:
    """Print the transcript, and then where the session stands. `full` adds entry ids, and cuts nothing."""
    for turn in log.transcript():
        if full:
            say(f"[{turn.id}]")
        match turn:
            case Message():
                say("\n› " + turn.text.replace("\n", "\n› ") + "\n")
            case Reply():
                _show_reply(turn, full)
            case ToolResult():
                _show_result(turn, full)
    for call in log.open_calls.values():
        if log.may_have_acted(call.call_id):
            say(f"  … {calls.title(call.name, call.arguments)} has started, and has no result yet")

    standing = f"{state.status} in {line(state.workdir)}"
    if state.reason:
        standing += f": {line(state.reason)}"
    say(f"\n{standing}")
    for pending in state.pending:
        say(f"\ncall {pending.call_id}\n{calls.request(pending, Path(state.workdir), options)}")


def _show_reply(reply: Reply, full: bool) -> None:
    if reply.text:
        say(reply.text)
    for call in reply.calls:
        if full:
            say(f"→ {line(call.name)}\n{calls.detail(call.name, call.arguments)}")
        else:
            say(f"→ {calls.title(call.name, call.arguments)}")


def _show_result(result: ToolResult, full: bool) -> None:
    mark = "✗" if result.is_error else "✓"
    if full:
        text = result.text.replace("\n", "\n    ")
    else:
        text = line(result.text, 100)
    say(f"  {mark} {text}")
