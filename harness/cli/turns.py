"""Showing a run to its end, and putting to a person whatever it pauses on."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from difflib import get_close_matches

from durable import Handle, HarnessError, Message, Pending, Result, Run, UsageError
from durable.stores import Directory
from harness import Agent
from harness.cli import questions
from harness.cli.flags import Flags
from harness.cli.output import CANCELLED, LIMIT, PAUSED, line, note, say, say_json
from harness.cli.screen import Screen, TextMode

_TITLE_WIDTH = 60
_EXIT = {"completed": 0, "paused": PAUSED, "limit": LIMIT, "cancelled": CANCELLED}


def is_command(text: str) -> bool:
    """Whether it starts with a slash, and not with a path."""
    if not text.startswith("/"):
        return False
    first_word = text.split()[0]
    return first_word == "/" or ("/" not in first_word[1:] and not os.path.lexists(first_word))


def skill(agent: Agent, text: str, commands: Iterable[str] = ()) -> list[Message] | None:
    """The input that `/name arguments` stands for, or None for a prompt. A slip is an error, and is not paid for."""
    if not text.startswith("/"):
        return None
    command, *arguments = text.strip().split(maxsplit=1)
    skills = [f"/{name}" for key, known in agent.snapshot.skills.items() for name in (key, known.name)]
    try:
        return agent.skill(command.removeprefix("/"), *arguments)
    except UsageError:
        if command in skills:
            raise
    near = get_close_matches(command, [*skills, *commands], n=1, cutoff=0.7)
    is_a_scoped_skill = ":" in command and bool(near)  # As in `/apps/web:deplyo`.
    if not is_command(text) and not is_a_scoped_skill:
        return None
    advice = f"did you mean {near[0]}?" if near else "to send it as a prompt, put a space before it"
    raise UsageError(f"there is no command or skill {command}: {advice}")


def once(agent: Agent, start: Callable[[], Run[None]], flags: Flags, stream: bool, as_json: bool) -> int:
    """One run for `run` or `resume`, and its exit code."""
    screen = Screen(agent, _text_mode(stream, as_json))
    screen.remark(f"session {agent.session_id}")
    try:
        result = finish(agent, start(), screen, flags)
    except KeyboardInterrupt:
        state = agent.state().wait()
        if state.status == "paused" and _for_people(state.pending):
            _say_how_to_decide(agent.session_id, flags)
        raise

    if as_json:
        say_json(
            {
                "session_id": agent.session_id,
                "status": result.status,
                "text": result.text,
                "reason": result.reason,
                "pending": result.pending,
                "usage": asdict(result.usage),
                "cost": screen.cost,
            }
        )
    elif result.status in ("completed", "limit") and result.text and not screen.answered:
        say(result.text.removesuffix("\n"))
    if undecided := _for_people(result.pending):
        for pending in undecided:
            screen.present(pending)
        _say_how_to_decide(agent.session_id, flags)
    elif result.pending:
        note(f"waiting: once that has come, {_resume_command(agent.session_id, flags)} carries it on")
    return _EXIT[result.status]


def finish(agent: Agent, run: Run[None], screen: Screen, flags: Flags) -> Result[None]:
    """Resume for as long as each pause can be decided here. Ctrl-C cancels the run; at a question it stays paused.

    The result's `pending` has what is undecided, and every wait for a signal or a time, in the background too.
    """
    screen.recall()
    while True:
        result = _watch(run, screen)
        asked = _for_people(result.pending)
        undecided = [pending for pending in asked if not questions.decide(agent, pending, screen, flags)]
        waits = [pending for pending in agent.log(lazy=True).wait().pending if not pending.needs_person]
        if result.status != "paused" or undecided or (waits and not asked):
            result = replace(result, pending=(*undecided, *waits))
            screen.summarise(result)
            return result
        run = agent.resume()


def _for_people(pending: Sequence[Pending]) -> list[Pending]:
    return [item for item in pending if item.needs_person]


def _watch(run: Run[None], screen: Screen) -> Result[None]:
    try:
        with screen.working(stop=run.cancel):
            for event in run:
                screen.show(event)
                if isinstance(event, Message) and event.injection is None:
                    _give_title(run.agent)
    except KeyboardInterrupt:
        run.cancel()
        result = run.wait()
        screen.catch_up(run.agent.log(lazy=True).wait())
        return result
    return run.wait()


def _give_title(session: Handle) -> None:
    """From the first input as it was stored, which is after keys were blanked and middleware had its say."""
    with suppress(HarnessError):  # The run is still going, and has to be watched.
        if isinstance(session.store, Directory) and not session.info().wait().title:
            first = next(turn for turn in session.transcript().wait() if isinstance(turn, Message))
            session.rename(line(first.text.strip().partition("\n")[0], _TITLE_WIDTH)).wait()


def _text_mode(stream: bool, as_json: bool) -> TextMode:
    if stream and as_json:
        raise UsageError("choose --stream or --json: both write to stdout")
    if as_json:
        return "none"
    if sys.stdout.isatty():
        return "markdown"
    if stream:
        return "raw"
    return "none"


def _resume_command(session_id: str, flags: Flags) -> str:
    return f"`harness resume {shlex.quote(session_id)}{flags.to_run_a_session()}`"


def _say_how_to_decide(session_id: str, flags: Flags) -> None:
    target = shlex.quote(session_id) + flags.to_find_a_session()
    resume = _resume_command(session_id, flags)
    note(f"paused: decide with `harness approve {target}` or `harness deny {target}`, then {resume}")
