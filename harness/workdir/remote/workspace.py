"""A `Workspace` made of a backend's one method."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from itertools import islice
from pathlib import Path

from durable import UsageError
from harness.workdir import locks
from harness.workdir.backend import Backend, checked_root
from harness.workdir.command import Command, Exit, OnOutput, ShouldStop
from harness.workdir.far import FarWorkdir
from harness.workdir.remote import files
from harness.workdir.remote.facts import Facts
from harness.workdir.remote.link import Link
from harness.workdir.remote.process import RemoteProcess
from harness.workdir.remote.quoting import word
from harness.workdir.remote.survey import NotingFacts, Survey
from harness.workdir.remote.tree import SweptTree
from harness.workdir.workspace import NOT_THE_USERS, Identity, OpenFile, Unreachable
from resolvers import Listing

_FIRST_READ_AHEAD = 100  # These often fill a page.
_READ_AHEAD = 500
_GREETING = """
cd -P {root} 2>/dev/null || fail 'it is not a folder that can be entered'
printf '%s' "$PWD"; part
(cd -P "${{HOME:-/}}" && printf '%s' "$PWD"); part
command -v bash; part
uname -sm; part
uname -n; ls -di .; part
while [ ! -e .git ] && [ "$PWD" != / ] && cd -P ..; do :; done
[ ! -e .git ] || printf '%s' "$PWD"
"""
_EXCLUDE = ".git/info/exclude"


class RemoteWorkspace:
    """Making one takes a round trip. What it has seen of a path holds until `expect`, a change or a command."""

    def __init__(self, backend: Backend, root: str | None = None) -> None:
        self.named_workdir = Path(checked_root(root or getattr(backend, "root", None)))
        self._link = Link(backend)
        self._facts = Facts(self._link)
        self._fetched: dict[str, bytes] = {}
        real, home, bash, platform, self._machine, repository = map(os.fsdecode, self._greet())
        self.workdir: Path = FarWorkdir.of(self, real)
        self.shell = bash.strip() or "/bin/sh"
        self.platform = platform.strip()
        self.home = Path(home or "/")
        is_a_project = repository and not self.home.is_relative_to(repository)  # A home kept in git is nobody's.
        self.repository = Path(repository if is_a_project else real)

    def _greet(self) -> list[bytes]:
        try:
            return self._link.ask(_GREETING.format(root=word(self.named_workdir)))
        except OSError as error:
            raise UsageError(f"the workspace's root {self.named_workdir} cannot be used there: {error}") from None
        except Unreachable as error:
            problem = f"The workspace at {self.named_workdir} cannot be reached: check its backend"
            raise Unreachable(problem) from error.__cause__ or error

    def run(self, command: Command, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
        try:
            return RemoteProcess(self._link, command, self.named_workdir).run(on_output, should_stop)
        finally:
            self._forget()

    def survey(self) -> Survey:
        """For one build, whose sources are there."""
        facts = NotingFacts(self._link)
        return Survey(self._link, facts, self._knowing(facts))

    def rehearse(self, look: Callable[[Path], object]) -> None:
        """Call a function of the workdir only to learn what it looks at, so that all of that takes one round trip."""
        facts = NotingFacts(self._link)
        look(self._knowing(facts).workdir)
        self._facts.always_expect(facts.noted)

    def _knowing(self, facts: Facts) -> "RemoteWorkspace":
        other = copy(self)
        other._facts = facts  # noqa: SLF001
        other.workdir = FarWorkdir.of(other, str(self.workdir))
        return other

    # Looking

    def expect(self, paths: Iterable[Path]) -> None:
        expected = {Path(os.path.normpath(self.workdir / path)) for path in paths}
        folders = {folder for path in expected for folder in path.parents}
        self._fetched.clear()
        self._facts.expect([*expected, *(folder / ".gitignore" for folder in folders), self.repository / _EXCLUDE])

    def real(self, path: str | Path) -> Path:
        return self._facts.real(self.workdir / path)

    def with_home(self, path: Path) -> Path:
        return self.home.joinpath(*path.parts[1:]) if path.parts[:1] == ("~",) else path

    def exists(self, path: Path) -> bool:
        return self._facts.at(path).kind is not None

    def is_folder(self, path: Path) -> bool:
        return self.exists(path) and self._facts.at(self.real(path)).kind == "dir"

    def listing(self, folder: Path) -> Listing | None:
        if not self.exists(folder):
            raise FileNotFoundError("No such file or directory")
        if not self.is_folder(folder):
            return None
        above = [parent / ".gitignore" for parent in folder.parents if parent.is_relative_to(self.repository)]
        tree = SweptTree(self._link, self._facts)
        tree.glance(str(folder), [*above, self.repository / _EXCLUDE])
        return Listing.within(self.repository, folder, tree)

    def shared_identity(self, file: str | Path) -> Identity | None:
        return self._facts.at(file).shared_identity

    def own_files(self) -> Iterator[str]:
        others = " -o ".join(f"-name {name}" for name in NOT_THE_USERS)
        finding = rf"find . \( {others} \) -prune -o -type f -links +1 -exec printf '%s\0' {{}} + || :"
        (answer,) = self._link.ask(f"enter {word(self.workdir)}; {finding}")
        for name in answer.split(b"\0")[:-1]:
            yield str(self.workdir / os.fsdecode(name))

    # Reading

    def open(self, file: str | Path) -> OpenFile:
        return files.fetch_as_needed(self._link, Path(file))

    def _open_whole(self, file: str) -> OpenFile:
        data = self._fetched.pop(file, None)
        return files.fetch(self._link, Path(file)) if data is None else files.FetchedFile(data)

    def opener(self) -> AbstractContextManager[Callable[[str], OpenFile]]:
        return nullcontext(self._open_whole)

    def read_ahead(self, files_to_come: Iterable[str], is_wanted: Callable[[str], bool], /) -> Iterator[str]:
        remaining = iter(files_to_come)
        size = _FIRST_READ_AHEAD
        while batch := list(islice(remaining, size)):
            size = _READ_AHEAD
            fetched = files.fetch_small(self._link, filter(is_wanted, batch))
            for file in batch:
                if file in fetched:
                    self._fetched[file] = fetched.pop(file)
                yield file

    # Writing

    def locked(self, file: Path) -> AbstractContextManager[None]:
        return locks.locked(file, self._machine)

    def save(self, file: Path, data: bytes, *, keeps_links: bool = False) -> None:
        try:
            files.save(self._link, file, data, keeps_links=keeps_links)
        finally:
            self._forget()

    def append(self, file: Path, data: bytes) -> None:
        try:
            files.append(self._link, file, data)
        finally:
            self._forget()

    def _forget(self) -> None:
        self._facts.forget()
        self._fetched.clear()
