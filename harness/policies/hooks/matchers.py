"""Which tools or agents a hook's matcher picks, and the matchers that pick none."""

import re
from collections.abc import Iterable, Iterator, Sequence

from durable import AnyTool
from harness.policies.diagnosis import Origin
from harness.policies.hooks.calls import names_of
from harness.tool_names import slip_for
from resolvers import Diagnostic, Hook

_PLAIN_NAMES = re.compile(r"[\w\s,|-]+")


def picks(matcher: str, names: Sequence[str]) -> bool:
    """Plain names, with `|` or `,` between them, match whole and in any case. All else is a regular expression."""
    if matcher.strip() in ("", "*"):
        return True
    if plain := _plain_names(matcher):
        return any(written.lower() == name.lower() for written in plain for name in names)
    return any(re.search(matcher, name) for name in names)


def idle_matchers(hooks: Iterable[Hook], tools: Iterable[AnyTool]) -> Iterator[Diagnostic]:
    """A matcher may list other products' tools beside ours. It is reported for a misspelt name, or if it picks none."""
    names = sorted({name for tool in tools for name in names_of(tool)})
    capitalised = [name for name in names if not name.islower()]  # Else `Raed` would be a slip for two names.
    for hook in hooks:
        if "ToolUse" not in hook.event or "mcp" in hook.matcher:  # A server's tools are known only once it has started.
            continue
        origin = Origin(hook.source, hook.line)
        unknown = [written for written in _plain_names(hook.matcher) if not picks(written, names)]
        if slips := [(written, meant) for written in unknown if (meant := slip_for(written, capitalised))]:
            written, meant = slips[0]
            yield origin.warning(f"a {hook.event} hook names {written!r}, which is no tool: did you mean {meant!r}?")
        elif not picks(hook.matcher, names):
            yield origin.warning(f"the {hook.title[:120]} never runs, as it matches no tool of this build")


def _plain_names(matcher: str) -> list[str]:
    return [name.strip() for name in re.split("[|,]", matcher)] if _PLAIN_NAMES.fullmatch(matcher) else []
