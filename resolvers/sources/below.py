"""Opening a path that has been judged, so that a link put in its way since then leads nowhere."""

import os
from contextlib import suppress

from resolvers.sources.tree import inside


def open_below(top: str, path: str, flags: int, *, make_folders: bool = False) -> int:
    """A descriptor for a real path. It raises `OSError` at any link below `top`, and never waits for a pipe.

    Of a path that is not below `top`, only the last name is checked. `make_folders` makes those that lead to it.
    """
    if os.name != "posix":  # Windows opens nothing relative to a folder.
        if make_folders:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags | os.O_BINARY, 0o666)  # type: ignore[attr-defined, unused-ignore]
    flags |= os.O_NOFOLLOW | os.O_NONBLOCK
    if path == top or not inside(path, top):
        return os.open(path, flags, 0o666)
    *folders, name = path.removeprefix(top).strip("/").split("/")
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for step in folders:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            inner = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        return os.open(name, flags, 0o666, dir_fd=folder)
    finally:
        os.close(folder)
