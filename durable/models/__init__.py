"""Models: the protocol that the loop calls, and an adapter for each of three APIs."""

import os
from collections.abc import Callable

from durable.errors import UsageError
from durable.models.base import Model, OnDelta, Request, ToolSpec
from durable.models.chat import OpenAIChatModel
from durable.models.messages import AnthropicModel
from durable.models.responses import OpenAIModel

__all__ = [
    "AnthropicModel",
    "Model",
    "OnDelta",
    "OpenAIChatModel",
    "OpenAIModel",
    "Request",
    "ToolSpec",
    "from_env",
    "resolve",
]

_ADAPTERS: dict[str, Callable[[str], Model]] = {
    "anthropic": AnthropicModel,
    "openai": OpenAIModel,
    "openai-chat": OpenAIChatModel,
}
_DEFAULTS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-opus-5-6",
    "ANTHROPIC_AUTH_TOKEN": "anthropic/claude-opus-5-6",
    "OPENAI_API_KEY": "openai/gpt-6.2-sol",
}
_FORMS = '"anthropic/ID", "openai/ID" or, for any compatible server, "openai-chat/ID"'


def resolve(model: str | Model) -> Model:
    """The model that a name such as "anthropic/claude-sonnet-5-6" stands for. No key is needed until it is called."""
    if isinstance(model, str):
        provider, _, id = model.strip().partition("/")
        if provider not in _ADAPTERS or not id:
            raise UsageError(f"{model!r} is not a model name: write {_FORMS}")
        return _ADAPTERS[provider](id)
    if not isinstance(model, Model):
        raise UsageError(f"a {type(model).__name__} is not a model: pass a model object, or {_FORMS}")
    return model


def from_env() -> str:
    """The name in HARNESS_MODEL, else the default model of the first provider whose key is set."""
    chosen = os.environ.get("HARNESS_MODEL", "").strip()
    if chosen:
        return chosen
    for variable, name in _DEFAULTS.items():
        if os.environ.get(variable, "").strip():
            return name
    raise UsageError(f"no model is configured: set ANTHROPIC_API_KEY or OPENAI_API_KEY, or HARNESS_MODEL to {_FORMS}")
