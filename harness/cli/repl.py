"""The loop of `harness chat`."""

import shlex
from collections.abc import Mapping
from contextlib import suppress

from platformdirs import user_state_path
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings

from durable import Reply, UsageError
from harness import Agent
from harness.cli import turns
from harness.cli.errors import report
from harness.cli.flags import Flags
from harness.cli.output import line, note, table
from harness.cli.screen import Screen

_COMMANDS = {
    "/compact": "Summarise the older history",
    "/resume": "Carry on a paused, failed or interrupted turn",
    "/skills": "List the skills; /NAME [ARGUMENTS] loads one",
    "/help": "Show this. Alt-Enter adds a line, and Ctrl-C stops the turn",
    "/exit": "Leave, as Ctrl-D does",
}


def converse(agent: Agent, flags: Flags) -> None:
    """Read and answer until the user leaves. An error or Ctrl-C ends the turn alone."""
    skills = {f"/{line(key)}": line(skill.description, 70) for key, skill in agent.snapshot.skills.items()}
    editor, screen = _editor(skills | _COMMANDS), Screen(agent.workdir, "markdown")
    screen.remark(f"session {agent.session_id} · {agent.model.name} · {agent.workdir} · /help")
    log = agent.log().wait()
    if last := next((entry for entry in log.backwards() if isinstance(entry, Reply)), None):
        screen.show(last)
    if log.unfinished:
        screen.remark("the last turn is unfinished: /resume carries it on, and new input drops it", "yellow")
    while True:
        try:
            match text := editor.prompt("› ").strip():
                case "":
                    pass
                case "/exit" | "/quit":
                    break
                case "/help":
                    table(_COMMANDS.items())
                case "/skills":
                    table(skills.items() or [["There are none. `harness init` writes one to start from."]])
                case _:
                    _turn(agent, text, flags)
        except EOFError:
            break
        except KeyboardInterrupt:
            pass
        except Exception as error:
            report(error)
    if agent.state().wait().status != "idle":
        note(f"To carry on: harness chat --session {shlex.quote(agent.session_id)}")


def _turn(agent: Agent, text: str, flags: Flags) -> None:
    screen = Screen(agent.workdir, "markdown")
    if text == "/compact":
        with screen:
            screen.show(agent.compact().wait())
        return
    name = text.split()[0]
    if text == "/resume":
        run = agent.resume()
    elif name in _COMMANDS:
        raise UsageError(f"{name} takes no arguments")
    else:
        run = agent.run(turns.skill(agent, text) or text)
    try:
        turns.finish(agent, run, screen, flags)
    except KeyboardInterrupt:
        agent.cancel().wait()
        screen.remark("stopped: cancelled", "yellow")


def _editor(commands: Mapping[str, str]) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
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
