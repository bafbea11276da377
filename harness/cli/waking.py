"""A chat's prompt, which gives way when a call that waits can go on."""

import asyncio
from contextlib import suppress

from prompt_toolkit import PromptSession

from durable import HarnessError, Log, SessionBusy, is_due
from harness import Agent
from harness.cli import planning
from harness.cli.chatting import Chat
from harness.cli.screen import Screen

_POLL_SECONDS = 0.3


class _Woken(Exception):
    """Ends the prompt."""


class Prompt:
    """Reads the user's next input. Meanwhile it shows the runs that wake, whether here or in a supervisor."""

    def __init__(self, editor: PromptSession[str], chat: Chat) -> None:
        self._editor = editor
        self._chat = chat
        self._seen = 0
        self._has_failed = False

    @property
    def _agent(self) -> Agent:
        return self._chat.agent

    def read(self) -> str:
        with suppress(HarnessError):  # The prompt must come even while the store is down, or the chat would spin.
            self._seen = self._agent.state().wait().leaf
        while True:
            try:
                text = self._ask()
            except _Woken:
                self._wake()
            else:
                self._has_failed = False
                return text

    def _ask(self) -> str:
        draft, self._chat.line.draft = self._chat.line.draft, ""
        app = self._editor.app
        app.erase_when_done = False
        may_wake = self._may_wake()

        def begin() -> None:
            asyncio.get_running_loop().call_soon(self._chat.load_meanwhile)  # Once the prompt has been drawn.
            if may_wake:
                app.create_background_task(self._watch())

        return self._editor.prompt(self._mark(), default=draft, pre_run=begin)

    def _mark(self) -> str:
        with suppress(HarnessError):
            if planning.mode_of(self._agent.log(lazy=True).wait()) == planning.PLAN:
                return "plan › "
        return "› "

    def _may_wake(self) -> bool:
        with suppress(HarnessError):
            log = self._agent.log(lazy=True).wait()
            return not self._has_failed and (log.head > self._seen or any(map(log.has_waited, log.unanswered)))
        return False

    async def _watch(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)
        while not await asyncio.to_thread(self._has_news):
            await asyncio.sleep(_POLL_SECONDS)
        app = self._editor.app
        if not app.is_done:
            self._chat.line.draft = self._editor.default_buffer.text
            app.erase_when_done = True
            app.exit(exception=_Woken)

    def _has_news(self) -> bool:
        with suppress(HarnessError):
            state = self._agent.state().wait()
            return state.status != "running" and (state.leaf > self._seen or is_due(self._agent).wait())
        return False

    def _wake(self) -> None:
        agent = self._agent
        self._has_failed = True  # Until it has worked, so that an error is not met again and again.
        self._show_what_others_ran(agent.log(lazy=True).wait())
        with suppress(SessionBusy):  # A supervisor was quicker.
            if is_due(agent).wait():
                self._chat.resume()
                self._seen = agent.log(lazy=True).wait().head
        self._has_failed = False

    def _show_what_others_ran(self, log: Log) -> None:
        screen = Screen(self._agent, "markdown")
        for entry in log.after(self._seen):
            screen.show(entry)
        if log.head > self._seen and any(item.needs_person for item in log.pending):
            screen.remark("a call waits for your decision: /resume asks for it", "yellow")
        self._seen = log.head
