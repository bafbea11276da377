"""A file of a skill's test cases: the Agent Skills `evals.json`, or a list of trigger queries."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from resolvers.artifacts import plain_key
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import json_file
from resolvers.formats.checks import Check, check_of, shown
from resolvers.formats.fields import as_bool

FOLDER = "evals"
_LISTS = ("evals", "cases", "testcases", "tests", "queries")
_CHECKS = ("assertions", "expectations")
_FIELDS = ("id", "name", "prompt", "query", "should_trigger", "expected_output", "files", "follow_ups", *_CHECKS)
_PLAIN_FIELDS = {plain_key(name): name for name in _FIELDS}


@dataclass(frozen=True)
class Case:
    """A request, and what must come of it. `name` is its file's name without `.json`, a colon, and its id or number.

    `files` maps each path in the workspace to the skill's file that goes there. `follow_ups` are the later turns.
    """

    name: str
    prompt: str
    should_trigger: bool | None = None
    checks: tuple[Check, ...] = ()
    expected_output: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    follow_ups: tuple[str, ...] = ()
    source: str = ""
    line: int = 1

    @property
    def is_trigger(self) -> bool:
        """Whether all that it asks is if the skill gets loaded."""
        return self.should_trigger is not None and not self.checks


def is_case_file(name: str) -> bool:
    """Whether this path in a skill's folder is one that cases are read from."""
    return posixpath.dirname(name.lower()) == FOLDER and name.lower().endswith(".json")


def parse_cases(text: str, source: str, bundled: Sequence[str]) -> Iterator[Case | Diagnostic]:
    """A bad case costs that case alone. Raises `BadFile` if the text is no JSON, or holds no list of cases."""
    stem = posixpath.splitext(posixpath.basename(source))[0]
    names: set[str] = set()
    position = 0
    for number, written in enumerate(_listed(json_file.parse(text, _each_key_once)), 1):
        position = _position_of(written, text, position)
        line = text.count("\n", 0, position) + 1
        try:
            fields = _fields(written)
            name = f"{stem}:{fields.get('id', fields.get('name', number))}"
            if name in names:
                raise ValueError(f"an earlier case is {name} too: give this one an id of its own")
            names.add(name)
            yield _case(fields, name, bundled, source, line)
        except ValueError as error:
            yield Diagnostic("bad-case", source, line, f"case {number}: {error}")


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and not json_file.is_remark(key):
            raise BadFile("bad-json", f"{shown(key)} is written twice in one object: merge the two")
    return found


def _listed(data: object) -> list[object]:
    if isinstance(data, list):
        return data
    fields = {plain_key(key): value for key, value in data.items()} if isinstance(data, dict) else {}
    if "prompt" in fields or "query" in fields:
        return [data]
    lists = {key: value for key, value in fields.items() if isinstance(value, list)}
    if lists.keys().isdisjoint([*_LISTS, "shouldtrigger", "shouldnottrigger"]):
        raise BadFile("no-cases", 'it holds no cases: write a list of them, alone or as {"evals": [...]}')
    found = [case for name in _LISTS for case in lists.get(name, ())]
    for name, should_trigger in (("shouldtrigger", True), ("shouldnottrigger", False)):
        for case in lists.get(name, ()):
            found.append({"should_trigger": should_trigger, **(case if isinstance(case, dict) else {"query": case})})
    return found


def _position_of(written: object, text: str, start: int) -> int:
    """Where the case's request is in the file's text, for its line number. The search begins at `start`."""
    request = written.get("prompt") or written.get("query") if isinstance(written, dict) else written
    for only_ascii in (False, True):
        found = text.find(json.dumps(request, ensure_ascii=only_ascii), start)
        if request and found >= 0:
            return found + 1
    return start


def _fields(written: object) -> dict[str, Any]:
    """The fields that we know. Other tools add their own, so an unknown one is refused only if it looks misspelt."""
    if not isinstance(written, dict):
        raise ValueError(f'write an object such as {{"query": "...", "should_trigger": true}}, not {shown(written)}')
    fields = {}
    for key, value in written.items():
        if name := _PLAIN_FIELDS.get(plain_key(key)):
            if value is not None:
                fields[name] = value
        elif near := get_close_matches(plain_key(key), _PLAIN_FIELDS, 1, 0.88):
            raise ValueError(f'there is no field {shown(key)}: did you mean "{_PLAIN_FIELDS[near[0]]}"?')
    return fields


def _case(fields: Mapping[str, Any], name: str, bundled: Sequence[str], source: str, line: int) -> Case:
    prompt = fields.get("prompt", fields.get("query"))
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError('give it a "prompt" or a "query": the text of the request')
    should_trigger = _truth(fields["should_trigger"]) if "should_trigger" in fields else None
    expected = fields.get("expected_output", "")
    if not isinstance(expected, str):
        expected = json.dumps(expected, ensure_ascii=False)
    checks = [check_of(item) for key in _CHECKS for item in _items(fields, key)]
    if expected.strip() and not checks and should_trigger is None:
        checks.append(Check("graded", f"The result is as expected: {expected.strip()}"))
    files = _inputs(_texts(fields, "files"), bundled)
    return Case(
        name, prompt, should_trigger, tuple(checks), expected, files, _texts(fields, "follow_ups"), source, line
    )


def _truth(written: object) -> bool:
    truth = as_bool(written)
    if truth is None:
        raise ValueError(f'"should_trigger" is true or false, not {shown(written)}')
    return truth


def _items(fields: Mapping[str, Any], key: str) -> list[object]:
    value = fields.get(key, [])
    return value if isinstance(value, list) else [value]


def _texts(fields: Mapping[str, Any], key: str) -> tuple[str, ...]:
    texts = []
    for item in _items(fields, key):
        if not isinstance(item, str) or not item.strip():
            raise ValueError(f'each of "{key}" is some text in quotes, not {shown(item)}')
        texts.append(item)
    return tuple(texts)


def _inputs(written: Sequence[str], bundled: Sequence[str]) -> dict[str, str]:
    """A path starts at the skill's folder, or else at `evals`. A folder stands for all the files in it."""
    inputs: dict[str, str] = {}
    for item in written:
        path = posixpath.normpath(item.replace("\\", "/"))
        found = _at(path, bundled) or _at(f"{FOLDER}/{path}", bundled)
        if not found:
            raise ValueError(f"the skill's folder has no {shown(item)}: add the file, or correct the path")
        for file in found:
            place = file.removeprefix(f"{FOLDER}/").removeprefix("files/")
            if inputs.setdefault(place, file) != file:
                raise ValueError(f"{file} and {inputs[place]} would both be {place} in the workspace: rename one")
    return inputs


def _at(path: str, bundled: Sequence[str]) -> list[str]:
    return [file for file in bundled if file == path or file.startswith(f"{path}/")]
