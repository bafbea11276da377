"""A durable agent: a model, its tools and middleware, bound to one session."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from durable.calling.halt import Halt
from durable.calling.op import verb
from durable.calling.run import Run
from durable.content.input import Input, as_messages, check_key, digest_of
from durable.content.meta import as_meta
from durable.content.secrets import redact
from durable.content.size import estimate_tokens
from durable.content.surrogates import clean
from durable.entries import Compacted, Json, RunResumed, RunStarted, Setup
from durable.errors import SessionNotFound, UsageError
from durable.events import Emit
from durable.log import codec
from durable.loop import compaction
from durable.loop.active import ActiveRun, RunListener
from durable.loop.launch import Launch, check_is_whole, check_may_resume, check_may_run
from durable.loop.requests import Requests
from durable.middleware.context import RunContext
from durable.middleware.hooks import Middleware
from durable.middleware.output import Output
from durable.middleware.toolbox import toolbox
from durable.models import Model, resolve
from durable.result import Result
from durable.session.handle import Handle
from durable.stores import Store, open_store
from durable.tools.definition import AnyTool
from durable.tuning import Tuning

T = TypeVar("T")


class Agent(Handle):
    """Making one touches neither store nor network. Any number of them, anywhere, may name the same session.

    `session_id` may be a `Handle`, whose store the agent then uses and whose reading it does not repeat. A session
    that ran in another folder moves to a `workdir` that is named here, unless `may_move` is False. `snapshot` and
    `build` are recorded in `Setup` for whoever compiled the agent. A session that has no meta takes `meta` at its
    next run. On one that has other meta, every verb raises `WrongOwner`.
    """

    def __init__(
        self,
        session_id: str | Handle,
        workdir: str | os.PathLike[str] | None = None,
        *,
        model: str | Model,
        store: str | Store | None = None,
        system: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        allow_tools: Collection[str] | None = None,
        middleware: Iterable[Middleware] = (),
        deps: Any = None,
        max_steps: int = 100,
        tuning: Tuning = Tuning(),
        may_move: bool = True,
        caller: RunContext | None = None,
        snapshot: str = "",
        build: Mapping[str, Json] | None = None,
        meta: Mapping[str, Json] | None = None,
    ) -> None:
        parent = caller.session_id if caller else None
        if isinstance(session_id, Handle):
            if store is not None:
                raise UsageError("a Handle brings its own store: leave store= out, or pass the session's id")
            super().__init__(session_id.session_id, session_id.store, tuning, tuple(middleware), parent)
            self._replica.take_over(session_id._replica)
        else:
            super().__init__(session_id, open_store(store), tuning, tuple(middleware), parent)
        self.caller = caller
        self.workdir = Path(os.path.abspath(os.path.expanduser(workdir or ".")))
        self.may_move = may_move and bool(workdir)
        self.model = resolve(model)
        self.system: str = redact(clean(system))
        offered = toolbox(tools, self.middleware).values()
        self.tools = toolbox(tool for tool in offered if allow_tools is None or tool.name in allow_tools)
        self.deps = deps
        self.max_steps = max_steps
        tokens = estimate_tokens(self.system) + sum(tool.tokens for tool in self.tools.values())
        meta = as_meta(caller.meta if caller else meta or {})
        self._claimed = meta
        self.setup = Setup(str(self.workdir), snapshot, tuple(self.tools), (), dict(build or {}), tokens, meta)
        """What each run records of this agent, beside the names of its middleware."""

    def lacks(self, recorded: Setup) -> list[str]:
        """What the session's last build had and this one must not run without. A subclass knows that from `build`."""
        return []

    def lacks_tool(self, name: str) -> bool:
        """Whether a run that had this tool must not go on here. A subclass may know that nothing is lost with it."""
        return name not in self.tools

    def spare_tool(self, name: str) -> "AnyTool | None":
        """A tool that this build does not offer, but that still takes the calls which an earlier build was given."""
        return None

    def _setup_before_any_run(self) -> Setup:
        return Setup(self.setup.workdir, build=self.setup.build, meta=self.setup.meta)

    def _build_after(self, recorded: Setup) -> dict[str, Json]:
        return recorded.build if self.lacks(recorded) else {**recorded.build, **self.setup.build}

    def _point_at(self, session_id: str, parent: str | None) -> None:
        super()._point_at(session_id, parent)
        self.cache: dict[object, Any] = {}
        """Where requests keep what they have already encoded of this session."""
        if parent is None:  # A fork of a sub-agent's session is nobody's sub-agent.
            self.caller = None

    @overload
    def run(self, input: Input, *, key: str | None = None, settings: Mapping[str, Json] | None = None) -> Run[None]: ...
    @overload
    def run(
        self, input: Input, *, output: type[T], key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[T]: ...
    def run(
        self, input: Input, *, output: Any = None, key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[Any]:
        """Send input and work until the model has answered. A repeat with its `key` carries that run on."""
        if key is not None:
            check_key(key)
        messages = as_messages(input)
        digest = "" if key is None else digest_of(messages)
        _, started = codec.for_storing(RunStarted(key, dict(settings or {}), digest))
        return self._launch(lambda launch: launch.run(started, messages), output)

    @overload
    def resume(self, *, allow_changes: bool = False) -> Run[None]: ...
    @overload
    def resume(self, *, output: type[T], allow_changes: bool = False) -> Run[T]: ...
    def resume(self, *, output: Any = None, allow_changes: bool = False) -> Run[Any]:
        """Carry the latest run on from where it stopped, or return its result if it is over."""
        return self._launch(lambda launch: launch.resume(allow_changes), output)

    @verb
    async def check(self, *, resume: bool = False) -> None:
        """Raise now what a run would raise if the workdir is wrong or gone, or if the session is a sub-agent's.

        With `resume`, also raise what `resume` would if this build lacks something that the session had.
        """
        with suppress(SessionNotFound):
            check_may_run(self, await self.info())
        if resume:
            log = await self.log(lazy=True)
            if log.unfinished or log.detached:
                check_may_resume(self, log, self._setup_with(self.middleware))

    @verb
    async def compact(self, focus: str = "") -> Compacted:
        """Summarise the older history now, with an eye to `focus`. Raises `CompactionFailed` if nothing is gained."""
        if not isinstance(focus, str):
            raise UsageError(f'focus is text, such as "keep the test failures", not {focus!r:.60}')
        listener = RunListener(self, Halt(), emit=lambda event: None)
        async with self._hold(listener) as writer:
            check_is_whole(self, writer.log)
            run = ActiveRun(self, writer, listener, self.middleware, RunResumed())
            try:
                return await compaction.compact(run, Requests(run).make, focus=focus)
            finally:  # A summary that was of no use has been paid for too.
                if writer.has_staged:
                    await writer.commit(release=True)

    def _setup_with(self, middleware: Sequence[Middleware]) -> Setup:
        return replace(self.setup, middleware=tuple(item.name for item in middleware if item.required))

    def _launch(self, go: Callable[[Launch], Awaitable[Result[None]]], output: Any) -> Run[Any]:
        typed = None if output is None else Output(output)
        middleware: Sequence[Middleware] = (typed, *self.middleware) if typed else self.middleware
        setup = self._setup_with(middleware)

        async def work(halt: Halt, emit: Emit) -> Result[Any]:
            listener = RunListener(self, halt, emit)
            async with self._hold(listener, (setup.snapshot,) if setup.snapshot else ()) as writer:
                result = await go(Launch(self, writer, listener, middleware, setup))
            return typed.finish(result, self.middleware) if typed else result

        return Run(self, work)
