"""What skill and agent files have in common: fields found by any spelling, a name and a description."""

import re
from collections.abc import Mapping
from typing import Any

from resolvers.artifacts import plain_key
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import grants
from resolvers.formats.fields import Field, as_bool
from resolvers.formats.frontmatter import Parts
from resolvers.formats.vocabulary import COSMETIC, NO_EFFECT, SETTINGS, SPELLINGS

MAX_NAME = 256
_CURLY_QUOTED = re.compile(r"\u201c.*\u201d|\u2018.*\u2019")


def check_name(name: str, line: int = 1) -> None:
    if not name or len(name) > MAX_NAME:
        raise BadFile("bad-name", f"give it a name of 1 to {MAX_NAME} characters", line)


class Document:
    """A parsed file. Its reader takes each known field out of `fields`, and the rest are the artifact's `extra`.

    Keys are looked up in lower case, without hyphens, underscores or spaces.
    """

    def __init__(self, parts: Parts, source: str) -> None:
        self.source = source
        self.body = parts.body
        self.fields: dict[str, Field] = {}
        self.lines: dict[str, int] = {}
        self.contradictions: list[tuple[str, Field]] = []
        """Each field that gives a second, different value to a key."""
        self.warnings: list[Diagnostic] = []
        self._is_yaml = parts.invalid_at is None
        if parts.invalid_at is not None:
            fix = "not valid YAML, so read field by field: quote the value or indent its lines, for stricter tools"
            self.warnings.append(Diagnostic("invalid-yaml", source, parts.invalid_at, fix, "warning", spec=True))
        for field in parts.fields:
            self._add(field)

    def _add(self, field: Field) -> None:
        key = plain_key(field.key)
        self.lines[key] = field.line
        if key in self.fields:
            self.warn("duplicate-key", key, f'keep one "{field.key}": only this last one counts')
            if field.value != self.fields[key].value:
                self.contradictions.append((key, field))
        self.fields[key] = field

    def warn(self, code: str, key: str, fix: str, *, spec: bool = False) -> None:
        self.warnings.append(Diagnostic(code, self.source, self.lines.get(key, 1), fix, "warning", spec))

    def peek(self, key: str) -> object:
        """A field's value, which stays in `extra`."""
        if key not in self.fields:
            return None
        return self.fields[key].value

    def take(self, key: str, kind: type = object) -> Any:
        """A field's value. One of another type than `kind` gives None, and stays in `extra`."""
        if key not in self.fields or not isinstance(self.fields[key].value, kind):
            return None
        return self.fields.pop(key).value

    def take_text(self, *keys: str) -> str:
        """The text of the first of these fields that has any."""
        for key in keys:
            text: str | None = self.take(key, str)
            if text and text.strip():
                return text.strip()
        return ""

    def key_for(self, meaning: str) -> str:
        """The spelling that this file uses for a meaning, or else the usual one."""
        spellings = SPELLINGS[meaning]
        for key in spellings:
            if key in self.fields:
                return key
        return spellings[0]

    def take_names(self, key: str) -> tuple[str, ...] | None:
        if key not in self.fields:
            return None
        return grants.names(self.take(key))

    def take_switch(self, meaning: str, *, default: bool) -> bool:
        """True or false. Someone who wrote anything else did not want the default."""
        key = self.key_for(meaning)
        written = self.take(key)
        if written is None:
            return default
        switch = as_bool(written)
        if switch is None:
            self.warn("bad-value", key, f"write true or false: it is read as {str(not default).lower()}")
            return not default
        return switch

    def says(self, meaning: str) -> bool:
        """Whether a field has the one value that stands for this meaning."""
        return any(self.peek(key) == value for key, value in SETTINGS[meaning].items())

    def warn_of_unsupported(self, advice: Mapping[str, str]) -> None:
        """For each field that is left, and that another product would apply."""
        for key, field in self.fields.items():
            if key in advice and field.value not in (None, "", [], {}, *NO_EFFECT.get(key, ())):
                code = "cosmetic" if key in COSMETIC else "unsupported-field"
                self.warn(code, key, f'"{field.key}" is not applied: {advice[key]}')

    def keys_matching(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(filter(pattern.fullmatch, self.fields))

    def take_name(self, default: str) -> str:
        name = " ".join((self.take_text(*SPELLINGS["name"]) or default).split())
        if _CURLY_QUOTED.fullmatch(name):
            name = name[1:-1]
        check_name(name, self.lines.get("name", 1))
        return name

    def take_description(self, kind: str, default: str = "") -> str:
        description = self.take_text(*SPELLINGS["description"]) or default
        if not description:
            fix = f'add "description: <when to use this {kind}>"'
            if not self._is_yaml:
                fix += ", or correct it: the frontmatter is not valid YAML"
            raise BadFile("missing-description", fix, self.lines.get("description", 1))
        return description

    def extra(self) -> dict[str, Any]:
        """The fields that have not been taken, by their keys as written."""
        return {field.key: field.value for field in self.fields.values()}
