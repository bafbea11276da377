"""A tool, a call of one, and what the function is told of that call."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

import typing_extensions
from pydantic_core import ValidationError

from durable.content.input import Input
from durable.content.size import estimate_tokens
from durable.entries import Json
from durable.errors import ToolError, UsageError
from durable.models import ToolSpec
from durable.result import Result
from durable.tools import callables

if TYPE_CHECKING:
    from durable.agent import Agent
    from durable.loop.journal import Journal
    from durable.middleware.context import RunContext

P = ParamSpec("P")
R = TypeVar("R")
D = typing_extensions.TypeVar("D", default=Any)
AnyTool: TypeAlias = "Tool[..., Any]"
Arguments: TypeAlias = dict[str, Json]


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that the model may call; it can still be called as the plain function.

    `validate` turns the model's JSON into keyword arguments, and `context` names the parameter that takes a
    `ToolContext`. A tool with a `route` only dispatches: the call becomes one of the tool that `route` picks.
    `claim` is asked about a call whose name is no tool's. If that means this tool, it gives the arguments for it.
    A `deferred` tool can be called, but requests do not describe it.
    """

    name: str
    description: str
    parameters: dict[str, Json]
    function: Callable[P, R]
    validate: Callable[[Arguments], dict[str, Any]] = dict
    context: str | None = None
    idempotent: bool = False
    approval: bool = False
    parallel: bool = False
    read_only: bool = False
    delegates: bool = False
    paths: Sequence[str] = ()
    resumable: bool = field(default=False, kw_only=True)
    preview: bool = field(default=True, kw_only=True)
    deferred: bool = field(default=False, kw_only=True)
    route: "Callable[[RunContext, Arguments], tuple[AnyTool, Arguments]] | None" = None
    claim: "Callable[[RunContext, str, Arguments], Arguments | None] | None" = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"tool name {self.name!r}: use 1 to 64 ASCII letters, digits, _ or -, with @tool(name=...)"
            )
        if self.resumable and not self.is_async:
            raise UsageError(f"tool {self.name}: one that is resumable awaits its steps, so make it an `async def`")
        if self.delegates and not (self.idempotent or self.resumable):
            raise UsageError(f"tool {self.name}: one that delegates is run again after a crash: add idempotent=True")
        unknown = set(self.paths) - set(self.parameters.get("properties", ()))
        if unknown:
            raise UsageError(f"tool {self.name}: paths= takes a list of its parameters, not {sorted(unknown)}")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    @cached_property
    def tokens(self) -> int:
        """About how much the tool adds to each request."""
        return 0 if self.deferred else estimate_tokens(str(self.spec))

    @cached_property
    def is_async(self) -> bool:
        return callables.is_async(self.function)


@dataclass(frozen=True)
class Call:
    """A valid call on its way to a tool. Setting `approved` waives the tool's own `approval` flag."""

    call_id: str
    tool: AnyTool = field(repr=False)
    arguments: Arguments
    approved: bool = False

    @property
    def name(self) -> str:
        return self.tool.name

    @cached_property
    def values(self) -> dict[str, Any]:
        """The arguments as the function will get them, coerced and with defaults: what a policy should judge."""
        try:
            return self.tool.validate(self.arguments)
        except ValidationError as error:
            raise ToolError(
                f"Invalid arguments for {self.name}:\n{describe_invalid(error)}\nFix them and call again."
            ) from None


@dataclass(frozen=True)
class ToolContext(Generic[D]):
    """Give a tool a parameter of this type to learn where it runs. `ToolContext[Shop]` types its `deps`."""

    run: "RunContext"
    call: Call
    _journal: "Journal | None" = field(default=None, repr=False)

    @property
    def session_id(self) -> str:
        return self.run.session_id

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def workdir(self) -> Path:
        return self.run.workdir

    @property
    def deps(self) -> D:
        return cast(D, self.run.deps)

    @property
    def meta(self) -> Mapping[str, Json]:
        return self.run.meta

    def ask(self, reason: str, *, question: bool = False) -> str:
        """Pause for a person and return their answer. The tool then restarts from its top, so ask before acting."""
        with self._pausing():
            return self.run.ask(self.call, reason, question=question)

    def progress(self, text: str) -> None:
        """Tell people how far the call has come. Any tool may, from any thread. A re-entry does not repeat it."""
        if self._journal is None or not self._journal.is_replaying:
            self.run.progress(self.call, text)

    async def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, idempotent: bool = False, **kwargs: Any
    ) -> Json:
        """Call a sync or async function at most once, and give its result in JSON form, now and on each re-entry.

        If it was cut off, this raises `OutcomeUnknown`, unless it is `idempotent` and so is called again.
        """
        journal = self._resumable("step")
        if not callable(function):
            raise UsageError(f"step {name!r} takes a function and then its arguments, not the result of calling it")
        return await journal.step(name, partial(function, *args, **kwargs), idempotent=idempotent)

    def address(self, name: str) -> str:
        """The unguessable text with which anyone can send the signal `name` to this call."""
        return self._resumable("address").address(name)

    async def wait(self, name: str, *, timeout: float | None = None) -> Json:
        """The data of the signal `name`. The run pauses until that comes. Raises `TimeoutError` after `timeout`."""
        return await self._resumable("wait").wait(name, timeout)

    async def sleep(self, seconds: float) -> None:
        """Pause the run for this long."""
        await self._resumable("sleep").sleep(seconds)

    @property
    def subagent_id(self) -> str:
        """The session id for a sub-agent that answers this call. It is the same when the call is repeated."""
        return self.run.agent.subagent(self.call_id).session_id

    async def delegate(self, agent: "Agent", task: Input, *, name: str) -> Result[None]:
        """Run a sub-agent, made with `subagent_id` and `caller=run`, to its end. If it pauses, so does this call."""
        with self._pausing():
            return await self.run.delegate(self.call, agent, task, name)

    def _resumable(self, verb: str) -> "Journal":
        if self._journal is None:
            raise UsageError(
                f"ctx.{verb}() needs @tool(resumable=True), which promises that {self.call.name} "
                "has all its effects inside steps"
            )
        return self._journal

    def _pausing(self) -> AbstractContextManager[None]:
        return self._journal.pausing() if self._journal else nullcontext()


def describe_invalid(error: ValidationError) -> str:
    """A validation error as the model is told of it: one line for each fault, without pydantic's links."""
    lines = []
    for fault in error.errors(include_url=False, include_input=False)[:20]:
        where = ".".join(map(str, fault["loc"])) or "value"
        lines.append(f"- {where}: {fault['msg']}")
    return "\n".join(lines)
