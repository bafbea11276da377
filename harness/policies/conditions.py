"""Whether an argument meets a rule's conditions: surely, for an `allow`, or possibly, for an `ask` or a `deny`."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence, Set, ValuesView
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from harness.policies import command_patterns, commands, urls
from harness.workdir import globs


def surely_meets(conditions: Sequence[object], name: str, value: object, workdir: Path, *, is_path: bool) -> bool:
    """Whether each item of the value, however it is read, meets one of the conditions."""
    items = listed(value)
    for item in items:
        path = _as_path(item, name, conditions, is_path)
        if path is not None:
            is_met = all(map(path_test(conditions, workdir, surely=True), globs.real_places(path, workdir)))
        elif name == "command" and isinstance(item, str):
            parts = commands.plain_parts(item)
            is_met = bool(parts) and all(_command_meets(conditions, part) for part in parts)
        else:
            is_met = any(_surely_fits(condition, item) for condition in conditions)
        if not is_met:
            return False
    return bool(items)


def may_meet(conditions: Sequence[object], name: str, value: object, workdir: Path, *, is_path: bool) -> bool:
    """Whether some item of the value, read in some way, meets one of the conditions."""
    items = listed(value)
    for item in items:
        path = _as_path(item, name, conditions, is_path)
        if path is not None:
            places = globs.real_places(path, workdir) | globs.written_places(path, workdir)
            is_met = any(map(path_test(conditions, workdir, surely=False), places))
        elif name == "command" and isinstance(item, str):
            is_met = _command_may_meet(conditions, item)
        else:
            is_met = any(_may_fit(condition, item) for condition in conditions)
        if is_met:
            return True
    if name == "command" and len(items) > 1:  # The list may be the words of one command.
        return command_patterns.may_run(_patterns_among(conditions), " ".join(map(str, items)))
    return False


def listed(value: Any) -> list[Any]:
    """The items of a list or the like, or else the value alone."""
    if isinstance(value, list | tuple | Set | ValuesView | Iterator):
        return list(value)
    return [value]


def is_true(answer: object) -> bool:
    """What a predicate returned, as a verdict."""
    if inspect.iscoroutine(answer):  # It would count as true.
        answer.close()
        raise TypeError("a rule's predicate cannot be async")
    return bool(answer)


def json_text(value: object) -> str:
    """The value as the model would write it, without the quotes around text."""
    data = to_jsonable_python(value, fallback=str)
    return data if isinstance(data, str) else to_json(data).decode()


# Paths


def path_test(conditions: Sequence[object], workdir: Path, *, surely: bool) -> Callable[[str], bool]:
    """Whether an absolute path, taken as it is, meets one of the conditions."""
    cover = globs.sure_cover if surely else globs.possible_cover
    tests = []
    for condition in conditions:
        if isinstance(condition, str | os.PathLike):
            tests.append(cover(os.fspath(condition) or ".", workdir))
        else:
            tests.append(partial(_shown_path_fits, condition, workdir))
    if len(tests) == 1:
        return tests[0]
    return lambda path: any(test(path) for test in tests)


def shown_path(path: str, workdir: Path) -> str:
    """An absolute path as a predicate gets it: from the workdir, if it is inside."""
    if path == str(workdir):
        return "."
    return path.removeprefix(os.path.join(workdir, "")).replace(os.sep, "/")


def _as_path(item: object, name: str, conditions: Sequence[object], is_path: bool) -> Path | None:
    if isinstance(item, os.PathLike):
        return Path(item)
    if not isinstance(item, str):
        return None
    if is_path or name == "path" or any(isinstance(condition, os.PathLike) for condition in conditions):
        return Path(item)
    return None


def _shown_path_fits(condition: object, workdir: Path, path: str) -> bool:
    return _surely_fits(condition, shown_path(path, workdir))


# Commands


def _command_meets(conditions: Sequence[object], command: str) -> bool:
    for condition in conditions:
        if isinstance(condition, str):
            is_met = command_patterns.fits(condition, command)
        else:
            is_met = _surely_fits(condition, command)
        if is_met:
            return True
    return False


def _command_may_meet(conditions: Sequence[object], command: str) -> bool:
    if command_patterns.may_run(_patterns_among(conditions), command):
        return True
    others = [condition for condition in conditions if not isinstance(condition, str)]
    if not others:
        return False
    return any(_may_fit(condition, part) for part in commands.possible_parts(command) for condition in others)


def _patterns_among(conditions: Sequence[object]) -> list[str]:
    return [condition for condition in conditions if isinstance(condition, str)]


# Other values


def _surely_fits(condition: object, value: object) -> bool:
    if callable(condition):
        return is_true(condition(value))
    if isinstance(condition, str):
        return globs.fits(condition, _text(value)) and urls.stays_within(condition, _text(value))
    return condition == value


def _may_fit(condition: object, value: object) -> bool:
    """Also in another letter case, and in another type that is written the same, as `5` and `"5"` are."""
    if _surely_fits(condition, value):
        return True
    if callable(condition):
        return False
    if isinstance(condition, str):
        texts = {_text(value), json_text(value), urls.plainly(_text(value))}
        return any(globs.fits(condition, text) or globs.fits(condition.casefold(), text.casefold()) for text in texts)
    return json_text(condition) == json_text(value)


def _text(value: object) -> str:
    return str(value.value if isinstance(value, Enum) else value)
