"""Token counts, as each API reports them."""

from durable.entries import Json, Usage

_MOST_TOKENS = 2**40


def anthropic_usage(counts: Json) -> Usage:
    """Anthropic's count of input leaves out what was read from the cache or written to it."""
    read = _count(counts, "cache_read_input_tokens")
    written = _count(counts, "cache_creation_input_tokens")
    return Usage(_count(counts, "input_tokens") + read + written, _count(counts, "output_tokens"), read, written)


def openai_usage(counts: Json, input_word: str, output_word: str) -> Usage:
    """Usage from either OpenAI API, given its words for the two directions."""
    input_tokens = _count(counts, f"{input_word}_tokens")
    # Gemini counts reasoning in the total alone.
    output_tokens = max(_count(counts, f"{output_word}_tokens"), _count(counts, "total_tokens") - input_tokens)
    details = _object(counts).get(f"{input_word}_tokens_details")
    read = (
        _count(details, "cached_tokens")
        or _count(counts, "prompt_cache_hit_tokens")  # DeepSeek
        or _count(counts, "cached_tokens")  # Kimi
    )
    return Usage(input_tokens, output_tokens, read, _count(details, "cache_write_tokens"))


def context_after(usage: Usage, passes: int, first_input: int = 0) -> int:
    """About how large a conversation is after a reply whose usage sums these passes over it, or 0 after one pass.

    Given the first pass's input, each later one is taken to have added the same amount, which is exact for two.
    """
    if passes <= 1:
        return 0
    if first_input:
        last_input = max(first_input, 2 * usage.input_tokens // passes - first_input)
    else:
        last_input = usage.input_tokens // passes
    return last_input + usage.output_tokens


def _count(counts: Json, name: str) -> int:
    """A reply is worth keeping even if a count is missing or nonsense."""
    count = _object(counts).get(name)
    if isinstance(count, int | float) and 0 < count < _MOST_TOKENS:
        return int(count)
    return 0


def _object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}
