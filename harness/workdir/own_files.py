"""Writing a file of the host's own, such as a record or a report, whole or not at all."""

import os
import uuid
from functools import partial
from pathlib import Path


def write_whole(path: Path, data: bytes, *, private: bool = False) -> None:
    """By a rename, so a kill leaves no half of it, and a link in its place is replaced and not followed.

    Only the user can read a `private` file, or the folder that is made for it. This does not pass a workdir's gate.
    """
    folder_mode, file_mode = (0o700, 0o600) if private else (0o777, 0o666)
    path.parent.mkdir(folder_mode, parents=True, exist_ok=True)
    spare = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(spare, "xb", opener=partial(os.open, mode=file_mode)) as file:
            file.write(data)
        os.replace(spare, path)
    finally:
        spare.unlink(missing_ok=True)
