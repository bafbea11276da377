"""The loop of `harness chat`."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from platformdirs import user_state_path
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from durable import Pending, Reply, UsageError
from harness import Agent, Skill
from harness.cli import turns
from harness.cli.errors import report
from harness.cli.flags import Flags
from harness.cli.output import line, note, table
from harness.cli.screen import Screen
from harness.cli.waking import Prompt

_COMMANDS = {
    "/compact": "Summarise the older history; /compact WORDS says what to keep",
    "/resume": "Carry on a paused, failed or interrupted turn",
    "/skills": "List the skills; /NAME [ARGUMENTS] loads one",
    "/help": "Show this. Alt-Enter adds a line, and Ctrl-C stops the turn",
    "/exit": "Leave, as Ctrl-D does",
}
_UNFINISHED = "the last turn is unfinished: /resume carries it on, and new input drops it"


def converse(agent: Agent, flags: Flags) -> None:
    """Read and answer until the user leaves. An error or Ctrl-C ends the turn alone."""
    usable = agent.snapshot.library.usable
    skills = {f"/{line(key)}": _about(skill) for key, skill in usable.items() if skill.user_invocable}
    prompt = Prompt(_editor(skills | _COMMANDS), agent, flags)
    _greet(agent)
    while True:
        try:
            text = prompt.read().strip()
            if text in ("/exit", "/quit"):
                break
            if text == "/help":
                table(_COMMANDS.items())
            elif text == "/skills":
                table(skills.items() or [["There are none. `harness init` writes one to start from."]])
            elif text:
                _turn(agent, text, flags)
        except EOFError:
            break
        except KeyboardInterrupt:
            pass
        except Exception as error:
            report(error)
    if agent.state().wait().status != "idle":
        note(f"To carry on: harness chat --session {shlex.quote(agent.session_id)}")


def _about(skill: Skill) -> str:
    return f"{line(skill.argument_hint, 40)}  {line(skill.description, 70)}".strip()


def _greet(agent: Agent) -> None:
    """Say which session this is, and where it was left."""
    screen = Screen(agent, "markdown")
    screen.remark(f"session {agent.session_id} · {agent.model.name} · {agent.workdir} · /help")
    log = agent.log(lazy=True).wait()
    for entry in log.backwards():
        if isinstance(entry, Reply):
            screen.show(entry)
            break
    screen.list_waits(log.pending)
    if log.unfinished and not _only_waits(log.pending):
        screen.remark(_UNFINISHED, "yellow")


def _turn(agent: Agent, text: str, flags: Flags) -> None:
    screen = Screen(agent, "markdown")
    first_word = text.split()[0]
    if first_word == "/compact":
        focus = text.removeprefix(first_word).strip()
        with screen:
            screen.show(agent.compact(focus).wait())
        return
    if text == "/resume":
        run = agent.resume(allow_changes=flags.allow_changes)
    elif first_word in _COMMANDS:
        raise UsageError(f"{first_word} takes no arguments")
    else:
        run = agent.run(turns.skill(agent, text) or text)
    try:
        result = turns.finish(agent, run, screen, flags)
    except KeyboardInterrupt:
        agent.cancel().wait()
        screen.remark(f"stopped: {agent.state().wait().status}", "yellow")
        return
    if result.status == "paused" and not _only_waits(result.pending):
        screen.remark(_UNFINISHED, "yellow")


def _only_waits(pending: Sequence[Pending]) -> bool:
    """New input drops none of these, and they need nothing from the user."""
    return bool(pending) and not any(item.needs_person for item in pending)


def _editor(commands: Mapping[str, str]) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    completer = WordCompleter(list(commands), meta_dict=commands, sentence=True)
    return PromptSession(history=_history(), completer=completer, key_bindings=keys, reserve_space_for_menu=4)


def _history() -> FileHistory | None:
    path = user_state_path("pigo-harness") / "history"
    with suppress(OSError):  # A read-only home folder costs the history, not the chat.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.chmod(0o600)
        return FileHistory(path)
    return None
