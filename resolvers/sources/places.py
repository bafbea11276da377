"""Where a source is: from what the host wrote to a tree of files."""

import os
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypeAlias

from resolvers.artifacts import Access
from resolvers.diagnostics import SourceError
from resolvers.secrets import without_credentials
from resolvers.sources import machine
from resolvers.sources.guard import Guard
from resolvers.sources.local import disk_tree
from resolvers.sources.package import PackageTree
from resolvers.sources.remote import RemoteTree
from resolvers.sources.repository import leads_through, repository
from resolvers.sources.tree import Tree, inside

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

Location: TypeAlias = "str | os.PathLike[str] | Traversable"
Base = Literal["given", "root", "workdir"]  # A host's own path, or a place in the project that a session stored.


class Opened(NamedTuple):
    """A fresh tree, the source's path in it, and the rules for its links and imports."""

    tree: Tree
    root: str
    guard: Guard
    project: str | None = None
    """The workdir's repository, if the source is outside it and could still import one of its files."""


@dataclass(frozen=True, repr=False)
class Place:
    """A path, URL or package folder. It holds the credentials, and never shows them."""

    text: str
    base: Base = "given"
    options: Mapping[str, object] = field(default_factory=dict, hash=False)
    package: "Traversable | None" = field(default=None, hash=False)
    guard: Guard | None = None
    """The rules for its links, where those are known from how it was found."""

    @classmethod
    def of(cls, where: Location, options: Mapping[str, object] | None = None, base: Base = "given") -> Self:
        options = dict(options or {})
        if not isinstance(where, str | os.PathLike):
            return cls._of_package(where, options)
        text = re.sub(r"^(?:file|local)://", "", os.fspath(where))
        if not text:
            raise ValueError('the path is empty: write "." for the workdir itself')
        return cls(text, base, options)

    @classmethod
    def _of_package(cls, where: object, options: Mapping[str, object]) -> Self:
        import zipfile
        from importlib.resources.abc import Traversable

        if isinstance(where, zipfile.Path) and where.root.filename:
            # fsspec reads it instead: zipfile.Path scans the whole archive to list each folder.
            return cls(f"zip://{where.at}::{os.path.abspath(where.root.filename)}", options=options)
        if not isinstance(where, Traversable):
            raise TypeError(f"expected a path, a URL or an importlib.resources folder, not {type(where).__name__}")
        return cls(f"package://{where.name}", options=options, package=where)

    def __repr__(self) -> str:
        return repr(self._shown)

    @property
    def _shown(self) -> str:
        return self.text if self.is_local else without_credentials(self.text)

    @property
    def is_local(self) -> bool:
        return "://" not in self.text

    @property
    def is_relative(self) -> bool:
        return self.is_local and not os.path.isabs(os.path.expanduser(self.text))

    @property
    def is_plain_data(self) -> bool:
        """Whether `text` and `base` say all of it, and hold no credentials."""
        return not self.options and self.package is None and self._shown == self.text

    def access_to(self, folder: str) -> Access:
        """What a skill in this folder of a remote source needs, to read its files later."""
        return Access(self.package or self.text, self.options, folder)

    def local_path(self, workdir: Path) -> str:
        """The absolute path of a local source, with links left as they are."""
        if self.guard:
            return self.text
        base = repository(workdir) if self.base == "root" else machine.real(workdir)
        return os.path.abspath(os.path.join(base, os.path.expanduser(self.text)))

    def open(self, workdir: Path) -> Opened:
        if not self.is_local:
            tree = self.remote_tree()
            return Opened(tree, tree.root, Guard())
        path = self.local_path(workdir)
        if self.guard:
            return Opened(disk_tree(self.guard.fence), path, self.guard)
        repo = str(repository(workdir))
        if machine.current():  # Nothing there is the user's.
            fence = repo if inside(path, repo) else None
            return Opened(disk_tree(), path, Guard(fence), None if fence else repo)
        own = str(machine.home())
        if self._is_the_projects(path, repo, own):
            return Opened(disk_tree(repo), path, Guard(fence=repo))
        in_home = inside(path, own) or inside(path, os.path.expanduser("~"))
        project = None if inside(own, repo) else repo
        return Opened(disk_tree(project), path, Guard(users_own=in_home), project)

    def open_existing(self, workdir: Path) -> Opened:
        """A local folder may be made later, but a URL with nothing at it is a mistake, or has lost its files."""
        opened = self.open(workdir)
        if isinstance(opened.tree, RemoteTree) and opened.tree.locate(opened.root) is None:
            raise SourceError(f"there is nothing at {self._shown}: correct the URL, or remove the source")
        return opened

    def label(self, opened: Opened, repo: Path) -> str:
        """A name for it that is the same on every machine, wherever the project and the host are checked out."""
        if self.text.startswith("~/"):
            return self.text
        if opened.guard.fence and inside(opened.root, str(repo)):
            return Path(opened.root).relative_to(repo).as_posix()
        return os.path.basename(opened.root)

    def remote_tree(self) -> RemoteTree | PackageTree:
        if self.package is not None:
            return PackageTree(self.package)
        return RemoteTree(self.text, self.options)

    def identity(self, opened: Opened) -> Hashable:
        """Equal for the same files, reached with the same credentials and read under the same rules."""
        if self.is_local:
            return opened.root, machine.real(opened.root), opened.guard
        return self, opened.guard

    def _is_the_projects(self, path: str, repo: str, home: str) -> bool:
        if self.base != "given" and repo == home:
            return False  # These are the user's own places, reached a second time.
        if self.is_relative:
            return inside(path, repo)
        if inside(home, repo):
            return False  # Working in the home folder does not make the user's own sources a stranger's.
        return leads_through(path, repo)
