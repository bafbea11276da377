"""The line on which a person types while a turn of the chat is running."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyPressEvent
from rich.console import Console

from harness.cli import editing
from harness.cli.errors import report
from harness.cli.footers import Action, Content
from harness.cli.output import note

_MARK = "» "
_HINT = FormattedText([("fg:ansibrightblack", "type to steer, or Esc to stop")])


class SteeringLine:
    """A `Footer` that hands each line to `send`, which raises to refuse it. What was not sent stays in `draft`.

    The editor has a thread of its own, so the main one goes on reading the run and getting signals.
    """

    def __init__(self, send: Callable[[str], None], history: History) -> None:
        self.draft = ""
        self._send = send
        self._history = history
        self._showing: tuple[threading.Thread, asyncio.AbstractEventLoop, asyncio.Event] | None = None
        self._editor: PromptSession[str]

    def show(self, content: Content, stop: Action | None) -> None:
        self._editor = self._new_editor(stop or (lambda: None))
        ready: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        thread = threading.Thread(target=lambda: asyncio.run(self._edit(content, ready)), daemon=True)
        thread.start()
        self._showing = (thread, *ready.result())

    def hide(self) -> None:
        if self._showing:
            (thread, loop, is_over), self._showing = self._showing, None
            loop.call_soon_threadsafe(is_over.set)
            thread.join()

    def above(self, write: Action) -> None:
        async def on_the_editors_thread() -> None:
            self._write_above(write)

        if self._showing:
            _, loop, _ = self._showing
            asyncio.run_coroutine_threadsafe(on_the_editors_thread(), loop).result()
        else:
            write()

    def soon_above(self, write: Action) -> None:
        """Like `above`, for a thread that the editor's may be waiting for."""
        if showing := self._showing:
            _, loop, _ = showing
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(self._write_above, write)
                return
        write()

    def make_way(self) -> None:
        """The rest of a sentence, such as its last "y" and Enter, must not answer the question."""
        if not self.draft.strip():
            return
        note("a call waits for you: first send this line, or empty it, with Enter")
        editor = PromptSession[str](history=self._history, key_bindings=editing.keys(), erase_when_done=True)
        with suppress(EOFError):
            self.draft = editor.prompt(_MARK, default=self.draft)
            if self._was_sent(self.draft):
                self.draft = ""

    async def _edit(self, content: Content, ready: "Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]") -> None:
        app, console, is_over = self._editor.app, Console(stderr=True), asyncio.Event()
        ready.set_result((asyncio.get_running_loop(), is_over))

        @lru_cache(maxsize=1)  # The editor asks several times for each drawing.
        def message(drawing: int) -> ANSI:
            with console.capture() as captured:
                console.print(content())
            return ANSI(captured.get() + _MARK)

        async def leave() -> None:
            await is_over.wait()
            app.exit(result="")

        def begin() -> None:
            app.create_background_task(leave())

        with suppress(EOFError):  # The terminal has closed.
            await self._editor.prompt_async(
                lambda: message(app.render_counter),
                default=self.draft,
                pre_run=begin,
                handle_sigint=False,
            )
        self.draft = self._editor.default_buffer.text
        await is_over.wait()

    def _new_editor(self, stop: Action) -> PromptSession[str]:
        keys = editing.keys()

        @keys.add("escape")
        @keys.add("c-c")
        def stop_the_turn(event: KeyPressEvent) -> None:
            stop()

        @keys.add("c-d")
        def delete_and_stay(event: KeyPressEvent) -> None:
            event.current_buffer.delete()

        @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))  # Not during a search of the history.
        def send(event: KeyPressEvent) -> None:
            event.app.renderer.erase()
            if self._was_sent(event.current_buffer.text):
                event.current_buffer.reset(append_to_history=True)

        editor = PromptSession[str](
            history=self._history, key_bindings=keys, placeholder=_HINT, erase_when_done=True, refresh_interval=0.1
        )
        editor.app.ttimeoutlen = editor.app.timeoutlen = editing.ESCAPE_SECONDS
        return editor

    def _was_sent(self, typed: str) -> bool:
        try:
            if typed.strip():
                self._send(typed)
        except Exception as error:
            report(error)
            return False
        return True

    def _write_above(self, write: Action) -> None:
        """Not through `in_terminal`, which would let the terminal echo whatever is typed meanwhile."""
        self._editor.app.renderer.erase()
        write()
        self._editor.app.invalidate()


class Warnings(logging.Handler):
    """Prints what is logged above the line, and not through the middle of it."""

    def __init__(self, line: SteeringLine) -> None:
        super().__init__(logging.WARNING)
        self._line = line

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        self._line.soon_above(lambda: note(text))
