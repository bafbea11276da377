"""Names that providers accept, for a server's tools and their parameters."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_LONGEST = 64


def tool_names(tools: Iterable[tuple[str, str]]) -> dict[tuple[str, ...], str]:
    """Our name for each pair of a server's name and its own name for a tool."""
    return _acceptable(tools, forbidden="[^A-Za-z0-9_-]")


def parameter_names(parameters: Iterable[str]) -> dict[str, str]:
    """The name that the model is shown for each of a tool's parameters."""
    shown = _acceptable([(name,) for name in parameters], forbidden="[^A-Za-z0-9_.-]")
    return {name: alias for (name,), alias in shown.items()}


def _acceptable(originals: Iterable[tuple[str, ...]], forbidden: str) -> dict[tuple[str, ...], str]:
    """All that would share a name get a hash, so that none takes over another's."""
    names = {parts: re.sub(forbidden, "_", "_".join(parts)) for parts in originals}
    uses = Counter(names.values())
    for parts, name in names.items():
        if uses[name] > 1 or not 0 < len(name) <= _LONGEST:
            suffix = "_" + hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
            names[parts] = name[: _LONGEST - len(suffix)] + suffix
    return names
