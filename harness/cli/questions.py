"""Putting a pending call to the person at the terminal."""

import sys

from durable import Handle, Pending
from harness.cli import host, stdin
from harness.cli.flags import Flags
from harness.cli.screen import Screen


def decide(session: Handle, pending: Pending, screen: Screen, flags: Flags) -> bool:
    """Commit a decision on the call. False if nobody is there to make one."""
    if flags.yes and pending.kind == "approval":
        session.approve(pending.call_id, by=host.user()).wait()
        return True
    if not stdin.interactive():
        return False
    screen.present(pending)
    try:
        approved, text = _verdict(pending)
    except EOFError:  # Ctrl-D, or a terminal that has closed. Neither is an answer.
        return False
    if approved:
        session.approve(pending.call_id, text, by=host.user()).wait()
    else:
        session.deny(pending.call_id, text, by=host.user()).wait()
    return True


def _verdict(pending: Pending) -> tuple[bool, str]:
    """Whether the person approves, and their answer or their reason to refuse."""
    if pending.kind == "question":
        answer = _ask("Your answer: ")
        return bool(answer), answer
    answer = _ask("Allow? [y]es, [N]o, or say what to do instead: ")
    if answer.lower() in ("y", "yes"):
        return True, ""
    if answer.lower() in ("n", "no"):
        return False, ""
    return False, answer


def _ask(question: str) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.output import create_output

    # Keys typed before the question was shown must not answer it.
    keyboard = create_input()
    clear_typeahead(keyboard)
    with keyboard.raw_mode():
        while keyboard.read_keys():
            pass
    return PromptSession[str](input=keyboard, output=create_output(sys.stderr)).prompt(question).strip()
