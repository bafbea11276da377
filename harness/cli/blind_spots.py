"""Saying what a comparison cannot see, so that "no change" is never taken for more than it means."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli.flags import Flags
from harness.cli.output import line, note

if TYPE_CHECKING:
    from harness import Harness


def tell_of_missing_meta(h: "Harness", meta: Mapping[str, str]) -> None:
    if h.options.configure and not meta:
        note("what the app's configure= adds for a tenant is left out: name one with --meta KEY=VALUE")


def tell_of_changed_code(flags: Flags, ref: str) -> bool:
    """Returns whether the app's code has changed. Today's builds both sides, so a new pin or tool is on both."""
    changed = _modules_changed_since(ref, flags.workdir) if flags.app else []
    if changed:
        note(
            f"warning: changed since {line(ref)}, and not compared: {line(', '.join(changed), 300)}. Both sides have "
            "today's plugin pins, tools and options. `harness affected` and `harness replay` do see such a change"
        )
    return bool(changed)


def _modules_changed_since(ref: str, workdir: str | None) -> list[str]:
    """Of the repository's modules that this process has imported. One that is new has a changed one that imports it."""
    from resolvers import git, repository

    top = repository(Path(os.path.realpath(os.path.expanduser(workdir or "."))))
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    paths = {Path(os.path.realpath(file)) for file in files if isinstance(file, str)}
    names = sorted(path.relative_to(top) for path in paths if path.is_relative_to(top) and path.is_file())
    with git.checked_out(top, ref) as old:
        tracked = [name for name in names if (old / name).is_file()]
        return [str(name) for name in tracked if _lines(old / name) != _lines(top / name)]


def _lines(path: Path) -> list[bytes]:
    """Git may have changed the ends of lines in the working tree."""
    return path.read_bytes().splitlines()
