"""A JSON file of settings, as people save it: perhaps with comments and trailing commas."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.settings import GUARD_EVENTS

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[}}\]])")


@dataclass(frozen=True)
class Home:
    """Where a file of settings is, and what it belongs to.

    `root` is the local folder of the project, user or plugin. For a plugin, `scope` is its name.
    """

    source: str
    root: str | None = None
    scope: str = ""
    plugin_root: str | None = None
    trusted: bool = False


class JsonFile:
    """One file's object, and the diagnostics about it. Raises `BadFile` if the text is not a JSON object."""

    def __init__(self, text: str, home: Home) -> None:
        self.home = home
        self._text = text
        self._repeated: list[str] = []
        self.data = self._parsed()
        self.diagnostics: list[Diagnostic] = []
        for key in self._repeated:
            fix = f"{key[:80]!r} is written twice, and only the last counts: merge the two"
            if key in ("permissions", "deny", "ask") or (home.trusted and key in ("hooks", *GUARD_EVENTS)):
                self.reject(key, fix, is_guard=True)
            else:
                self.warn("duplicate-key", key, fix)

    def line_of(self, word: str, after: int = 1) -> int:
        """The first line from `after` on that has this key or string, or else `after` itself."""
        lines = self._lines.get(json.dumps(word, ensure_ascii=False), [])
        position = bisect_left(lines, after)
        return lines[position] if position < len(lines) else after

    def warn(self, code: str, word: str, fix: str, *, under: str = "") -> None:
        """Report the key or string `word`, which is looked for below the key `under`."""
        line = self.line_of(word, self.line_of(under) if under else 1)
        self.diagnostics.append(Diagnostic(code, self.home.source, line, fix, "warning"))

    def reject(self, word: str, fix: str, *, is_guard: bool = False, code: str = "bad-setting") -> None:
        """Report a value that is left out because it is malformed. It `is_guard` if it was to hold an agent back."""
        fault = Diagnostic(code, self.home.source, self.line_of(word), fix)
        self.diagnostics.append(fault.of_a_guard() if is_guard else fault)

    def withhold(self, word: str, what: str, names: Iterable[str]) -> None:
        """Report what is left out because the file is not trusted."""
        fix = (
            f"its {what} ({', '.join(dict.fromkeys(names))[:200]}) are not used, as the file is not trusted: "
            "review them with `harness trust`, or give the source trusted=True"
        )
        self.warn("untrusted", word, fix)

    @cached_property
    def _lines(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for number, line in enumerate(self._text.split("\n"), 1):
            for string in re.findall(_STRING, line):
                lines.setdefault(string, []).append(number)
        return lines

    def _parsed(self) -> dict[str, Any]:
        data = parse(self._text, self._object)
        if not isinstance(data, dict):
            raise BadFile("bad-json", "the file must hold one JSON object, in braces")
        return data

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value and not is_remark(key):
                self._repeated.append(key)
            found[key] = value
        return found


def parse(text: str, make_object: Callable[[list[tuple[str, Any]]], dict[str, Any]]) -> Any:
    """The value in the text, which is an empty object if there are only comments. Raises `BadFile`."""
    plain = _LAST_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
    try:
        data = json.loads(plain if plain.strip() else "{}", object_pairs_hook=make_object)
        json.dumps(data, ensure_ascii=False).encode()
    except BadFile:
        raise
    except json.JSONDecodeError as error:
        fix = f"mend its JSON: {error.msg} at column {error.colno}"
        raise BadFile("bad-json", fix, error.lineno) from None
    except (RecursionError, ValueError):
        raise BadFile("bad-json", "it is nested too deeply, or holds a huge number or a lone surrogate") from None
    return data


def is_remark(key: str) -> bool:
    """Whether a key only describes its object, as `$schema`, `_comment` and `description` do."""
    return key.startswith(("$", "_", "//")) or key in ("description", "comment", "note", "title", "version")


def is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _blanked(match: re.Match[str]) -> str:
    """Spaces in place of what JSON lacks, so that an error's line and column are still the file's."""
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]
