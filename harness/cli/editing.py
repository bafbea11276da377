"""The keys, history and completions of a chat's input line."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter, WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from harness.workdir import users_history_file

ESCAPE_SECONDS = 0.1  # How long Esc waits to be sure that it does not begin an arrow key or Alt-Enter.


def keys() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("escape", "enter")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return bindings


def history() -> History:
    path = users_history_file()
    with suppress(OSError):  # A read-only home folder costs the history, not the chat.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.chmod(0o600)
        return FileHistory(path)
    return InMemoryHistory()


class Completions(Completer):
    """A command at the start of the line, and a file after `@`."""

    def __init__(self, commands: Callable[[], Mapping[str, str]], workdir: Path) -> None:
        self._commands = commands
        self._files = PathCompleter(get_paths=lambda: [str(workdir)], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        if word.startswith("@"):
            yield from self._files.get_completions(Document(word[1:]), complete_event)
        elif document.text.startswith("/"):
            commands = self._commands()
            words = WordCompleter(list(commands), meta_dict=commands, sentence=True)
            yield from words.get_completions(document, complete_event)
