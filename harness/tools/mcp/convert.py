"""From a server's tools, schemas and results to ours."""

import hashlib
import logging
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]
from mcp import types
from pydantic_core import to_json
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from durable import AnyTool, Arguments, File, Tool, ToolError, ToolResult, UsageError, visual_type
from harness.tools.mcp.connection import Connection

logger = logging.getLogger(__name__)


def tools_of(listings: Mapping[Connection, Sequence[types.Tool]]) -> tuple[AnyTool, ...]:
    """Sorted by name, so that the prompt does not depend on a server's order. A bad schema costs that tool alone."""
    listed = {(c.server.name, item.name): (c, item) for c, items in listings.items() for item in items}
    for server in (connection.server for connection in listings):
        named = () if isinstance(server.approval, bool) else server.approval
        if unknown := [name for name in named if (server.name, name) not in listed]:
            known = sorted(name for owner, name in listed if owner == server.name)
            raise UsageError(f"MCP server {server.name}: approval names {unknown}, but its tools are {known}")
    tools = []
    for name, (owner, original) in sorted(_names(list(listed), "[^A-Za-z0-9_-]").items()):
        try:
            tools.append(_tool(name, *listed[owner, original]))
        except (SchemaError, Unresolvable, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            logger.warning("MCP server %s: tool %r is left out, for its schema: %s", owner, original, reason)
    return tuple(tools)


def _names(keys: Sequence[tuple[str, ...]], forbidden: str) -> dict[str, tuple[str, ...]]:
    """A name that providers accept for each key. All that would share one get a hash, so none takes over another's."""
    plain = {key: re.sub(forbidden, "_", "_".join(key)) for key in keys}
    uses = Counter(plain.values())
    return {
        name if uses[name] == 1 and 0 < len(name) <= 64 else f"{name[:55]}_{_hash(key)}": key
        for key, name in plain.items()
    }


def _hash(key: tuple[str, ...]) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:8]


def _tool(name: str, connection: Connection, listed: types.Tool) -> AnyTool:
    async def function(**arguments: Any) -> ToolResult:
        result = await connection.call(listed.name, arguments)
        parts = [_part(block) for block in result.content]
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            parts.append(to_json(result.structured_content).decode())
        return ToolResult(tuple(parts), is_error=result.is_error)

    server = connection.server
    hints = (listed.annotations if server.trust_hints else None) or types.ToolAnnotations()
    parameters, validate = _signature(name, listed.input_schema)
    return Tool(
        name,
        listed.description or listed.title or "",
        parameters,
        function,
        validate,
        approval=server.approval if isinstance(server.approval, bool) else listed.name in server.approval,
        idempotent=bool(hints.read_only_hint or hints.idempotent_hint),
        parallel=bool(hints.read_only_hint),
        read_only=bool(hints.read_only_hint),
    )


def _signature(name: str, written: dict[str, Any]) -> tuple[dict[str, Any], Callable[[Arguments], Arguments]]:
    """The schema for the model, and the check that turns its arguments into the server's."""
    schema = deepcopy(written)
    references = _modernise(schema)
    Draft202012Validator.check_schema(schema, format_checker=None)
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in references:
        resolver.lookup(reference)
    checker = Draft202012Validator(schema, registry=Registry())  # The default registry would download a $ref.
    properties = schema.get("properties", {})
    real = {shown: key for shown, (key,) in _names([(key,) for key in properties], "[^A-Za-z0-9_.-]").items()}
    shown = {key: alias for alias, key in real.items()}
    defaults = {
        key: node["default"]
        for key, node in properties.items()
        if isinstance(node, dict) and "default" in node and checker.evolve(schema=node).is_valid(node["default"])
    }

    def validate(arguments: Arguments) -> Arguments:
        values = {real.get(key, key): value for key, value in arguments.items()}
        if faults := [f"- {fault.json_path}: {fault.message[-300:]}" for fault in checker.iter_errors(values)][:20]:
            raise ToolError("\n".join([f"Invalid arguments for {name}:", *faults, "Fix them and call again."]))
        # Defaults are sent too, so that the server gets what a policy judged.
        return filled if checker.is_valid(filled := deepcopy(defaults) | values) else values

    parameters = {key: value for key, value in schema.items() if key not in ("not", "enum")}
    parameters["properties"] = {shown[key]: node for key, node in properties.items()}
    if "required" in schema:
        parameters["required"] = [shown.get(key, key) for key in schema["required"]]
    return parameters, validate


def _modernise(node: Any) -> list[str]:
    """Rewrite, in place, what providers or the validator would reject. Returns the references inside."""
    if not isinstance(node, dict):
        return []
    node.pop("$schema", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    if (kind := node.get("type")) == "array" or (isinstance(kind, list) and "array" in kind):
        node.setdefault("items", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    try:
        re.compile(str(node.get("pattern", "")))
    except re.error:  # JavaScript's dialect: left for the server to check.
        del node["pattern"]
    try:
        children = list(DRAFT202012.subresources_of(node))
    except (AttributeError, TypeError):  # Malformed, which `check_schema` explains.
        children = []
    return ([node["$ref"]] if "$ref" in node else []) + [ref for child in children for ref in _modernise(child)]


def _part(block: types.ContentBlock) -> str | File:
    match block.resource if isinstance(block, types.EmbeddedResource) else block:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return text
        case (
            types.ImageContent(data=data, mime_type=kind)
            | types.AudioContent(data=data, mime_type=kind)
            | types.BlobResourceContents(blob=data, mime_type=kind)
        ):
            if kind and (visual_type(b"", kind) or kind.startswith("text/")):
                try:
                    return File(b64decode(data), kind)
                except ValueError:
                    return f"[The server sent a damaged {kind} file.]"
            return f"[The server sent a file of type {kind or 'unknown'}, which cannot be shown.]"
        case other:
            return other.model_dump_json(by_alias=True, exclude_none=True)
