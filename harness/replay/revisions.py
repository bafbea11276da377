"""What a harness would compile if its repository were at another commit."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from durable import UsageError
from harness.build.plan import Plan
from harness.factory import Harness
from harness.options import SOURCE_OPTIONS, Folder
from harness.snapshot import Snapshot
from resolvers import SourceError, fs, git, repository


@contextmanager
def snapshot_at(h: Harness, ref: str | None, workdir: Folder = None) -> Iterator[Snapshot]:
    """The snapshot with the workdir's repository as it was at a git ref, or with None, as it is. This blocks.

    A commit may be anybody's, so nothing in the repository is trusted. Bundled files can be read during the block.
    """
    folder = Path(os.path.realpath(Plan.for_reading(h.options, workdir, {}).workdir))
    top = repository(folder)
    with ExitStack() as stack:
        try:
            copy = top if ref is None else stack.enter_context(git.checked_out(top, ref))
        except SourceError as error:
            raise UsageError(str(error)) from None
        there = _moved(folder, top, copy)
        there.mkdir(parents=True, exist_ok=True)
        changes: dict[str, Any] = {
            name: tuple(_moved_source(source, top, copy) for source in getattr(h.options, name))
            for name in SOURCE_OPTIONS
        }
        if h.options.sources_in:
            changes["sources_in"] = _moved(h.options.sources_in, top, copy)
        yield replace(h, options=replace(h.options, trust_file=None, **changes)).snapshot(there)


def _moved(path: Path, top: Path, copy: Path) -> Path:
    real = Path(os.path.realpath(path.expanduser()))
    return copy / real.relative_to(top) if real.is_relative_to(top) else path


def _moved_source(source: object, top: Path, copy: Path) -> object:
    """A relative path follows the workdir by itself. What is in code or outside the repository stays as it is."""
    data = fs.describe(source)
    if data is None or data["kind"] in ("user", "git"):
        return source
    if data["kind"] == "project":
        return fs.restore({**data, "trusted": False, "trusted_in": None})
    path = Path(data["path"]).expanduser()
    if not path.is_absolute() or not Path(os.path.realpath(path)).is_relative_to(top):
        return source
    return fs.restore({**data, "path": str(_moved(path, top, copy)), "trusted": False})
