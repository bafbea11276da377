"""Where a source is: from what the host wrote to a tree of files."""

import os
import re
import sys
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from resolvers.remote import PackageTree, RemoteTree, redact
from resolvers.trees import LocalTree, Tree, home, inside, repository

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

Location: TypeAlias = "str | os.PathLike[str] | Traversable"
Base = Literal["given", "root", "workdir"]  # A host's own path, or a conventional place in the project.


class Place:
    """A path, URL or package folder. It holds the credentials, and never shows them."""

    def __init__(self, where: Location, options: Mapping[str, object] | None = None, *, base: Base = "given"):
        self._options, self.base = dict(options or {}), base
        self._package: Traversable | None = None
        if (zipfile := sys.modules.get("zipfile")) and isinstance(where, zipfile.Path) and where.root.filename:
            # zipfile.Path scans the whole archive to list each folder.
            where = f"zip://{where.at}::{os.path.abspath(where.root.filename)}"
        if isinstance(where, str | os.PathLike):
            self.text = re.sub(r"^(?:file|local)://", "", os.fspath(where))
        elif hasattr(where, "iterdir"):
            self.text, self._package = f"package://{where.name}", where
        else:
            raise TypeError(f"expected a path, a URL or an importlib.resources folder, not {type(where).__name__}")
        if not self.text:
            raise ValueError('the path is empty: write "." for the workdir itself')
        self.local = "://" not in self.text
        self.relative = self.local and not os.path.isabs(os.path.expanduser(self.text))

    def __repr__(self) -> str:
        return repr(self.text if self.local else redact(self.text))

    @property
    def is_plain_data(self) -> bool:
        """Whether `text` and `base` say all of it, and hold no credentials."""
        return not self._options and self._package is None and (self.local or redact(self.text) == self.text)

    def path(self, workdir: Path) -> Path | None:
        """The local path, with links left as they are."""
        if not self.local:
            return None
        base = repository(workdir) if self.base == "root" else os.path.realpath(workdir)
        return Path(os.path.abspath(os.path.join(base, os.path.expanduser(self.text))))

    def open(self, workdir: Path) -> tuple[Tree, str, Hashable]:
        """A fresh tree, the source's path in it, and a key that is equal for the same source."""
        if (path := self.path(workdir)) is None:
            tree = RemoteTree(self.text, self._options) if self._package is None else PackageTree(self._package)
            return tree, tree.root, (self.text, repr(self._options), repr(self._package))
        fence = self._fence(path, workdir)
        return LocalTree(fence), str(path), (str(path), os.path.realpath(path), fence)

    def _fence(self, path: Path, workdir: Path) -> str | None:
        repo = str(repository(workdir))
        if self.base != "given" and Path(repo) == home():
            return None  # These are the user's own places, reached a second time.
        if self.relative:
            return repo if inside(str(path), repo) else None
        if home().is_relative_to(repo):
            return None  # Working in the home folder does not make the user's own sources a stranger's.
        # Every step of the way counts: the repository may be reached by a link, and may itself link out.
        return repo if any(inside(os.path.realpath(step), repo) for step in (path, *path.parents)) else None
