"""The lines that stay below the output while work is going on."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from rich.console import Console, RenderableType
from rich.live import Live

Content: TypeAlias = Callable[[], RenderableType]
Action: TypeAlias = Callable[[], None]


class Footer(Protocol):
    def show(self, content: Content, stop: Action | None) -> None:
        """Keep drawing the content. `stop` ends the work, for a footer that takes keys."""

    def hide(self) -> None: ...

    def above(self, write: Action) -> None:
        """Have something printed that is to stay, whether or not the footer is showing."""

    def make_way(self) -> None:
        """Return once a question can be put without catching the person in mid-sentence."""


class Progress:
    """A footer that takes no keys."""

    def __init__(self) -> None:
        self._content: Content | None = None
        self._live: Live | None = None

    def show(self, content: Content, stop: Action | None = None) -> None:
        # A new one each time: a restarted `Live` erases as many lines as it last drew, whatever is there now.
        self._content = content
        self._live = Live(console=Console(stderr=True), get_renderable=content, transient=True, redirect_stdout=False)
        self._live.start()

    def hide(self) -> None:
        if self._live:
            self._live.stop()
        self._content = self._live = None

    def above(self, write: Action) -> None:
        # Two consoles share the terminal, and neither knows where the other left the cursor.
        content = self._content
        self.hide()
        write()
        if content:
            self.show(content)

    def make_way(self) -> None:
        pass
