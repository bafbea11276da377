"""Frontmatter that is valid YAML."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import yaml

from resolvers.diagnostics import BadFile
from resolvers.formats.fields import BOOLEANS, KEY, NAME_KEYS, TEXT_KEYS, Field, indent_of

MAX_EXPANSION = 50
MAX_NESTING = 32

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_MERGE_KEY = "<<"
_STRING_TAG = "tag:yaml.org,2002:str"
_LITERALS = {**BOOLEANS, "null": None, "~": None, "": None}
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9_]{0,17})(?:\.[0-9]{1,17})?(?:[eE][-+]?[0-9]{1,2})?")
_COMMENT_AFTER_NAME = re.compile(r"(?:^|\s)#\s.*")
_COMMENT_AFTER_SENTENCE = re.compile(r"(?:^|\s\s)#\s.*")  # It takes two spaces to tell one from "the # sign".


class NotYaml(Exception):
    """The text is not a YAML mapping, from `line` on."""

    def __init__(self, line: int) -> None:
        super().__init__(line)
        self.line = line


class _Anchor(NamedTuple):
    value: Any
    size: int


def read(lines: Sequence[str], first_line: int) -> list[Field]:
    """The fields of a YAML mapping. Raises `NotYaml`, or `BadFile` if it nests or expands too far."""
    try:
        return _Reader(lines, first_line).document()
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.line if error.problem_mark else 0
        raise NotYaml(first_line + min(offset, len(lines) - 1)) from None
    except yaml.YAMLError:
        raise NotYaml(first_line) from None


class _Reader:
    """Builds values from the parser's events, since a loader would put no bound on depth or on aliases."""

    def __init__(self, lines: Sequence[str], first_line: int) -> None:
        text = "\n".join(lines)
        self._lines = lines
        self._first_line = first_line
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0
        self._max_size = MAX_EXPANSION * len(text)
        self._in_braces = False

    def document(self) -> list[Field]:
        match list(islice(self._events, 3)):
            case [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), yaml.MappingStartEvent() as mapping]:
                self._in_braces = bool(mapping.flow_style)
            case _:
                raise NotYaml(self._first_line)
        fields = self._fields(depth=0)
        match list(islice(self._events, 2)):
            case [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]:
                return fields
            case _:
                raise NotYaml(self._first_line)

    def _fields(self, depth: int) -> list[Field]:
        """Those of the mapping that has just begun. Its own win over any that `<<` merges in."""
        own: list[Field] = []
        merged: list[Field] = []
        for key_event in self._members():
            field = self._field(key_event, depth)
            if field.key == _MERGE_KEY:
                merged += self._merged_by(field)
            else:
                own.append(field)
        own_keys = {field.key for field in own}
        return [field for field in merged if field.key not in own_keys] + own

    def _field(self, key_event: Any, depth: int) -> Field:
        key = str(self._value(key_event, depth, as_text=True))
        event = next(self._events)
        is_prose = depth == 0 and key.lower() in TEXT_KEYS
        value = self._value(event, depth, as_text=is_prose or key == "version")  # Version 1.10 is not 1.1.
        offset = key_event.start_mark.line
        if is_prose and not self._in_braces and _is_bare(event):
            value = _as_written(key, value, _lines_of_value(key, islice(self._lines, offset, None)))
        return Field(key, value, self._first_line + offset)

    def _merged_by(self, field: Field) -> Iterator[Field]:
        mappings = field.value if isinstance(field.value, list) else [field.value]
        for mapping in reversed(mappings):
            if not isinstance(mapping, dict):
                raise NotYaml(self._first_line)
            for key, value in mapping.items():
                yield Field(key, value, field.line)

    def _value(self, event: Any, depth: int, as_text: bool = False) -> Any:
        size_before = self._size
        self._size += 1 + depth
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event, depth)
        self._check_bounds(event, depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event, as_text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(member, depth + 1) for member in self._members()]
        else:
            value = {field.key: field.value for field in self._fields(depth + 1)}
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._size - size_before)
        return value

    def _aliased(self, event: yaml.AliasEvent, depth: int) -> Any:
        anchor = self._anchors.get(str(event.anchor))
        if anchor is None:
            raise NotYaml(self._first_line)
        self._size += anchor.size
        self._check_bounds(event, depth + _depth_of(anchor.value))
        return anchor.value

    def _members(self) -> Iterator[Any]:
        """The first event of each member of the list or mapping that has just begun."""
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _check_bounds(self, event: Any, depth: int) -> None:
        if self._size > self._max_size or depth > MAX_NESTING:
            fix = f"nest under {MAX_NESTING} levels, and keep YAML aliases from expanding it {MAX_EXPANSION} times over"
            raise BadFile("too-large", fix, self._first_line + event.start_mark.line)


def _scalar(event: yaml.ScalarEvent, as_text: bool) -> object:
    """Only booleans, nulls and plain decimals have types. Dates and other numbers stay as they were written."""
    text: str = event.value
    if as_text or event.style or event.tag == _STRING_TAG:
        return text
    if _DECIMAL.fullmatch(text):
        return json.loads(text.replace("_", ""))
    return _LITERALS.get(text.lower(), text)


def _depth_of(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + max(map(_depth_of, value), default=0)
    return 0


def _is_bare(event: Any) -> bool:
    """Whether the value has no quotes, block sign, anchor or standard tag to show that its author meant YAML."""
    if event.anchor:
        return False
    if isinstance(event, yaml.ScalarEvent) and event.style:
        return False
    return ":" not in (event.tag or "")  # The "!important" that begins a sentence is a tag too, but has no colon.


def _lines_of_value(key: str, lines: Iterator[str]) -> list[str]:
    """What follows `key:`, up to the next field. Empty if the first line does not begin with that key."""
    opening = next(lines, "")
    indent = indent_of(opening)
    start = KEY.match(opening, indent)
    if start is None or start["key"] != key:
        return []
    own = [opening[start.end() :]]
    for line in lines:
        is_outdented = bool(line[: indent + 1].strip())
        if is_outdented and not line.startswith("- ", indent):
            break
        if not line.lstrip().startswith("# "):
            own.append(line)
    return own


def _as_written(key: str, parsed: object, lines: list[str]) -> object:
    """An unquoted name or description is text, though YAML sees a list in `[draft]` and a comment in `row #4`."""
    if not lines:
        return parsed
    if not isinstance(parsed, str):
        return "\n".join(line.strip() for line in lines)
    yaml_dropped_words = lines[0].startswith("!") or any("#" in line for line in lines)
    if not yaml_dropped_words:
        return parsed
    comment = _COMMENT_AFTER_NAME if key.lower() in NAME_KEYS else _COMMENT_AFTER_SENTENCE
    parts = [comment.sub("", line).strip(" \t") for line in lines]
    return " ".join(part for part in parts if part)
