"""Which paths a model may name at all."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from durable import SQLiteStore, Store, ToolError
from harness.workdir.users_state import users_records, users_state_folder
from harness.workdir.workspace import Workspace


def locate(
    workspace: Workspace, path: str, *, store: Collection[Path], is_open: Callable[[Path], bool] = lambda real: False
) -> Path:
    """Where the path leads, if that is in the workdir or is a place outside it that `is_open`."""
    first, _, _ = path.partition("/")
    if "\0" in path or first == "~":
        raise ToolError(f"{path!r} is not a path here. Give one that is absolute, or relative to the workdir.")
    real = workspace.real(path)
    if real != workspace.real(real):  # At a loop, realpath gives up and leaves the links after it unresolved.
        raise ToolError(f"{path} leads through a loop of links.")
    if is_within(real, store):
        raise ToolError(f"{path} belongs to the session store or to the user's own records, which are off limits.")
    if not real.is_relative_to(workspace.workdir) and not is_open(real):
        raise ToolError(f"{path} leads outside the workdir, {workspace.workdir}. File tools stay inside it.")
    return real


def is_within(path: Path, places: Iterable[Path]) -> bool:
    """In any letter case, as this is asked of what forbids."""
    above = {str(folder).casefold() for folder in (path, *path.parents)}
    return any(str(place).casefold() in above for place in places)


def store_files(store: Store) -> list[Path]:
    """The real paths of this store's files and the default store's, and of the user's records. They need not exist."""
    files = [Path(os.path.realpath(path)) for path in users_records()]
    databases = [users_state_folder() / "sessions.db"]
    if isinstance(store, SQLiteStore) and store.path:
        databases.append(Path(store.path))
    for database in dict.fromkeys(map(os.path.realpath, databases)):
        files += [Path(f"{database}{ending}") for ending in ("", "-wal", "-shm", "-journal")]
    return files
