"""Stand-ins for the names of tool parameters that Claude refuses, such as those with a letter outside ASCII."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256

from durable.entries import Json, Reply, ToolCall
from durable.models.base import ToolSpec
from durable.models.schemas import schema
from durable.models.wire import dump

_VALID_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class Aliases:
    """Only the model sees them: tools, middleware and the log have the real names."""

    def __init__(self, tools: tuple[ToolSpec, ...] = ()) -> None:
        self.by_tool: dict[str, dict[str, str]] = {}
        """From each real name that has an alias to that alias."""
        for tool in tools:
            invalid = [name for name in schema(tool)["properties"] if not _VALID_NAME.fullmatch(name)]
            if invalid:
                self.by_tool[tool.name] = {name: _alias(name) for name in invalid}

    def tool_to_send(self, tool: ToolSpec) -> ToolSpec:
        aliases = self.by_tool.get(tool.name)
        if not aliases:
            return tool
        parameters = schema(tool)
        properties = dict(parameters["properties"])
        for name in aliases:
            properties[name] = _with_real_name(properties[name], name)
        parameters["properties"] = _renamed(properties, aliases)
        if "required" in parameters:
            parameters["required"] = [aliases.get(name, name) for name in parameters["required"]]
        return replace(tool, parameters=parameters)

    def arguments_to_send(self, call: ToolCall) -> dict[str, Json]:
        return _renamed(call.arguments, self.by_tool.get(call.name, {}))

    def received(self, reply: Reply) -> Reply:
        """The reply with the real names in its calls."""
        if not self.by_tool:
            return reply
        calls = []
        for call in reply.calls:
            real_names = {alias: name for name, alias in self.by_tool.get(call.name, {}).items()}
            calls.append(replace(call, arguments=_renamed(call.arguments, real_names)))
        return replace(reply, calls=tuple(calls))


def _alias(name: str) -> str:
    """What ASCII has of the name, and a digest that keeps it apart from others. It is the same in every process."""
    in_ascii = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"\W+", "_", in_ascii).strip("_")[:50] or "parameter"
    return f"{stem}_{sha256(dump(name)).hexdigest()[:6]}"


def _with_real_name(form: Json, name: str) -> Json:
    """The name may be all that tells the model what the parameter means."""
    form = form if isinstance(form, dict) else {}
    return form | {"description": f"({name}) {form.get('description') or ''}".strip()}


def _renamed(values: Mapping[str, Json], names: Mapping[str, str]) -> dict[str, Json]:
    return {names.get(name, name): value for name, value in values.items()}
