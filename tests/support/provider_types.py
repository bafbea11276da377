"""Holds a request body against the SDK's own TypedDicts, which are generated from the provider's specification."""

import types
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def misfits(api, body):
    """Each missing field, unknown field and wrong value in the body."""
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    kinds = {
        "anthropic": MessageCreateParamsStreaming,
        "openai": ResponseCreateParamsStreaming,
        "openai-chat": CompletionCreateParamsStreaming,
    }
    return _misfits(body, kinds[api], "body")


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _misfits(value, kind, path):
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required):
        return _misfits(value, args[0], path)
    if origin in (Union, types.UnionType):
        branches = [_misfits(value, arg, path) for arg in args]
        return min(
            branches, key=lambda found: (any(f.startswith((f"{path}:", f"{path}.type:")) for f in found), len(found))
        )
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        found = [f"{path}.{key}: missing" for key in fields if get_origin(fields[key]) is Required and key not in value]
        for key, item in value.items():
            found += _misfits(item, fields[key], f"{path}.{key}") if key in fields else [f"{path}.{key}: unknown"]
        return found
    if origin is dict and isinstance(value, dict):
        return [found for key, item in value.items() for found in _misfits(item, args[1], f"{path}.{key}")]
    if origin in (list, Iterable, Sequence) and isinstance(value, list):
        return [found for at, item in enumerate(value) for found in _misfits(item, args[0], f"{path}.{at}")]
    if origin is Literal:
        fits = value in args
    else:
        fits = not origin and not is_typeddict(kind) and isinstance(value, (int, float) if kind is float else kind)
    return [] if fits else [f"{path}: {value!r:.60} is not {kind!s:.80}"]
