"""Frontmatter that only looks like YAML, such as `description: Use when: it rains`.

A field runs from one unindented `key:` to the next. Its value is YAML if it can be, and else its text as written.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from resolvers.formats import strict
from resolvers.formats.fields import (
    DESCRIPTION_KEYS,
    FORBIDDING_KEY,
    GRANTING_KEY,
    KEY,
    TEXT_KEYS,
    Field,
    indent_of,
    unclosed,
)

# A well-known key, which counts even with no space after its colon.
_COMMON_KEY = re.compile(r"(?i)(?P<key>name|description|model):")
# A key that limits an agent or skill, even if it is indented, bulleted or bold, or has "=" or a wide colon.
_OTHER_LIMITS = r"read-?only|permissionMode|disable[-_ ]model[-_ ]invocation|applies[-_]to"
_LIMIT_KEY = re.compile(rf"(?i)[\s*-]*(?P<key>{GRANTING_KEY}|{FORBIDDING_KEY}|{_OTHER_LIMITS})[\s*]*[:=\uff1a]\s*")
_SPEAKERS = ("user", "assistant", "context", "commentary", "example", "examples", "human", "note")

_OPENING_TAG = re.compile(r"<(?P<name>\w+)>\s*$")
_CLOSING_TAG = re.compile(r"</(\w+)>")
_HEADING_THEN_TEXT = re.compile(r"\n\n#+ .*\n+[^\s#-]")
_HEADING_OR_PARAGRAPH = re.compile(rf"{_HEADING_THEN_TEXT.pattern}|\n\n\w")
_BLOCK_SIGN = re.compile(r"[|>][-+]?\s*")
_WRAPPED_LINE = re.compile(r"\s+[^\s<*-]")
_LEADING_TABS = re.compile(r"^[\t\xa0]+")


@dataclass
class _Written:
    """A field as it was written. `lines` begins with what follows the key."""

    key: str
    line: int
    lines: list[str]

    @property
    def is_description(self) -> bool:
        return self.key.lower() in DESCRIPTION_KEYS

    def holds(self, line: str) -> bool:
        """Whether the field so far is a block, of which this indented line is rightly a part."""
        sign = self.lines[0][:1]
        if not self.is_description:
            return sign in ("", "|", ">", "#", "&")
        margin = indent_of(self.lines[1]) if len(self.lines) > 1 else 1
        return sign in ("|", ">") and not line[:margin].strip()


def read(lines: Sequence[str], first_line: int) -> list[Field]:
    """Raises `BadFile` if the frontmatter seems to run on into the body."""
    written = _cut_into_fields(_dedented(lines), first_line)
    ends_with_blank_line = not "".join(lines[-2:]).strip()
    if ends_with_blank_line:
        _refuse_paragraphs(written)
    return [_read_field(field) for field in written]


def _dedented(lines: Sequence[str]) -> list[str]:
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    return [line[indent:] for line in lines]


def _cut_into_fields(lines: list[str], first_line: int) -> list[_Written]:
    proper_keys = {match["key"].lower() for match in map(KEY.match, lines) if match}
    fields: list[_Written] = []
    for offset, (line, in_tag) in enumerate(_mark_tagged(lines)):
        current = fields[-1] if fields else None
        start = _key_at(line, current, in_tag)
        if start is None and not in_tag:
            start = _mistyped_limit_at(line, current, proper_keys)
        if start:
            fields.append(_Written(start["key"], first_line + offset, [line[start.end() :]]))
        elif current:
            current.lines.append(line)
    return fields


def _mark_tagged(lines: list[str]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is within a pair of tags, such as `<example>` and `</example>`."""
    last_closed_at = {tag: index for index, line in enumerate(lines) for tag in _CLOSING_TAG.findall(line)}
    open_tag = None
    for index, line in enumerate(lines):
        yield line, open_tag is not None
        if open_tag and f"</{open_tag}>" in line:
            open_tag = None
        if open_tag is None:
            opening = _OPENING_TAG.search(line)
            if opening and last_closed_at.get(opening["name"], -1) > index:
                open_tag = opening["name"]


def _key_at(line: str, current: _Written | None, in_tag: bool) -> re.Match[str] | None:
    common = _COMMON_KEY.match(line)
    start = KEY.match(line) or common
    if start and current and current.is_description:
        # Descriptions run on with sample dialogues, whose "Context:" and "user:" lines are not fields.
        word = start["key"]
        if in_tag or word.lower() in _SPEAKERS or (word.istitle() and not common):
            return None
    return start


def _mistyped_limit_at(line: str, current: _Written | None, proper_keys: set[str]) -> re.Match[str] | None:
    """Taken for part of the field above it, a mistyped or indented limit would limit nothing."""
    start = _LIMIT_KEY.match(line)
    if start is None or line[0].isalpha():
        return start
    if start["key"].lower() in proper_keys:
        return None
    if current and current.holds(line):
        return None
    return start


def _refuse_paragraphs(fields: list[_Written]) -> None:
    """After paragraphs and a blank line, "---" is a rule in the body: the frontmatter was never closed."""
    for field in fields:
        body_text = _HEADING_THEN_TEXT if field.is_description else _HEADING_OR_PARAGRAPH
        text = "\n".join(field.lines)
        if found := body_text.search(text):
            raise unclosed(field.line + 1 + text.count("\n", 0, found.start()))


def _read_field(field: _Written) -> Field:
    lines = list(field.lines)
    while len(lines) > 1 and (not lines[-1].strip() or lines[-1].startswith("#")):
        lines.pop()
    as_yaml = [f"{field.key}: {lines[0]}", *map(_indented_with_spaces, lines[1:])]
    with suppress(strict.NotYaml):
        parsed = strict.read(as_yaml, field.line)
        if len(parsed) == 1:
            return parsed[0]
    return Field(field.key, _unquoted(_joined(field.key, lines)), field.line)


def _indented_with_spaces(line: str) -> str:
    return _LEADING_TABS.sub(lambda tabs: "  " * len(tabs[0]), line)


def _joined(key: str, lines: list[str]) -> str:
    if _BLOCK_SIGN.fullmatch(lines[0]):
        lines = lines[1:]
    is_one_wrapped_line = key.lower() in TEXT_KEYS and all(_WRAPPED_LINE.match(line) for line in lines[1:])
    if is_one_wrapped_line:
        return " ".join(line.strip() for line in lines).strip()
    return "\n".join(lines).strip()


def _unquoted(text: str) -> str:
    quote = text[:1]
    if len(text) < 2 or quote not in ("'", '"') or not text.endswith(quote):
        return text
    # JSON writers escape an emoji as a surrogate pair, which libyaml refuses. Encoding it refuses half a pair.
    with suppress(ValueError):
        decoded: str = json.loads(text)
        return decoded.encode().decode()
    is_two_quotations = re.match(rf"{quote}[^{quote}]*\w{quote}[,\s]", text)  # As in: "a" or "b"
    return text if is_two_quotations else text[1:-1]
