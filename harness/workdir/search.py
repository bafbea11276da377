"""What one search may look at."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from harness.workdir.screen import SECRETS, Judge, Screen, Verdict, specific
from harness.workdir.workspace import OpenFile, Workspace
from resolvers import Listing


class Search:
    """Made by `Places.search`. `top` is the real path that was searched, and `listing` is None if that is a file.

    What `read` would refuse or ask about is passed over, unless the person who approved the search was asked about it.
    """

    def __init__(
        self,
        top: Path,
        listing: Listing | None,
        *,
        workspace: Workspace,
        screen: Screen,
        judges: Sequence[Judge],
        approved: Collection[object],
        open_file: Callable[[str], OpenFile],
    ) -> None:
        self.top = top
        self.listing = listing
        self.show = screen.show
        self.secret_files: list[str] = []
        """Those passed over so far because they usually hold secrets."""
        self.ruled_out = 0
        """How many files and folders the host's rules have kept from it so far."""
        self._workspace = workspace
        self._screen = screen
        self._judges = judges
        self._approved = approved
        self._open_file = open_file

    def may_enter(self, folder: str) -> bool:
        """Whether no rule would stop the same search if it started in this folder."""
        verdicts = [verdict for judge in self._judges for verdict in specific(judge.on_call(folder))]
        return self._passes(folder, verdicts)

    def read_ahead(self, files: Iterable[str]) -> Iterator[str]:
        """The same files, to `open` in turn. From a remote workspace they then come many to a round trip."""
        return self._workspace.read_ahead(files, lambda file: not self._screen.objections(file))

    def open(self, file: str) -> OpenFile | None:
        """None if the file is passed over. That never depends on what it holds."""
        if self.listing is None:  # The call named it, and has been judged for that.
            return self._open_file(file)
        if not self._passes(file, self._screen.objections(file)):
            return None
        opened = self._open_file(file)
        shared = opened.shared_identity
        if shared and not self._passes(file, self._screen.of_other_names(file, shared)):
            opened.close()
            return None
        return opened

    def _passes(self, path: str, objections: Sequence[Verdict]) -> bool:
        if not objections:
            return True
        rules = [verdict.rule for verdict in objections if verdict.rule not in self._approved]
        if SECRETS in rules:
            self.secret_files.append(self.show(path))
        elif rules:
            self.ruled_out += 1
        return not rules
