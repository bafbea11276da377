"""Prices and context windows, from the data bundled with genai-prices. Nothing here uses the network."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from durable.entries import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|openai)\.")  # Such as "us.anthropic.claude-sonnet-5-6".


@lru_cache(maxsize=2048)  # A call is priced for the store's ledger, and again for its run.
def cost(model_name: str, usage: Usage) -> float | None:
    """The list price in US dollars of one call to a model such as "openai/gpt-6.2-sol"; None if it is unknown."""
    found = _find(model_name)
    if found is None:
        return None
    import genai_prices

    provider, model = found
    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(model.calc_price(tokens, provider).total_price)
    except ValueError:  # Counts that contradict each other.
        return None


def context_window(model_name: str) -> int | None:
    """The model's window in tokens; None if it is unknown."""
    found = _find(model_name)
    if found is None:
        return None
    _, model = found
    return model.context_window


@lru_cache(maxsize=256)
def _find(model_name: str) -> "tuple[Provider, ModelInfo] | None":
    api, _, id = model_name.partition("/")
    if not id:  # Such as a scripted model, which is not worth loading the price list for.
        return None
    from genai_prices.data_snapshot import get_snapshot

    if id.startswith("arn:"):  # The ARN of a model or of an inference profile ends in its id.
        id = id.rpartition("/")[2]
    for provider in _likely_providers(api, id):
        try:
            return get_snapshot().find_provider_model(id, None, provider, None)
        except LookupError:
            continue
    return None


def _likely_providers(api: str, id: str) -> list[str | None]:
    """The API says little about the vendor, since many serve all three. None has the library guess from the id."""
    owner_of_api = api.removesuffix("-chat")
    if _BEDROCK_ID.match(id):
        return ["aws"]
    if "/" in id:
        return [owner_of_api, "openrouter"]
    if ":" in id and not id.startswith("ft:"):  # Ollama's "deepseek-r1:8b" is not the hosted model of that name.
        return []
    return [owner_of_api, None]
