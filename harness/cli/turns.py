"""Showing a run to its end, and putting to a person whatever it pauses on."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from difflib import get_close_matches

from durable import Message, Pending, Result, Run, UsageError
from harness import Agent
from harness.cli import stdin
from harness.cli.flags import Flags
from harness.cli.output import CANCELLED, LIMIT, PAUSED, note, say, say_json
from harness.cli.screen import Screen

_EXIT = {"completed": 0, "paused": PAUSED, "limit": LIMIT, "cancelled": CANCELLED}


def skill(agent: Agent, text: str) -> list[Message] | None:
    """The input that `/name arguments` stands for. A slip is an error, and "/health is down" is just a prompt."""
    if not text.startswith("/"):
        return None
    name, *arguments = text.split(maxsplit=1)
    try:
        return agent.skill(name[1:], *arguments)
    except UsageError:
        names = [spelling for key, known in agent.snapshot.skills.items() for spelling in (key, known.name)]
        if not arguments or get_close_matches(name[1:], names, 1, 0.8):
            raise
        return None


def once(agent: Agent, start: Callable[[], Run[None]], flags: Flags, stream: bool, as_json: bool) -> int:
    """One run for `run` or `resume`, and its exit code."""
    if stream and as_json:
        raise UsageError("choose --stream or --json: both write to stdout")
    screen = Screen(
        agent.workdir, "none" if as_json else "markdown" if sys.stdout.isatty() else "raw" if stream else "none"
    )
    screen.remark(f"session {agent.session_id}")
    result = finish(agent, start(), screen, flags)
    if as_json:
        data = {name: getattr(result, name) for name in ("status", "text", "reason", "pending")}
        say_json({"session_id": agent.session_id, **data, "usage": asdict(result.usage), "cost": screen.cost})
    elif result.status in ("completed", "limit") and result.text and not screen.answered:
        say(result.text.removesuffix("\n"))
    if result.status == "paused":
        for pending in result.pending:
            screen.present(pending)
        where = "".join(f" --{name} ..." for name in ("app", "store") if getattr(flags, name))
        target = shlex.quote(agent.session_id) + where
        note(
            f"paused: decide with `harness approve {target}` or `harness deny {target}`, then `harness resume {target}`"
        )
    return _EXIT[result.status]


def finish(agent: Agent, run: Run[None], screen: Screen, flags: Flags) -> Result[None]:
    """Resume for as long as each pause can be decided here. Ctrl-C cancels the run; at a question it stays paused."""
    while True:
        try:
            with screen:
                for event in run:
                    screen.show(event)
        except KeyboardInterrupt:
            run.cancel()
        result = run.wait()
        undecided = tuple(item for item in result.pending if not _decide(agent, item, screen, flags))
        if result.status != "paused" or undecided:
            screen.summarise(result)
            return replace(result, pending=undecided)
        run = agent.resume()


def _decide(agent: Agent, pending: Pending, screen: Screen, flags: Flags) -> bool:
    if flags.yes and pending.kind == "approval":
        agent.approve(pending.call_id).wait()
        return True
    if not stdin.interactive():
        return False
    screen.present(pending)
    if pending.kind == "question":
        answer = _ask("Your answer: ")
        (agent.approve if answer else agent.deny)(pending.call_id, answer).wait()
    elif (answer := _ask("Allow? [y]es, [N]o, or say what to do instead: ")).lower() in ("y", "yes"):
        agent.approve(pending.call_id).wait()
    else:
        agent.deny(pending.call_id, "" if answer.lower() in ("n", "no") else answer).wait()
    return True


def _ask(question: str) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.output import create_output

    # Keys typed before the question was shown must not answer it.
    clear_typeahead(keyboard := create_input())
    with keyboard.raw_mode():
        while keyboard.read_keys():
            pass
    try:
        return PromptSession[str](input=keyboard, output=create_output(sys.stderr)).prompt(question).strip()
    except EOFError:
        raise KeyboardInterrupt from None
