"""Keeping API keys out of the store, errors, logs and traces."""

import os
from collections.abc import Iterable

REDACTED = "[API key]"
"""What stands in place of a secret."""
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")
# A shorter value is a placeholder such as "lm-studio", which may also be an ordinary word in a conversation.
_SHORTEST_KEY = 20
_SHORTEST_SECRET = 8


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without the providers' keys that this process knows, and without these further `secrets`."""
    hidden = _known_keys() + [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    for secret in sorted(hidden, key=len, reverse=True):  # The longest goes first, as it may contain another.
        text = text.replace(secret, REDACTED)
    return text


def _known_keys() -> list[str]:
    values = (os.environ.get(name, "").strip() for name in _KEY_VARIABLES)
    return [value for value in values if len(value) >= _SHORTEST_KEY]
