"""What the file tools may read outside the workdir."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeAlias, get_args

from durable import UsageError
from harness.workdir.workspace import Workspace

Outside: TypeAlias = Literal["repository", "ask", "deny"]


@dataclass(frozen=True)
class Reach:
    """The `readable` folders are always open. So is the workdir's repository, unless `outside` is "deny"."""

    readable: tuple[Path, ...] = ()
    outside: Outside = "repository"

    @classmethod
    def of(cls, readable: Iterable[str | os.PathLike[str]], outside: Outside) -> Self:
        if isinstance(readable, str | os.PathLike):
            raise UsageError(f"readable= takes a list of folders, as in readable=[{os.fspath(readable)!r}]")
        if outside not in get_args(Outside):
            raise UsageError(f'outside= takes "repository", "ask" or "deny", not {outside!r}')
        return cls(tuple(map(Path, readable)), outside)

    def includes(self, workspace: Workspace, real: Path, *, has_owner: bool) -> bool:
        """Whether this place outside the workdir may be read unasked.

        A host may keep its users' workdirs in its own checkout, and they must read neither that nor one another's.
        """
        if any(real.is_relative_to(workspace.real(workspace.with_home(folder))) for folder in self.readable):
            return True
        if self.outside == "deny" or has_owner or not real.is_relative_to(workspace.repository):
            return False
        return not _is_ignored(workspace)


def _is_ignored(workspace: Workspace) -> bool:
    """Whether git ignores the workdir, which is then no part of the project around it."""
    listing = workspace.listing(workspace.repository)
    for name in workspace.workdir.relative_to(workspace.repository).parts:
        if listing is None or name not in listing.entries or listing.is_ignored(name):
            return True
        listing = listing.below(name)
    return False
