"""What one search may look at."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from harness.workdir.screen import SECRETS, Judge, Screen, Verdict, has_a_say, specific
from harness.workdir.workspace import OpenFile, Workspace
from resolvers import Listing, secrets_among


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
        self.is_narrowed = False
        self._workspace = workspace
        self._screen = screen
        self._judges = judges
        self._approved = approved
        self._open_file = open_file

    @property
    def has_rules(self) -> bool:
        """False if no rule can keep anything from it."""
        return self._screen.has_rules or any(map(has_a_say, self._judges))

    def may_enter(self, folder: str) -> bool:
        """Whether no rule would stop the same search if it started in this folder."""
        verdicts = [verdict for judge in self._judges for verdict in specific(judge.on_call(folder))]
        return self._passes(folder, verdicts)

    def is_clear(self, file: str) -> bool:
        """Whether no rule has anything against reading a file."""
        return not self._screen.of_rules(file)

    def narrow(self, files: Iterable[str], ignored: Iterable[str]) -> list[str] | None:
        """For a caller that will `open` only those files, of all these, that hold some text. The paths are from `top`.

        What is said to be passed over must not tell what a file holds. So the caller has to open the files of secrets
        too, which this returns, and `ruled_out` counts only the files given to `count`.
        None means that it has to open them all, as a file of secrets has another name, which could be any.
        """
        secrets = secrets_among(str(self.top), files)
        paths = [self.top / name for name in (*secrets, *secrets_among(str(self.top), ignored))]
        if paths:
            self._workspace.expect(paths)
        if any(map(self._workspace.shared_identity, paths)):
            return None
        self.is_narrowed = True
        return secrets

    def count(self, file: str) -> None:
        """Add a file of a narrowed search to `ruled_out`, if the rules keep it back."""
        rules = self._unapproved(self._screen.objections(file))
        if rules and SECRETS not in rules:
            self.ruled_out += 1

    def read_ahead(self, files: Iterable[str]) -> Iterator[str]:
        """The same files, to `open` in turn. From a remote workspace they then come many to a round trip."""
        return self._workspace.read_ahead(files, lambda file: not self._screen.objections(file))

    def open(self, file: str) -> OpenFile | None:
        """None if the file is passed over. That never depends on what it holds."""
        if self.listing is None:  # The call named it, and has been judged for that.
            return self._open_file(file)
        if not self._passes(file, self._screen.objections(file), counts=not self.is_narrowed):
            return None
        opened = self._open_file(file)
        if shared := opened.shared_identity:
            objections = self._screen.of_other_names(file, shared)
            if self._unapproved(objections) if self.is_narrowed else not self._passes(file, objections):
                opened.close()
                return None
        return opened

    def _passes(self, path: str, objections: Sequence[Verdict], *, counts: bool = True) -> bool:
        if not objections:
            return True
        rules = self._unapproved(objections)
        if SECRETS in rules:
            self.secret_files.append(self.show(path))
        elif rules and counts:
            self.ruled_out += 1
        return not rules

    def _unapproved(self, objections: Sequence[Verdict]) -> list[object]:
        return [verdict.rule for verdict in objections if verdict.rule not in self._approved]
