"""A chat: its session, and the turns that it takes."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from durable import (
    AnthropicModel,
    Message,
    Model,
    OpenAIChatModel,
    OpenAIModel,
    Pending,
    Reply,
    Run,
    SessionNotFound,
    UsageError,
)
from harness import Agent, Skill
from harness.cli import attachments, editing, turns
from harness.cli.history import place
from harness.cli.host import Opener
from harness.cli.output import line, note
from harness.cli.screen import Screen
from harness.cli.steering import SteeringLine

_UNFINISHED = "the last turn is unfinished: /resume carries it on, and new input drops it"


class Chat:
    def __init__(self, opener: Opener, agent: Agent) -> None:
        self.opener = opener
        self.flags = opener.flags
        self.agent = agent
        self.history = editing.history()
        self.line = SteeringLine(self._steer, self.history)
        self._loading = threading.Thread(target=_load_sdk, args=[agent.model], daemon=True)

    def load_meanwhile(self) -> None:
        """Do the slow imports of the first turn while the person types it."""
        if self._loading.ident is None:
            self._loading.start()

    def rebuild(self) -> None:
        """Take up the files and the chat's own settings as they are now."""
        if self._loading.is_alive():
            self._loading.join()
        self.agent = self.opener.reopen(self.agent)

    def skills(self) -> dict[str, str]:
        usable = self.agent.snapshot.library.usable
        return {f"/{line(key)}": _about(skill) for key, skill in usable.items() if skill.user_invocable}

    def screen(self) -> Screen:
        return Screen(self.agent, "markdown")

    def greet(self) -> None:
        """Say which session this is, and where it was left."""
        agent, screen = self.agent, self.screen()
        log = agent.log(lazy=True).wait()
        screen.remark(f"session {agent.session_id} · {agent.model.name} · {place(log, agent.workdir)} · /help")
        for entry in log.backwards():
            if isinstance(entry, Reply):
                screen.show(entry)
                break
        screen.list_waits(log.pending)
        if log.unfinished and not _only_waits(log.pending):
            screen.remark(_UNFINISHED, "yellow")

    def send(self, typed: str, commands: Iterable[str] = ()) -> None:
        """`commands` are those that a slip may have been meant for."""
        self.rebuild()
        input: Sequence[str | Message] = turns.skill(self.agent, typed, commands) or [typed.strip()]
        self.take_turn(self.agent.run([*input, *attachments.named_in(typed, self.agent)]))

    def resume(self) -> None:
        self.take_turn(self.agent.resume(allow_changes=self.flags.allow_changes))

    def take_turn(self, run: Run[None]) -> None:
        agent = self.agent
        screen = Screen(agent, "markdown", self.line)
        try:
            result = turns.finish(agent, run, screen, self.flags)
        except KeyboardInterrupt:
            agent.cancel().wait()
            screen.remark(f"stopped: {agent.state().wait().status}", "yellow")
        else:
            if result.status == "paused" and not _only_waits(result.pending):
                screen.remark(_UNFINISHED, "yellow")
        for message in agent.state().wait().queued:
            if message.injection is None:
                screen.remark(f"not read yet, so it goes with the next turn: {line(message.text, 80)}", "yellow")

    def _steer(self, typed: str) -> None:
        first_word = typed.split()[0]
        if turns.is_command(typed) or (typed.startswith("/") and first_word in self.skills()):
            raise UsageError(f"{first_word} has to wait until this turn is over: Esc stops it")
        try:
            self.agent.steer([typed.strip(), *attachments.named_in(typed, self.agent)]).wait()
        except SessionNotFound:
            raise UsageError("the first turn has not begun yet: press Enter again in a moment") from None
        note(f"» {typed.strip()}")


def _about(skill: Skill) -> str:
    return f"{line(skill.argument_hint, 40)}  {line(skill.description, 70)}".strip()


def _only_waits(pending: Sequence[Pending]) -> bool:
    """New input drops none of these, and they need nothing from the user."""
    return bool(pending) and not any(item.needs_person for item in pending)


def _load_sdk(model: Model) -> None:
    if isinstance(model, AnthropicModel | OpenAIModel | OpenAIChatModel):
        with suppress(Exception):  # The first turn meets the same error, and reports it.
            _ = model.sdk.module
            model.window()  # The price list.
