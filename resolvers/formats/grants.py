"""Lists of tools, however they are written. What is unclear is refused, as a guess could grant too much."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from resolvers.formats.fields import as_bool

Names = tuple[str, ...]
EVERYTHING = ("*",)
QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e"

_COMMAS = ",;\n\uff0c\u3001"
_SPACES = " \t\xa0"
_COMMENT = re.compile(r"(?m)(?:^|\s)#\s.*")
_BULLETED = re.compile(r"(?m)^[ \t]*(?:[-\u2022] +|\* +(?=[A-Z]))(?P<item>.*)")
_ARGUMENTS = re.compile(r"\b\(.*")
# "All tools except Edit, Write", as Claude Code's own listing puts it.
_ALL_EXCEPT = re.compile(r"(?is)(?:\*|all(?: tools)?)(?:[\s,(]+(?:except|but)(?: for)?\b:?(?P<exceptions>.+))?")
_OPENS_A_BRACKET = re.compile(r"[\w *]+ \(")
_NEGATION = re.compile(
    r"(?i)^[!-]\w|[<>]|(?:^|\s)//|(?:^|\s)\(?(?:except|excluding|but|no|not|never|without)(?:[\s:]|$)"
)
_TRUE_OR_FALSE = re.compile(r"(?i):[ \t]*(?:true|false)\b")
_SWITCH = re.compile(r"""(?m)(?:^|[{,])[ \t]*["']?(?P<tool>[^\s"':{,]+)["']?:[ \t]*["']?(?P<on>\w*)""")
_TOOLS_OF_ACTION = {"edit": ("edit", "write"), "subagent": ("task",)}  # What OpenCode's permissions cover.


class Unclear(ValueError):
    """A value has no safe reading. The message is the fix."""


class Grant(NamedTuple):
    """What one field says. `only` is None if it grants all but the `forbidden`, which include those to `ask` about."""

    only: Names | None
    forbidden: Names = ()
    ask: Names = ()


def names(value: object) -> Names:
    """A list, or text parted by commas, or failing those by spaces. `Bash(git add, git rm)` is one name."""
    if isinstance(value, dict):
        return tuple(name for name, on in value.items() if as_bool(on) is not False)
    text = _as_text(value)
    parts = _split(text, _COMMAS)
    if len(parts) == 1:
        parts = _split(text, _SPACES)
    return _cleaned(parts)


def allowed(value: object) -> Grant:
    """What a `tools` value says."""
    if not value:
        return Grant(only=())
    if isinstance(value, str) and _TRUE_OR_FALSE.search(value):
        return allowed(dict(_SWITCH.findall(value)))  # A map, whose YAML was spoilt by a bare `*` key.
    if isinstance(value, dict):
        return _switched(value)
    text = _as_text(value).rstrip(", ")
    if everything := _ALL_EXCEPT.fullmatch(text):
        exceptions = everything["exceptions"] or ""
        if _OPENS_A_BRACKET.match(text):
            exceptions = exceptions.removesuffix(")")
        return Grant(EVERYTHING, forbidden(exceptions))
    if text.lower() == "none":
        return Grant(only=())
    granted = names(value)
    if "\n\n" in text or any(_NEGATION.search(_ARGUMENTS.sub("", name)) for name in granted):
        raise Unclear('list only the tools to grant, and put those to forbid under "disallowedTools:"')
    return Grant(granted)


def forbidden(value: object) -> Names:
    """The names in a `disallowedTools` value. Any space parts two, as a name that matches nothing forbids nothing."""
    if isinstance(value, dict):
        value = list(value)
    text = _as_text(value)
    if text.count("(") != text.count(")"):
        raise Unclear("close each bracket in the list of tools")
    words = _cleaned(_split(text, _COMMAS + _SPACES))
    return _cleaned(word.rstrip(".:") for word in words if word not in ("and", "or"))


def permitted(value: object) -> Grant:
    """What OpenCode's `permission` says."""
    tools: dict[str, list[str]] = {"allow": [], "deny": [], "ask": []}
    for action, resource, written in _permissions(value):
        effect = _effect(written)
        if effect == "ask" and action in ("bash", "shell"):
            effect = "allow"  # The shell asks by itself.
        for tool in _TOOLS_OF_ACTION.get(action, (action,)):
            tools[effect].append(tool if resource == "*" else f"{tool}({resource})")
    refused = tools["deny"] + tools["ask"]
    only = tuple(tools["allow"]) if "*" in refused else None
    return Grant(only, tuple(tool for tool in refused if tool != "*"), tuple(tools["ask"]))


def _switched(tools: Mapping[str, object]) -> Grant:
    """OpenCode's map from each tool to true or false."""
    switches = {tool: as_bool(on) for tool, on in tools.items()}
    if None in switches.values():
        raise Unclear("write the tools as a list, or give each of them true or false")
    on = tuple(tool for tool in switches if switches[tool])
    # `"*": false` means "only those switched on", not "none, whatever else is said".
    off = tuple(tool for tool in switches if not switches[tool] and tool != "*")
    if on or "*" in switches:
        return Grant(on, off)
    return Grant(None, off)


def _permissions(value: object) -> Iterator[tuple[str, object, object]]:
    """Each rule's action, resource and effect: from a list of rules, a map by action, or one effect for all."""
    if isinstance(value, list):
        for rule in value:
            if isinstance(rule, dict) and "action" in rule:
                yield str(rule["action"]), rule.get("resource", "*"), rule.get("effect")
        return
    for action, effects in _by_pattern(value).items():
        for resource, effect in _by_pattern(effects).items():
            yield action, resource, effect


def _by_pattern(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {"*": value}


def _effect(written: object) -> str:
    switch = as_bool(written)
    if switch is not None:
        return "allow" if switch else "deny"
    effect = str(written).lower()
    if effect not in ("allow", "ask", "deny"):
        raise Unclear('give each permission "allow", "ask" or "deny", and quote a pattern that has a *')
    return effect


def _as_text(value: object) -> str:
    """A list, in YAML or with any bullets, as text with a comma after each item."""
    if value is None:
        return ""
    if isinstance(value, list):
        return "".join(f"{_item_as_text(item)}, " for item in value if item is not None)
    text = _COMMENT.sub("", str(value))
    text = _BULLETED.sub(r"\g<item>,", text)
    return text.strip().removeprefix("[").removesuffix("]")


def _item_as_text(item: object) -> str:
    if isinstance(item, dict):  # YAML takes `- Bash(git: x)` for a map.
        return ", ".join(f"{key}: {value}" for key, value in item.items())
    return str(item)


def _cleaned(parts: Iterable[str]) -> Names:
    """Without quotes, blanks or repeats."""
    stripped = (part.strip().strip(QUOTES) for part in parts)
    return tuple(dict.fromkeys(name for name in stripped if name))


def _split(text: str, separators: str) -> list[str]:
    """At each separator that is outside brackets."""
    parts = []
    start = 0
    depth = 0
    for index, char in enumerate(text):
        if char == "(":
            depth += 1
        elif char == ")" and depth > 0:
            depth -= 1
        elif char in separators and depth == 0:
            parts.append(text[start:index])
            start = index + 1
    parts.append(text[start:])
    return parts
