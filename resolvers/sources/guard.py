"""The one place that decides whether a link or an import may be followed, and whether the host lets a file be read."""

import os
from dataclasses import dataclass

from resolvers.diagnostics import BadFile
from resolvers.secrets import holds_secrets
from resolvers.sources.machine import DiskTree
from resolvers.sources.tree import Found, Tree, inside, read_one


@dataclass(frozen=True)
class Guard:
    """The rules for one source's links and imports. They are part of the key under which a pass is cached."""

    fence: str | None = None
    """The real folder that they may not leave."""
    users_own: bool = False
    """Whether the user wrote them, in the home folder."""

    def follow(self, tree: Tree, path: str, *, imported: bool = False) -> Found | None:
        """Where a path leads, or None if nothing is there. A refusal is a `BadFile`, which becomes a diagnostic."""
        found = tree.locate(path)
        if found is None:
            return None
        if self._is_outside(found.path):
            raise BadFile(
                "outside-repository", "copy the target in: links and imports stay in the repository or plugin"
            )
        if found.kind == "link":
            raise BadFile("dangling-link", "point the link at something that exists, or remove it")
        is_indirect = imported or found.through_link
        if is_indirect and found.kind != "dir" and not self.users_own:
            _refuse_secrets(path, found.path)
        return found

    def _is_outside(self, real: str) -> bool:
        if self.fence is None:
            return False
        if not inside(real, self.fence):
            return True
        return ".git" in real.removeprefix(self.fence).lower().split(os.sep)


def admit(tree: Tree, written: str, real: str, *, is_indirect: bool = False) -> None:
    """Raises `BadFile` if the host's screen keeps this file from being read, under either of its paths."""
    if not isinstance(tree, DiskTree):
        return
    reason = tree.answers.reason_against(real, is_indirect)
    if reason is None and written != real:
        reason = tree.answers.reason_against(os.path.normpath(written), False)
    if reason is not None:
        raise BadFile("not-permitted", reason)


def content_of(tree: Tree, path: str, guard: Guard) -> bytes | None:
    """None if nothing is there. Raises `BadFile`."""
    found = guard.follow(tree, path)
    return None if found is None else read_one(tree, found.path)


def _refuse_secrets(written: str, real: str) -> None:
    if holds_secrets(written) or holds_secrets(real):
        raise BadFile("secret-file", "such a file usually holds secrets: put what the model needs in another file")
