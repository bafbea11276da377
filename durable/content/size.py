"""Rough token counts, for what no provider has counted."""

from durable.entries import Reply, Turn

CHARS_PER_TOKEN = 4
_TOKENS_PER_TURN = 8
_TOKENS_PER_FILE = 1500


def estimate_tokens(*items: str | Turn) -> int:
    """About how many tokens these texts and turns take up together, at four characters each."""
    return sum(map(_tokens, items))


def _tokens(item: str | Turn) -> int:
    if isinstance(item, str):
        return len(item) // CHARS_PER_TOKEN
    if isinstance(item, Reply):
        characters = len(item.text) + sum(len(str(call.arguments)) for call in item.calls)
        return _TOKENS_PER_TURN + characters // CHARS_PER_TOKEN
    return _TOKENS_PER_TURN + sum(_tokens(part) if isinstance(part, str) else _TOKENS_PER_FILE for part in item.content)
