"""What the pattern in `Tool(pattern)` means, as conditions on an argument."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from harness.policies.command_patterns import respelled
from harness.workdir import globs
from resolvers import Setting

_ONE_FOLDER = re.compile(r"[^/]+/\*\*")


@dataclass(frozen=True)
class Anchor:
    """Where `/path` starts: a folder that is relative to the workdir, or absolute if it does not hold the workdir."""

    folder: str = "."
    root: str | None = None

    @classmethod
    def of(cls, setting: Setting, workdir: Path) -> "Anchor":
        root = setting.root
        if root is None:
            return cls()
        if setting.anchor:
            return cls(setting.anchor, root)
        real = Path(os.path.realpath(workdir))
        if real.is_relative_to(os.path.realpath(root)):
            return cls(os.path.relpath(os.path.realpath(root), real), root)
        return cls(root, root)


def paths(pattern: str, anchor: Anchor, *, narrows: bool) -> list[str]:
    """As in gitignore, except that `//` is the disk's root and `/` the anchor. Raises `ValueError` if it is no glob."""
    if pattern.startswith("!"):
        raise ValueError("a path cannot be negated")
    if pattern.startswith("//"):
        found = [pattern[1:]]
    elif pattern.startswith("~"):
        found = [pattern]
    elif pattern.startswith("/"):
        found = [anchor.folder + pattern]
        if narrows and pattern.startswith(tuple(os.path.join(top, "") for top in (anchor.root, Path.home()) if top)):
            found.append(pattern)  # Its author surely meant an absolute path, and left out the second slash.
    else:
        found = [pattern]
        if narrows and _ONE_FOLDER.fullmatch(pattern) and not pattern.startswith("./"):
            found.append(f"**/{pattern}")
        if narrows and anchor.folder.startswith(".."):  # Starting in a subfolder must not lift a project's rule.
            found += [_from_folder(anchor.folder, glob) for glob in found]
    for glob in found:
        globs.parse(glob)
    return found


def _from_folder(folder: str, glob: str) -> str:
    """As in gitignore, a glob that is only a name matches at any depth."""
    is_a_name = "/" not in glob.rstrip("/")
    return f"{folder}/**/{glob}" if is_a_name else f"{folder}/{glob}"


def command(pattern: str, *, narrows: bool) -> str:
    """Only `*` is a wildcard, and `:*` at the end is ` *`.

    A rule that `narrows` is matched in both spellings, so that `npm run db:*` also catches `npm run db:reset`.
    """
    return re.sub(r"[?\[]", r"[\g<0>]", pattern if narrows else respelled(pattern))


def domain(pattern: str) -> Callable[[object], bool]:
    """`*.` at the start is any subdomain. Elsewhere, a star stays between two dots."""
    wanted = pattern.removeprefix("domain:").strip().lower().removesuffix(".")
    spelt = re.escape(wanted.removeprefix("*.")).replace(r"\*", "[^.]*")
    if wanted == "*":
        spelt = ".*"
    elif wanted.startswith("*."):
        spelt = rf".+\.{spelt}"
    form = re.compile(spelt)

    def test(url: object) -> bool:
        parts = urlsplit(str(url).strip() if "://" in str(url) else f"//{url}")
        if "\\" in parts.netloc:
            raise ValueError("the URL's host is unclear")
        host = (parts.hostname or "").removesuffix(".")
        return any(form.fullmatch(spelling) for spelling in (host, host.encode("idna").decode()))

    return test


def name(pattern: str, *, narrows: bool) -> Callable[[object], bool]:
    """A test for the name of a skill or an agent.

    A call may leave the scope out. So a rule that `narrows` also matches if the call or the rule has only the name.
    """
    wanted = pattern.removesuffix(" *").removeprefix("/")

    def test(called: object) -> bool:
        given = str(called)
        if not narrows:
            return fnmatchcase(given, wanted) or f"{given}:*" == wanted
        pairs = [(given, wanted), (given, wanted.removesuffix(":*")), (given.rpartition(":")[2], wanted)]
        if ":" not in given and not wanted.endswith(":*"):
            pairs.append((given, wanted.rpartition(":")[2]))
        return any(fnmatchcase(text.casefold(), glob.casefold()) for text, glob in pairs)

    return test
