"""The globs by which a rule says which files it is for."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from resolvers.gitignore import IgnoreFile

MAX_ALTERNATIVES = 1000

_INNERMOST_BRACES = re.compile(r"\{([^{}]*)\}")
_INNERMOST_CHOICE = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_ITEM = re.compile(r"(?:\{(?:[^{}]|\{[^{}]*\})*+\}|[^,\n])++")  # A comma between braces parts no items.
_COMMENT = re.compile(r"(?m)(?:^|\s)#\s.*")
_BULLET = re.compile(r"(?m)^[ \t]*- +")


class Globs:
    """Patterns from the top of one folder, with `*`, `**`, `[ab]` and `{a,b}`. One that starts with `!` excludes."""

    def __init__(self, patterns: Iterable[str]) -> None:
        lines = [line for pattern in patterns for line in _as_gitignore(pattern)]
        self._file = IgnoreFile("/", "\n".join(lines))

    def matches(self, path: str) -> bool:
        """Whether they take in this path, which is relative to their folder and written with `/`."""
        is_outside = path in (".", "..") or path.startswith("../")
        return not is_outside and bool(self._file.ignores(f"/{path}", is_folder=False))


def listed(value: object) -> tuple[str, ...]:
    """The patterns in a field of frontmatter: a list, or text parted by commas. An unquoted `*` spoils YAML's lists."""
    if isinstance(value, list):
        return tuple(pattern for item in value for pattern in listed(item))
    if not isinstance(value, str):
        return ()
    text = _BULLET.sub("", _COMMENT.sub("", value)).strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    patterns = (item.strip().strip("\"'").strip() for item in _ITEM.findall(text))
    return tuple(pattern for pattern in patterns if pattern)


def _as_gitignore(pattern: str) -> Iterator[str]:
    sign = "!" if pattern.startswith("!") else ""
    for choice in islice(alternatives(pattern.removeprefix("!")), MAX_ALTERNATIVES):
        path = choice.removeprefix("./").strip("/")
        yield f"{sign}/{path}"
        may_name_a_folder = choice.endswith("/") or "*" not in path.rpartition("/")[2]
        if may_name_a_folder:
            yield f"{sign}/{path}/**"


def alternatives(pattern: str, *, needs_comma: bool = False) -> Iterator[str]:
    """Each text that a glob's `{a,b}` stand for. With `needs_comma`, braces that hold none stay as they are."""
    group = _INNERMOST_CHOICE if needs_comma else _INNERMOST_BRACES
    waiting = [pattern]
    while waiting:
        text = waiting.pop()
        braces = group.search(text)
        if braces is None:
            yield text
        else:
            waiting += [text[: braces.start()] + choice + text[braces.end() :] for choice in braces[1].split(",")]
