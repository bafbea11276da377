"""Frontmatter: YAML where it is YAML, and one field at a time where it only looks like it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from resolvers.diagnostics import BadFile

MAX_HEADER = 64_000
MAX_EXPANSION = 50
MAX_NESTING = 32
TEXT_KEYS = ("name", "id", "description", "when")
GRANTING = r"(?:allow(?:ed)?[-_ ]?)?tools"
FORBIDDING = r"(?:disallow(?:ed)?|deny|denied|disabled|excluded?|blocked|forbidden)[-_ ]?tools"

_PREAMBLE = re.compile(r"(?:[\s\ufeff]+|<!--.*?-->)*+", re.DOTALL)
_KEY = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1[ \t]*:(?:\s+|$)""")
_TIGHT_KEY = re.compile(r"(?i)()(name|description|model):")
_OTHER_LIMITS = r"read-?only|permissionMode|disable[-_ ]model[-_ ]invocation|applies[-_]to"
_LIMIT_KEY = re.compile(rf"(?i)[\s*-]*()({GRANTING}|{FORBIDDING}|{_OTHER_LIMITS})[\s*]*[:=\uff1a]\s*")
_PLAIN = re.compile(r"---\n((?:(?:name|description): [A-Za-z][^:#\t\n]*\n)++)---\n+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9_]{0,17})(?:\.[0-9]{1,17})?(?:[eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LITERALS = {**_WORDS, "null": None, "~": None, "": None}
_SPEAKERS = ("user", "assistant", "context", "commentary", "example", "examples", "human", "note")
_UNCLOSED = "unclosed-frontmatter", 'end the frontmatter with a "---" line'


class Field(NamedTuple):
    key: str
    value: Any
    line: int


class _NotYaml(Exception):
    """The text is not a YAML mapping, from the given line on."""


def parse(text: str) -> tuple[list[Field], str, int | None]:
    """A file's fields, in order and JSON-safe; its body; and the line at which it stops being YAML, if it does."""
    if (plain := _PLAIN.match(text, 0, MAX_HEADER)) and text[plain.end() : plain.end() + 1].strip():
        # Most frontmatter is only `key: some words` lines, which need no YAML parser, nor the time to import one.
        pairs = enumerate((line.split(": ") for line in plain[1].split("\n")[:-1]), 2)
        return [Field(key, value.strip(), line) for line, (key, value) in pairs], text[plain.end() :].rstrip(), None
    start = 0 if text.startswith("---") else _PREAMBLE.match(text).end()  # type: ignore[union-attr]
    if not _handler().detect(text[start:]):
        raise BadFile("no-frontmatter", 'start the file with a "---" line, "description: <when to use it>" and "---"')
    try:
        head, body = _handler().split(text[start:])
    except ValueError:
        raise BadFile(*_UNCLOSED) from None
    if len(head) > MAX_HEADER:
        raise BadFile("too-large", f"keep the frontmatter under {MAX_HEADER:,} characters")
    first = text.count("\n", 0, text.index(head, start + 3)) + 1
    lines = head.split("\n")
    body = body.lstrip("\n").rstrip()
    try:
        return _yaml(lines, first), body, None
    except _NotYaml as error:
        return _lenient(lines, first), body, error.args[0]


def as_bool(value: object) -> bool | None:
    """A YAML boolean, quoted or not."""
    return {**_WORDS, "1": True, "0": False}.get(str(value).strip().lower())


@cache
def _handler() -> Any:
    from frontmatter.default_handlers import YAMLHandler

    return YAMLHandler()


def _yaml(lines: list[str], first: int) -> list[Field]:
    """The fields of a YAML mapping. Built from parser events, so that depth and aliases stay bounded."""
    import yaml

    head = "\n".join(lines)
    events: Any = yaml.parse(head, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    anchors: dict[str, tuple[Any, int]] = {}
    size, limit = 0, MAX_EXPANSION * len(head)

    def until_end() -> Any:
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            yield event

    def build(event: Any, depth: int, text: bool = False) -> Any:
        nonlocal size
        before, value = size, None
        size += 1 + depth
        if isinstance(event, yaml.AliasEvent):
            value, weight = anchors[str(event.anchor)]
            size += weight
        if size > limit or depth + _depth(value) > MAX_NESTING:
            fix = f"nest under {MAX_NESTING} levels, and keep YAML aliases from expanding it {MAX_EXPANSION} times over"
            raise BadFile("too-large", fix, first + event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            return value
        if isinstance(event, yaml.ScalarEvent):
            size += len(event.value)
            value = event.value if text or event.style or event.tag == "tag:yaml.org,2002:str" else _typed(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [build(item, depth + 1) for item in until_end()]
        else:
            value = {field.key: field.value for field in pairs(depth + 1)}
        if event.anchor:
            anchors[event.anchor] = value, size - before
        return value

    def pairs(depth: int) -> list[Field]:
        merged, fields = [], []
        for event in until_end():
            key, node, line = str(build(event, depth, True)), next(events), first + event.start_mark.line
            prose = depth == 0 and key.lower() in TEXT_KEYS
            value = build(node, depth, prose or key == "version")  # Version 1.10 is not 1.1.
            if (
                prose
                and not getattr(top, "flow_style", None)
                and not getattr(node, "style", None)
                and not node.anchor
                and ":" not in (getattr(node, "tag", None) or "")
            ):
                value = _as_written(key, value, islice(lines, line - first, None))
            if key == "<<":
                parts = value if isinstance(value, list) else [value]
                merged += [Field(k, v, line) for part in reversed(parts) for k, v in part.items()]
            else:
                fields.append(Field(key, value, line))
        own = {field.key for field in fields}
        return [field for field in merged if field.key not in own] + fields

    try:
        _stream, _document, top = next(events), next(events), next(events)
        if isinstance(top, yaml.MappingStartEvent):
            fields = pairs(0)
            if [type(event) for event in islice(events, 2)] == [yaml.DocumentEndEvent, yaml.StreamEndEvent]:
                return fields
    except (yaml.YAMLError, KeyError, AttributeError, StopIteration) as error:  # Also an unknown alias, a bad merge.
        mark = getattr(error, "problem_mark", None)
        raise _NotYaml(first + (min(mark.line, len(lines) - 1) if mark else 0)) from None
    raise _NotYaml(first)


def _depth(value: object) -> int:
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(inner, list) else 0


def _typed(text: str) -> object:
    if _NUMBER.fullmatch(text):
        return json.loads(text.replace("_", ""))
    return _LITERALS.get(text.lower(), text)


def _as_written(key: str, value: object, lines: Iterator[str]) -> object:
    """An unquoted name or description is text, though YAML sees a list in `[draft]` and a comment in `row #4`."""
    opening = next(lines, "")
    indent = len(opening) - len(opening.lstrip())
    if not (match := _KEY.match(opening, indent)) or match[2] != key:
        return value
    own = [opening[match.end() :]]
    for line in lines:
        if line[: indent + 1].strip() and not line.startswith("- ", indent):
            break
        if not line.lstrip().startswith("# "):
            own.append(line)
    if not isinstance(value, str):
        return "\n".join(line.strip() for line in own)
    if not any("#" in line for line in own) and not own[0].startswith("!"):
        return value
    # A comment is set off by spaces; in a sentence, it takes two to tell it from "the # sign".
    comment = r"(?:^|\s)#\s.*" if key.lower() in ("name", "id") else r"(?:^|\s\s)#\s.*"
    return " ".join(filter(None, (re.sub(comment, "", line).strip(" \t") for line in own)))


def _lenient(lines: list[str], first: int) -> list[Field]:
    """A field runs from one unindented `key:` to the next. It is YAML if it can be, and else its text as written."""
    closing = {tag: n for n, line in enumerate(lines) for tag in re.findall(r"</(\w+)>", line)}
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    chunks: list[tuple[str, int, list[str]]] = []
    inside = None
    keys = {match[2].lower() for line in lines if (match := _KEY.match(line, indent))}
    for n, line in enumerate(line[indent:] for line in lines):
        match = _KEY.match(line) or _TIGHT_KEY.match(line)
        prose = bool(chunks) and chunks[-1][0].lower() in ("description", "when")
        if match and prose:
            # Descriptions run on with sample dialogues, whose "Context:" and "user:" lines are not fields.
            word = match[2]
            if inside or word.lower() in _SPEAKERS or (word.istitle() and not _TIGHT_KEY.match(line)):
                match = None
        if not match and not inside and (limit := _LIMIT_KEY.match(line)):
            # Lost in its neighbour, a mistyped or indented limit would limit nothing.
            nested = bool(chunks) and _holds(chunks[-1][2], line, prose)
            match = limit if line[0].isalpha() or not (nested or limit[2].lower() in keys) else None
        if match:
            chunks.append((match[2], first + n, [line[match.end() :]]))
        elif chunks:
            chunks[-1][2].append(line)
        if inside and f"</{inside}>" in line:
            inside = None
        if not inside and (tag := re.search(r"<(\w+)>\s*$", line)) and closing.get(tag[1], -1) > n:
            inside = tag[1]
    for key, number, own in chunks if not "".join(lines[-2:]).strip() else ():
        # Paragraphs, then a blank line and "---": that is a rule in the body, not the end of the frontmatter.
        body = r"\n\n#+ .*\n+[^\s#-]" + (r"|\n\n\w" if key.lower() not in ("description", "when") else "")
        if found := re.search(body, text := "\n".join(own)):
            raise BadFile(*_UNCLOSED, number + 1 + text.count("\n", 0, found.start()))
    return [_field(*chunk) for chunk in chunks]


def _holds(own: list[str], line: str, prose: bool) -> bool:
    """Whether a field with these lines so far is a block, of which `line` is rightly a part."""
    if prose:
        margin = len(own[1]) - len(own[1].lstrip()) if len(own) > 1 else 1
        return own[0][:1] in ("|", ">") and not line[:margin].strip()
    return own[0][:1] in ("", "|", ">", "#", "&")


def _field(key: str, line: int, lines: list[str]) -> Field:
    while len(lines) > 1 and (not lines[-1].strip() or lines[-1].startswith("#")):
        lines.pop()
    spaced = (re.sub(r"^[\t\xa0]+", lambda tabs: "  " * len(tabs[0]), rest) for rest in lines[1:])
    with suppress(_NotYaml):
        if len(fields := _yaml([f"{key}: {lines[0]}", *spaced], line)) == 1:
            return fields[0]
    if re.fullmatch(r"[|>][-+]?\s*", lines[0]):
        lines = lines[1:]
    wrapped = key.lower() in TEXT_KEYS and all(re.match(r"\s+[^\s<*-]", rest) for rest in lines[1:])
    text = (" ".join(part.strip() for part in lines) if wrapped else "\n".join(lines)).strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        with suppress(ValueError):  # JSON writers escape an emoji as a surrogate pair, which libyaml refuses.
            return Field(key, json.loads(text).encode().decode(), line)
        if not re.match(rf".[^{text[0]}]*\w{text[0]}(?:,|\s)", text):  # "a" or "b" is not one quotation.
            text = text[1:-1]
    return Field(key, text, line)
