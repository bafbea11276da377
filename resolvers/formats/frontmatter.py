"""Frontmatter: YAML where it is YAML, and one field at a time where it only looks like it."""

import re
from typing import NamedTuple

from resolvers.diagnostics import BadFile
from resolvers.formats.fields import Field, unclosed

MAX_HEADER = 64_000

_SIMPLE_HEADER = re.compile(r"---\n(?P<lines>(?:(?:name|description): [A-Za-z][^:#\t\n]*\n)++)---\n+")
_LEADING_BLANKS_AND_COMMENTS = re.compile(r"(?:[\s\ufeff]+|<!--.*?-->)++", re.DOTALL)


class Parts(NamedTuple):
    """A file's fields, in order, and its body. `invalid_at` is the line at which it stops being YAML, if it does."""

    fields: list[Field]
    body: str
    invalid_at: int | None = None


def parse(text: str) -> Parts:
    """Raises `BadFile` if the frontmatter is missing, unclosed or too large."""
    return _parse_simple(text) or _parse_any(text)


def parse_optional(text: str) -> Parts:
    """As `parse`, for a file that may be all body."""
    try:
        return parse(text)
    except BadFile as fault:
        if fault.code != "no-frontmatter":
            raise
    return Parts([], text.lstrip("\n").rstrip())


def _parse_simple(text: str) -> Parts | None:
    """Most frontmatter is a name and a description in plain words, which need no YAML parser, nor its import."""
    header = _SIMPLE_HEADER.match(text, 0, MAX_HEADER)
    if header is None:
        return None
    body = text[header.end() :].rstrip()
    if not body or body[0].isspace():
        return None
    fields = []
    for number, line in enumerate(header["lines"].removesuffix("\n").split("\n"), start=2):
        key, value = line.split(": ")
        fields.append(Field(key, value.strip(), number))
    return Parts(fields, body)


def _parse_any(text: str) -> Parts:
    from resolvers.formats import lenient, strict

    header, first_line, body = _split(text)
    lines = header.split("\n")
    try:
        return Parts(strict.read(lines, first_line), body)
    except strict.NotYaml as error:
        return Parts(lenient.read(lines, first_line), body, error.line)


def _split(text: str) -> tuple[str, int, str]:
    """The frontmatter, the number of its first line, and the body."""
    from frontmatter.default_handlers import YAMLHandler

    handler = YAMLHandler()
    preamble = _LEADING_BLANKS_AND_COMMENTS.match(text)
    start = preamble.end() if preamble else 0
    if not handler.detect(text[start:]):
        raise BadFile("no-frontmatter", 'start the file with a "---" line, "description: <when to use it>" and "---"')
    try:
        header, body = handler.split(text[start:])
    except ValueError:
        raise unclosed() from None
    if len(header) > MAX_HEADER:
        raise BadFile("too-large", f"keep the frontmatter under {MAX_HEADER:,} characters")
    header_start = text.index(header, start + len("---"))
    first_line = text.count("\n", 0, header_start) + 1
    return header, first_line, body.lstrip("\n").rstrip()
