"""The seam between the loop and a provider."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from durable.entries import Json, Reply, Turn
from durable.events import ReasoningDelta, TextDelta

OnDelta: TypeAlias = Callable[[TextDelta | ReasoningDelta], None]
_CUT_OFF = (
    "This call was cut off at the output limit and did not run. "
    "Make it again with shorter arguments, or split the work over several calls."
)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it; `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Json]


@dataclass(frozen=True, slots=True)
class Request:
    """One model call. Middleware changes it with `dataclasses.replace`.

    Each reply's calls are directly followed by their results. Reasoning is replayed only for replies whose id is
    above `replay_after`. `cache` lasts as long as the agent: a model keeps what it has already encoded there.
    """

    model: "Model"
    system: str = ""
    messages: Sequence[Turn] = ()
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "none"] = "auto"
    purpose: Literal["step", "summary"] = "step"
    session_id: str = ""
    replay_after: int = 0
    cache: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)

    def extended(self, *messages: Turn) -> "Request":
        """This request with more messages at its end."""
        return replace(self, messages=(*self.messages, *messages))


@runtime_checkable
class Model(Protocol):
    """Anything that can answer a `Request`."""

    @property
    def name(self) -> str:
        """Such as "anthropic/claude-sonnet-5-6"."""

    def window(self) -> int | None:
        """The context window in tokens, if known."""

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        """Make one attempt, and return a whole reply or raise a `ModelError`."""

    async def close(self) -> None:
        """Let go of connections. A later call opens new ones."""


def refuse_cut_off_call(reply: Reply) -> Reply:
    """If the reply reached the output limit, its last call may look whole and not be, so that one gets an error."""
    if reply.stop != "length" or not reply.calls:
        return reply
    *whole, last = reply.calls
    return replace(reply, calls=(*whole, replace(last, arguments={}, error=_CUT_OFF)))
