"""Which tools or agents a hook's matcher picks, and the matchers that pick none."""

import re
from collections.abc import Iterable, Iterator, Sequence

from durable import AnyTool
from harness.policies.diagnosis import Origin
from harness.policies.hooks.calls import names_of
from harness.policies.written_patterns import Anchor
from harness.policies.written_rules import rules_for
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


def idle_matchers(hooks: Iterable[Hook], tools: Sequence[AnyTool], agents: Sequence[str]) -> Iterator[Diagnostic]:
    """A warning for each hook that names a tool or an agent which is not there."""
    for hook in hooks:
        fault = None
        if "ToolUse" in hook.event:
            fault = _fault_of_matcher(hook, tools) or _fault_of_condition(hook, tools)
        elif hook.event.startswith("Subagent") and not picks(hook.matcher, agents):
            fault = f"the {hook.title[:120]} never runs, as it matches no agent of this build"
        if fault:
            yield Origin(hook.source, hook.line).warning(fault)


def _fault_of_matcher(hook: Hook, tools: Sequence[AnyTool]) -> str | None:
    """A matcher may list other products' tools beside ours. It is reported for a misspelt name, or if it picks none."""
    if "mcp" in hook.matcher:  # A server's tools are known only once it has started.
        return None
    names = sorted({name for tool in tools for name in names_of(tool)})
    capitalised = [name for name in names if not name.islower()]  # Else `Raed` would be a slip for two names.
    for written in _plain_names(hook.matcher):
        if not picks(written, names) and (meant := slip_for(written, capitalised)):
            return f"a {hook.event} hook names {written!r}, which is no tool: did you mean {meant!r}?"
    if not picks(hook.matcher, names):
        return f"the {hook.title[:120]} never runs, as it matches no tool of this build"
    return None


def _fault_of_condition(hook: Hook, tools: Sequence[AnyTool]) -> str | None:
    if not hook.condition or "mcp" in hook.matcher or hook.condition.startswith("mcp__"):
        return None
    rule, *_ = rules_for("deny", hook.condition, Anchor(), Origin(hook.source, hook.line))
    if any(rule.names(tool.name) and picks(hook.matcher, names_of(tool)) for tool in tools):
        return None
    return f'the {hook.title[:120]} never runs, as "if": {hook.condition[:80]!r} names none of the tools it matches'


def _plain_names(matcher: str) -> list[str]:
    return [name.strip() for name in re.split("[|,]", matcher)] if _PLAIN_NAMES.fullmatch(matcher) else []
