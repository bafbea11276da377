"""The loop of `harness chat`."""

import logging

from prompt_toolkit import PromptSession

from durable import UsageError
from harness.cli import editing
from harness.cli.chatting import Chat
from harness.cli.errors import report
from harness.cli.output import note
from harness.cli.slash import COMMANDS
from harness.cli.steering import Warnings
from harness.cli.waking import Prompt

_RESERVED = ("/compact", "/resume", "/skills", "/help", "/exit")  # A skill takes the place of any other command.


def converse(chat: Chat) -> None:
    """Read and answer until the user leaves. An error or Ctrl-C ends the turn alone."""
    prompt = Prompt(_editor(chat), chat)
    logging.lastResort = Warnings(chat.line)
    chat.greet()
    while True:
        try:
            typed = prompt.read()
            if typed.strip():
                _obey(chat, typed)
        except EOFError:
            break
        except KeyboardInterrupt:
            pass
        except Exception as error:
            report(error)
    if chat.agent.state().wait().status != "idle":
        note(chat.opener.how_to_carry_on(chat.agent))


def _obey(chat: Chat, typed: str) -> None:
    name, *rest = typed.split(maxsplit=1)
    words = "".join(rest).strip()
    if name == "/quit":
        name = "/exit"
    is_a_skill = name in chat.skills() and name not in _RESERVED
    if typed.startswith("/") and name in COMMANDS and not is_a_skill:
        if words and not COMMANDS[name].arguments:
            raise UsageError(f"{name} takes no arguments")
        COMMANDS[name].act(chat, words)
    else:
        chat.send(typed, COMMANDS)


def _editor(chat: Chat) -> PromptSession[str]:
    about = {name: command.about for name, command in COMMANDS.items()}
    completer = editing.Completions(lambda: about | chat.skills(), chat.agent.workdir)
    return PromptSession(
        history=chat.history, completer=completer, key_bindings=editing.keys(), reserve_space_for_menu=4
    )
