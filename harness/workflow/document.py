"""A YAML file that knows the line of each value, so that every fault in it is reported with its line and a fix."""

import os
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from durable import UsageError
from resolvers import Diagnostic

M = TypeVar("M", bound=BaseModel)
Place: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""
_MOST_BYTES = 1_000_000
_MOST_VALUES = 100_000
_MOST_FAULTS = 20
_YAML_ADVICE = "use plain spaces, not tabs or no-break ones; drop any ``` fence; quote text that has a colon"


class WorkflowError(UsageError):
    """The file is not a valid workflow."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


class Document:
    """`data` is what the file holds. Reading it raises `WorkflowError` unless it is sound YAML of a modest size."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._source = os.fspath(path)
        self._lines: dict[Place, int] = {(): 1}
        self.data = self._parse(self._read(path))

    def fault(self, code: str, place: Place, fix: str) -> WorkflowError:
        """An error on the line of this value, or of the nearest one around it."""
        return WorkflowError(self._diagnostic(code, place, fix))

    def validate(self, model: type[M], data: Any, place: Place) -> M:
        """The data from this place as a model."""
        if not isinstance(data, dict):
            raise self.fault("bad-value", place, f"write `key: value` lines here, for {', '.join(model.model_fields)}")
        try:
            return model.model_validate(data)
        except ValidationError as error:
            faults = [self._explain(details, model, place) for details in error.errors()[:_MOST_FAULTS]]
            raise WorkflowError(*faults) from None

    def _explain(self, details: ErrorDetails, model: type[BaseModel], place: Place) -> Diagnostic:
        steps = details["loc"]
        key = str(steps[0])
        if details["type"] == "missing":
            return self._diagnostic("missing-key", (*place, *steps), f"add `{key}:`")
        if details["type"] == "extra_forbidden":
            return self._diagnostic("unknown-key", (*place, *steps), instead_of(key, model.model_fields))
        where = ".".join(map(str, steps))
        return self._diagnostic("bad-value", (*place, *steps), f"{where}: {details['msg']}")

    def _diagnostic(self, code: str, place: Place, fix: str) -> Diagnostic:
        while place not in self._lines:
            place = place[:-1]
        return Diagnostic(code, self._source, self._lines[place], fix)

    def _read(self, path: str | os.PathLike[str]) -> bytes:
        try:
            with Path(path).expanduser().open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise self.fault("unreadable", (), f"check the path: {error.strerror}") from None
        if len(content) > _MOST_BYTES:
            raise self.fault("too-large", (), f"keep the file under {_MOST_BYTES:,} bytes")
        return content

    def _parse(self, content: bytes) -> Any:
        try:
            loader = yaml.SafeLoader(content)
            root = loader.get_single_node()
            if root is None:
                return None
            self._note_lines(root, ())
            return loader.construct_document(root)
        except WorkflowError:
            raise
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            fix = f"{error.problem}: {_YAML_ADVICE}"
            raise WorkflowError(Diagnostic("bad-yaml", self._source, line, fix)) from None
        except yaml.YAMLError:
            raise self.fault("bad-encoding", (), "save the file as UTF-8 text, without control characters") from None
        except RecursionError:
            raise self.fault("too-large", (), "nest less deeply, and let no alias contain itself") from None
        except ValueError as error:  # YAML takes 2025-13-01 for a date, and then fails to make one.
            raise self.fault("bad-value", (), str(error)) from None

    def _note_lines(self, node: yaml.Node, place: Place) -> None:
        """Record the line of everything inside a node."""
        if len(self._lines) > _MOST_VALUES:
            raise self.fault("too-large", place, f"keep it under {_MOST_VALUES:,} values, with its aliases expanded")
        if isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self._lines[*place, position] = item.start_mark.line + 1
                self._note_lines(item, (*place, position))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                name = key.value if isinstance(key.value, str) else "?"
                is_repeated = (*place, name) in self._lines
                self._lines[*place, name] = key.start_mark.line + 1
                if is_repeated:  # YAML would keep the last one and silently drop a rule.
                    raise self.fault("duplicate-key", (*place, name), f"`{name}:` is already set above: keep one")
                self._note_lines(value, (*place, name))


def instead_of(wrong: str, known: Collection[str]) -> str:
    """The fix for a name that is not one of these."""
    near = get_close_matches(wrong.lower(), known, 1)
    if near:
        return f"replace {wrong!r} with {near[0]}"
    return f"remove {wrong!r}, or use one of: {', '.join(known)}"
