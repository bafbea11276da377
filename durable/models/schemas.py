"""Tools' parameters as providers insist on them."""

from durable.entries import Json
from durable.models.base import ToolSpec
from durable.models.wire import dump


def schema(tool: ToolSpec) -> dict[str, Json]:
    """The tool's parameters with a plain object at the root, and `items` in every array."""
    root: dict[str, Json] = _with_items(tool.parameters)
    return _flat(root, root, set()) | {"type": "object"}


def _flat(node: Json, root: Json, followed: set[str]) -> dict[str, Json]:
    """The node with its reference and its branches merged in. It may allow more: the tool checks its arguments."""
    flat = dict(node) if isinstance(node, dict) else {}
    reference = flat.pop("$ref", None)
    if reference and reference not in followed:
        followed.add(reference)
        flat = _flat(_target(reference, root), root, followed) | flat

    forms: dict[str, list[Json]] = {}  # By property. A union's tag, for one, has another form in each branch.
    for combinator in ("allOf", "anyOf", "oneOf"):
        for written in flat.pop(combinator, ()):
            branch = _flat(written, root, followed)
            for name, form in branch["properties"].items():
                forms.setdefault(name, []).append(form)
            if combinator == "allOf" and branch.get("required"):
                required = [*flat.get("required", ()), *branch["required"]]
                flat["required"] = list(dict.fromkeys(required))
    from_branches = {name: _any_of(its_forms) for name, its_forms in forms.items()}
    flat["properties"] = from_branches | (flat.get("properties") or {})
    return flat


def _target(reference: str, root: Json) -> Json:
    """What a reference such as "#/$defs/Order" points to, or None."""
    target = root
    for key in reference.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(key)
    return target


def _any_of(forms: list[Json]) -> Json:
    by_encoding = {dump(form): form for form in forms}
    if len(by_encoding) == 1:
        return forms[0]
    return {"anyOf": list(by_encoding.values())}


def _with_items(node: Json) -> Json:
    """OpenAI refuses an array without `items`, which is how pydantic writes a tuple."""
    if isinstance(node, list):
        return [_with_items(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_items(value) for key, value in node.items()}
    if node.get("type") == "array":
        node.setdefault("items", {})
    return node
