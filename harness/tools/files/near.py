"""What the model may have meant by the name of a file that is not there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher, get_close_matches

from durable import ToolContext, ToolError
from harness.tools.files.walk import Walk
from harness.workdir import Places

_SECONDS = 1
_MOST_NAMES = 3


@contextmanager
def suggesting(ctx: ToolContext, path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        near = _near(ctx, path)
        if not near:
            raise
        raise ToolError(f"{path}: No such file or directory. Did you mean {' or '.join(near)}?") from None


def _near(ctx: ToolContext, path: str) -> list[str]:
    """Those in the workdir that have the same name, or a like one. None is named that the rules keep back."""
    files: list[str] = []
    with Places.of(ctx.run).search_unasked(ctx.call) as search:
        with suppress(TimeoutError):
            for entry in Walk(ctx, search, seconds=_SECONDS).files():
                files.append(entry.path)
        folders = {folder + "/" for folder in map(os.path.dirname, files) if folder != str(search.top)}
        files += sorted(folders)
        wanted = _name_of(path)
        names = set(map(_name_of, files))
        alike = [wanted] if wanted in names else get_close_matches(wanted, names, _MOST_NAMES, cutoff=0.75)
        near = [search.show(file) for file in files if _name_of(file) in alike and search.is_clear(file.rstrip("/"))]
    written = search.show(path)
    near.sort(key=lambda name: SequenceMatcher(None, written, name).ratio(), reverse=True)
    return [name for name in near if name != written][:_MOST_NAMES]


def _name_of(path: str) -> str:
    return os.path.basename(path.rstrip("/")).casefold()
