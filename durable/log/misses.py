"""When a request missed the provider's cache, and why."""

from collections.abc import Iterable, Sequence

from durable.entries import Branched, CacheMiss, Compacted, Entry, PrefixChanged, Reply, Setup, Withheld
from durable.log.tree import Tree

_FEWEST_TOKENS = 2048  # Providers cache in blocks, and nothing short, so a smaller loss may be no miss at all.
_SECONDS_OF_A_CACHE = 300


def cache_misses(log: Tree, entries: Iterable[Entry]) -> tuple[CacheMiss, ...]:
    """Those among these entries. A provider that reports no use of a cache has none."""
    misses = []
    for entry in entries:
        if isinstance(entry, Reply) and _uncached(entry) >= _FEWEST_TOKENS and (miss := _miss_of(log, entry)):
            misses.append(miss)
    return tuple(misses)


def _uncached(reply: Reply) -> int:
    return reply.usage.input_tokens - reply.usage.cache_read_tokens


def _miss_of(log: Tree, reply: Reply) -> CacheMiss | None:
    between: list[Entry] = []
    for entry in log.backwards(reply.parent):
        if isinstance(entry, Reply) and entry.usage.input_tokens:
            return _miss_after(entry, between, reply)
        between.append(entry)
    return None


def _miss_after(before: Reply, between: Sequence[Entry], reply: Reply) -> CacheMiss | None:
    repeated = min(before.context_tokens or before.usage.input_tokens, reply.usage.input_tokens)
    lost = repeated - reply.usage.cache_read_tokens
    has_a_cache = any(usage.cache_read_tokens or usage.cache_write_tokens for usage in (before.usage, reply.usage))
    if lost < _FEWEST_TOKENS or not has_a_cache:
        return None
    return CacheMiss(reply.id, lost, _reason(before, set(map(type, between)), reply))


def _reason(before: Reply, between: set[type], reply: Reply) -> str:
    idle = reply.at - reply.seconds - before.at
    if reply.model != before.model:
        return f"the model changed from {before.model} to {reply.model}"
    if Compacted in between:
        return "the history was compacted"
    if {Setup, PrefixChanged} <= between:
        return "the system prompt or the tools were rewritten"
    if Withheld in between:
        return "an earlier entry was withheld"
    if PrefixChanged in between:
        return "an earlier part of the request changed, by middleware, a rewrite or an expired ephemeral message"
    if idle > _SECONDS_OF_A_CACHE:
        return f"the session was idle for {idle / 60:,.0f} minutes, and the cache expired"
    if Branched in between:
        return "the session moved to another branch"
    return "the request repeated the one before, but the provider did not have that"
