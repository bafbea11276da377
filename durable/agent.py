"""A durable agent: a model, its tools and middleware, bound to one session."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from durable import codec, compaction, opening
from durable.calls import read_result
from durable.context import Halt, RunContext
from durable.entries import (
    Compacted,
    Json,
    Message,
    RunResumed,
    RunStarted,
    Setup,
)
from durable.errors import SessionNotFound, UsageError
from durable.events import Event
from durable.handle import Handle
from durable.input import Input, as_messages
from durable.loop import Loop
from durable.middleware import Middleware
from durable.models import resolve
from durable.models.base import Model
from durable.op import verb
from durable.output import Output
from durable.result import Result
from durable.run import Run
from durable.steps import Steps
from durable.stores import Store, open_store
from durable.tools import AnyTool, as_tool
from durable.tuning import Tuning
from durable.writer import CANCEL

T = TypeVar("T")


class Agent(Handle):
    """Making one touches neither store nor network. Any number of them, anywhere, may name the same session."""

    def __init__(
        self,
        session_id: str,
        workdir: str | os.PathLike[str] | None = None,
        *,
        model: str | Model,
        store: str | Store | None = None,
        system: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        middleware: Iterable[Middleware] = (),
        deps: Any = None,
        max_steps: int = 100,
        tuning: Tuning = Tuning(),
        caller: RunContext | None = None,
    ) -> None:
        self.workdir, self.workdir_named = Path(os.path.abspath(os.path.expanduser(workdir or "."))), bool(workdir)
        self.model, self.system = resolve(model), codec.clean(system)
        self.middleware = tuple(middleware)
        self.tools = toolbox(tools, self.middleware)
        self.deps, self.max_steps = deps, max_steps
        super().__init__(session_id, open_store(store), tuning, self.middleware, caller)

    @overload
    def run(self, input: Input, *, key: str | None = None, settings: Mapping[str, Json] | None = None) -> Run[None]: ...
    @overload
    def run(
        self, input: Input, *, output: type[T], key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[T]: ...
    def run(
        self, input: Input, *, output: Any = None, key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[Any]:
        """Send input and work until the model has answered. A `key` seen before carries that run on instead."""
        if not isinstance(key, str | None):
            raise UsageError(f"key is a string, not {key!r}")
        started = RunStarted(key, dict(settings or {}))
        return self._run(
            codec.read_back(started, codec.encode(started)), as_messages(input), output, allow_changes=False
        )

    @overload
    def resume(self, *, allow_changes: bool = False) -> Run[None]: ...
    @overload
    def resume(self, *, output: type[T], allow_changes: bool = False) -> Run[T]: ...
    def resume(self, *, output: Any = None, allow_changes: bool = False) -> Run[Any]:
        """Carry the latest run on from where it stopped, or return its result if it is over."""
        return self._run(None, [], output, allow_changes)

    def _run(self, new: RunStarted | None, input: list[Message], output: Any, allow_changes: bool) -> Run[Any]:
        typed = Output(output) if output is not None else None
        middleware = (typed, *self.middleware) if typed else self.middleware

        async def work(halt: Halt, emit: Callable[[Event], None]) -> Result[Any]:
            async with self._hold(emit) as writer:
                writer.on_cancel, writer.on_lost = lambda: halt.request("cancelled"), lambda: halt.request("lost")
                log, setup = writer.log, self._setup(middleware)
                known = log.started if new is None else new.key is not None and opening.find_run(log, new.key)
                if known and (known is not log.started or not log.unfinished):
                    return opening.result_of(log, known)
                opening.check_workdir(self, writer.info.workdir)
                if known:
                    if not allow_changes:
                        opening.check_build(self.session_id, log.setup, setup)
                    if any(mail.body == CANCEL for mail in writer.mail):
                        halt.request("cancelled")
                    run = RunContext(self, writer, halt, emit, middleware, None, known.settings)
                elif new:
                    opening.abandon(writer, "new input arrived first")
                    writer.take_mail()
                    run = RunContext(self, writer, halt, emit, middleware, input, new.settings)
                else:
                    raise SessionNotFound(f"session {self.session_id!r} has no run to resume: start one with run()")
                if not log.setup or replace(log.setup, id=0, parent=0, at=0.0) != setup:
                    writer.add(setup)
                    writer.workdir = setup.workdir
                return await Loop(run, writer, RunResumed() if known or not new else new).finish()

        async def typed_work(halt: Halt, emit: Callable[[Event], None]) -> Result[Any]:
            result = await work(halt, emit)
            return typed.finish(result) if typed else result

        return Run(self, typed_work)

    def _setup(self, middleware: Sequence[Middleware]) -> Setup:
        return Setup(str(self.workdir), "", tuple(self.tools), tuple(item.name for item in middleware if item.name))

    @verb
    async def compact(self) -> Compacted:
        """Summarise the older history now. Raises `CompactionFailed` if there is nothing to gain."""
        async with self._hold() as writer:
            settings = writer.log.started.settings if writer.log.started else {}
            run = RunContext(self, writer, Halt(), lambda _: None, self.middleware, None, settings)
            entry = await compaction.compact(run, Steps(run).call)
            await writer.commit(release=True)
            return entry


def toolbox(tools: Iterable[Callable[..., Any]], middleware: Sequence[Middleware] = ()) -> dict[str, AnyTool]:
    """Tools by name, with the middleware's own. A later one replaces an earlier."""
    if wrong := [item for item in middleware if not isinstance(item, Middleware)]:
        raise UsageError(f"middleware must be instances of a Middleware subclass, not {wrong[0]!r}")
    box = {item.name: item for item in (*map(as_tool, tools), *(tool for item in middleware for tool in item.tools))}
    return box | {read_result.name: read_result} if box else box
