"""Which tools a file grants and forbids. What is unclear is refused, as a guess could grant too much."""

import re
from collections.abc import Iterator

from resolvers.header import as_bool

Names = tuple[str, ...]
WRITING_TOOLS = ("write", "edit", "bash")
QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e"

_ALL = re.compile(r"(?is)(?:\*|all(?: tools)?)(?:[\s,(]+(?:except|but)(?: for)?\b:?(.+))?")
_NEGATION = re.compile(
    r"(?i)^[!-]\w|[<>]|(?:^|\s)//|(?:^|\s)\(?(?:except|excluding|but|no|not|never|without)(?:[\s:]|$)"
)
_SWITCH = re.compile(r"""(?m)(?:^|[{,])[ \t]*["']?([^\s"':{,]+)["']?:[ \t]*["']?(\w*)""")
_ACTIONS = {"edit": ("edit", "write"), "subagent": ("task",)}  # What OpenCode's permissions cover.


class Unclear(ValueError):
    """A value has no safe reading. The message is the fix."""


def names(value: object) -> Names:
    """A list, or text parted by commas, or failing those by spaces. `Bash(git add, git rm)` is one name."""
    if isinstance(value, dict):
        return tuple(name for name, on in value.items() if as_bool(on) is not False)
    text = _text(value)
    parts = _split(text, ",;\n\uff0c\u3001")
    return _clean(parts if len(parts) > 1 else _split(text, " \t\xa0"))


def allowed(value: object) -> tuple[Names | None, Names]:
    """What a `tools` value grants, or None if it only forbids; and what it forbids."""
    if isinstance(value, str) and re.search(r"(?i):[ \t]*(?:true|false)\b", value):
        value = dict(_SWITCH.findall(value))  # A bare `*` key has spoilt the map's YAML.
    if isinstance(value, dict) and value:
        switches = {tool: as_bool(on) for tool, on in value.items()}
        if None in switches.values():
            raise Unclear("write the tools as a list, or give each of them true or false")
        granted = tuple(tool for tool, on in switches.items() if on)
        # `"*": false` means "only those switched on", not "none, whatever else is said".
        off = tuple(tool for tool, on in switches.items() if not on and tool != "*")
        return granted if granted or "*" in switches else None, off
    text = _text(value or None).rstrip(", ")
    if everything := _ALL.fullmatch(text):  # "All tools except Edit, Write", as Claude Code's own listing puts it.
        return ("*",), forbidden((everything[1] or "").removesuffix(")" if re.match(r"[\w *]+ \(", text) else ""))
    granted = () if text.lower() == "none" else names(value or None)
    if "\n\n" in text or any(_NEGATION.search(re.sub(r"\b\(.*", "", name)) for name in granted):
        raise Unclear('list only the tools to grant, and put those to forbid under "disallowedTools:"')
    return granted, ()


def forbidden(value: object) -> Names:
    """The names in a `disallowedTools` value. Any space parts two, as a name that matches nothing forbids nothing."""
    text = _text(list(value) if isinstance(value, dict) else value)
    if text.count("(") != text.count(")"):
        raise Unclear("close each bracket in the list of tools")
    words = _clean(_split(text, ",;\n\uff0c\u3001 \t\xa0"))
    return _clean([word.rstrip(".:") for word in words if word not in ("and", "or")])


def permitted(value: object) -> tuple[Names | None, Names, Names]:
    """OpenCode's permissions: the only tools granted, if all others are refused; those denied; those to ask about."""
    found: dict[str, list[str]] = {"allow": [], "deny": [], "ask": []}
    for action, resource, effect in _permissions(value):
        effect = {True: "allow", False: "deny", None: str(effect).lower()}[as_bool(effect)]
        if effect not in found:
            raise Unclear('give each permission "allow", "ask" or "deny", and quote a pattern that has a *')
        effect = "allow" if effect == "ask" and action in ("bash", "shell") else effect  # The shell asks by itself.
        found[effect] += (tool if resource == "*" else f"{tool}({resource})" for tool in _ACTIONS.get(action, [action]))
    only = tuple(found["allow"]) if "*" in found["deny"] + found["ask"] else None
    return only, tuple(tool for tool in found["deny"] + found["ask"] if tool != "*"), tuple(found["ask"])


def _permissions(value: object) -> Iterator[tuple[str, object, object]]:
    if isinstance(value, list):
        for rule in value:
            if isinstance(rule, dict) and "action" in rule:
                yield str(rule["action"]), rule.get("resource", "*"), rule.get("effect")
        return
    for action, rule in value.items() if isinstance(value, dict) else [("*", value)]:
        for resource, effect in rule.items() if isinstance(rule, dict) else [("*", rule)]:
            yield action, resource, effect


def _text(value: object) -> str:
    if isinstance(value, list):
        parts = (", ".join(f"{k}: {v}" for k, v in x.items()) if isinstance(x, dict) else x for x in value)
        return "".join(f"{part}, " for part in parts if part is not None)
    text = re.sub(r"(?m)(?:^|\s)#\s.*", "", "" if value is None else str(value))
    text = re.sub(r"(?m)^[ \t]*(?:[-\u2022] +|\* +(?=[A-Z]))(.*)", r"\1,", text)  # A list with any bullet.
    return text.strip().removeprefix("[").removesuffix("]")


def _clean(parts: list[str]) -> Names:
    return tuple(dict.fromkeys(filter(None, (part.strip().strip(QUOTES) for part in parts))))


def _split(text: str, separators: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for index, char in enumerate(text):
        depth = max(0, depth + (char == "(") - (char == ")"))
        if char in separators and not depth:
            parts.append(text[start:index])
            start = index + 1
    return [*parts, text[start:]]
