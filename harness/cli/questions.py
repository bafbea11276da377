"""Putting a pending call to the person at the terminal."""

import sys

from durable import Pending
from harness import Agent
from harness.cli import always, calls, host, planning, standard, stdin
from harness.cli.always import Allowance
from harness.cli.flags import Flags
from harness.cli.output import note
from harness.cli.screen import Screen


def decide(agent: Agent, pending: Pending, screen: Screen, flags: Flags) -> bool:
    """Commit a decision on the call. False if nobody is there to make one."""
    in_sandbox = standard.is_sandboxed(agent.log(lazy=True).wait())
    offer = None if flags.app else Allowance.covering(pending, in_sandbox=in_sandbox)
    is_waived = flags.yes and pending.kind == "approval" and (bool(flags.app) or not planning.would_end(pending))
    # A call of the same step may have paused before the person said "always" to another.
    if is_waived or (offer and offer in always.allowed_in(agent.workdir)):
        agent.approve(pending.call_id, by=host.user()).wait()
        return True
    if not stdin.interactive():
        return False
    screen.make_way()
    screen.present(pending)
    try:
        if pending.kind == "question":
            text = _ask("Your answer: ")
            approved = bool(text)
        else:
            approved, text = _verdict(offer, agent)
    except EOFError:  # Ctrl-D, or a terminal that has closed. Neither is an answer.
        return False
    if approved:
        agent.approve(pending.call_id, text, by=host.user()).wait()
    else:
        agent.deny(pending.call_id, text, by=host.user()).wait()
    return True


def confirm(question: str) -> bool:
    try:
        return _ask(f"{question} [y]es, [N]o: ").lower() in ("y", "yes")
    except EOFError:
        raise KeyboardInterrupt from None


def _verdict(offer: Allowance | None, agent: Agent) -> tuple[bool, str]:
    """Whether the person approves, and their reason to refuse."""
    choices = "[y]es, [N]o"
    if offer:
        choices = "[y]es, [a]lways, [N]o"
        note(calls.exact(f"Always allows, in {agent.workdir}, {offer}"))
    while True:
        answer = _ask(f"Allow? {choices}, or say what to do instead: ")
        match answer.lower():
            case "y" | "yes":
                return True, ""
            case "n" | "no":
                return False, ""
            case "a" | "always" | "always allow" if offer:
                always.remember(agent.workdir, offer)
                return True, ""
            case "a" | "always" | "always allow":
                note("This cannot be allowed for good: it has to be asked about each time.")
            case _:
                return False, answer


def _ask(question: str) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.output import create_output

    from harness.cli.editing import ESCAPE_SECONDS

    keys = KeyBindings()

    @keys.add("escape")
    def act_as_ctrl_c(event: KeyPressEvent) -> None:
        event.app.exit(exception=KeyboardInterrupt)

    # Keys typed before the question was shown must not answer it.
    keyboard = create_input()
    clear_typeahead(keyboard)
    with keyboard.raw_mode():
        while keyboard.read_keys():
            pass
    editor = PromptSession[str](input=keyboard, output=create_output(sys.stderr), key_bindings=keys)
    editor.app.ttimeoutlen = editor.app.timeoutlen = ESCAPE_SECONDS
    return editor.prompt(question).strip()
