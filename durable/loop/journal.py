"""One entry into a resumable tool: its steps and waits, each answered from the log if it has been there before."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any, Literal, NoReturn, TypeAlias

from durable.calling.halt import Halted
from durable.calling.threads import in_thread
from durable.content.meta import as_stored
from durable.content.secrets import get_logger
from durable.entries import Json, Pending, Step
from durable.errors import LeaseLost, OutcomeUnknown, StepFailed, StoreError, ToolError, UsageError
from durable.middleware.context import Pause, RunContext
from durable.session.signals import address_of, new_secret
from durable.tools import callables
from durable.tools.definition import Call

logger = get_logger(__name__)
Kind: TypeAlias = Literal["work", "address", "signal", "time"]
_LONGEST_NAME = 200
_A_CENTURY = 100 * 365 * 86400
_TURNS_TO_SETTLE = 20  # Of the event loop. In these, a tool's other tasks reach their own next step or wait.


class Journal:
    """An `async with` around the tool. Once the call has to pause or stop, it does, whatever the tool catches."""

    def __init__(self, run: RunContext, call: Call) -> None:
        self._run = run
        self._call = call
        self._recorded = {(step.kind, step.name): step for step in run.log.steps(call.call_id)}
        self._to_replay = {key for key in self._recorded if key[0] != "address"}
        self._used: set[tuple[Kind, str]] = set()
        self._sleeps = count(1)
        self._waiting: list[Pending] = []
        self._steps_under_way = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._leaving: BaseException | None = None

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leaving = self._leaving
        self._leaving = leaving or asyncio.CancelledError()  # For any task that the tool has left behind.
        if isinstance(error, asyncio.CancelledError):
            return
        await self._is_idle.wait()  # A step in another of its tasks still gets its result stored.
        if leaving is not None and leaving is not error:
            raise leaving

    @property
    def is_replaying(self) -> bool:
        """Whether the tool has yet to get back to where it was."""
        return bool(self._to_replay)

    @contextmanager
    def pausing(self) -> Iterator[None]:
        """If the block pauses the call, no `finally` of the tool's can take a step on the way out."""
        self._check_outside_a_step("a question or a sub-agent")
        self._check_may_go_on()
        try:
            yield
        except Pause as pause:
            self._leave(pause)

    # Steps

    async def step(self, name: str, work: Callable[[], Any], *, idempotent: bool) -> Json:
        step = self._reach("work", name)
        if step is None or (step.status == "started" and idempotent):
            with self._under_way():
                step = await self._do(name, work)
        if step.status == "finished":
            return deepcopy(step.value)  # The tool may change it, and the log's own copy must stay as it is stored.
        if step.status == "started":
            raise OutcomeUnknown(f"The step {name!r} was interrupted, and may or may not have taken effect.")
        if step.exception:
            raise StepFailed(f"step {name!r} raised {step.exception}: {step.value}", step.exception)
        raise ToolError(step.value)

    async def _do(self, name: str, work: Callable[[], Any]) -> Step:
        started = self._record(Step(self._call.call_id, "work", name))
        await self._commit()  # Committed first: a crash must not hide that this ran.
        try:
            value = work() if callables.is_async(work) else await in_thread(work)
            while inspect.isawaitable(value):
                value = await value
            outcome = replace(started, status="finished", value=as_stored(value, "it ran, but its result"))
        except ToolError as error:
            outcome = replace(started, status="failed", value=str(error))
        except Exception as error:
            logger.warning("step %r of tool %s failed", name, self._call.name, exc_info=True)
            outcome = replace(started, status="failed", value=str(error), exception=type(error).__name__)
        outcome = self._record(outcome)
        await self._commit()
        return outcome

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        self._steps_under_way += 1
        self._is_idle.clear()
        token = _inside_a_step.set(self)
        try:
            yield
        finally:
            _inside_a_step.reset(token)
            self._steps_under_way -= 1
            if not self._steps_under_way:
                self._is_idle.set()

    # Waits

    def address(self, name: str) -> str:
        self._check_outside_a_step(f"address({name!r})")
        step = self._recorded.get(("address", _checked(name)))
        if step is None:  # The next step's commit stores it, before that step can pass it on.
            self._check_may_go_on()
            step = self._record(Step(self._call.call_id, "address", name, value=new_secret()))
        return address_of(self._run.session_id, step.value)

    async def wait(self, name: str, timeout: float | None) -> Json:
        step = self._begin_waiting("signal", name, timeout)
        if step.status == "started":
            if signal := self._run.root.log.signal(step.call_id, step.name):
                return deepcopy(signal.data)
            if step.value is None or time.time() < step.value:
                await self._pause("signal", step.name, step.value)
            self._record(replace(step, status="failed"))  # So that a late signal cannot change what the tool has seen.
        raise TimeoutError(f"the signal {name!r} did not come in time")

    async def sleep(self, seconds: float) -> None:
        step = self._begin_waiting("time", str(next(self._sleeps)), _checked_seconds(seconds))
        if time.time() < step.value:
            await self._pause("time", "", step.value)

    def _begin_waiting(self, kind: Kind, name: str, seconds: float | None) -> Step:
        until = None if seconds is None else time.time() + _checked_seconds(seconds)
        return self._reach(kind, name) or self._record(Step(self._call.call_id, kind, name, value=until))

    async def _pause(self, kind: Literal["signal", "time"], name: str, until: float | None) -> NoReturn:
        """Pause the call as soon as none of the tool's other tasks can get further."""
        call = self._call
        pending = Pending(call.call_id, call.name, call.arguments, name, kind, self._run.session_id, until=until)
        self._waiting.append(pending)
        try:
            while self._leaving is None and not await self._has_settled():
                await self._is_idle.wait()
            self._leave(Pause(*self._waiting))
        finally:
            self._waiting.remove(pending)

    async def _has_settled(self) -> bool:
        reached = len(self._used)
        for _ in range(_TURNS_TO_SETTLE):
            if self._steps_under_way:
                return False
            await asyncio.sleep(0)
        return len(self._used) == reached and not self._steps_under_way

    # The record

    def _reach(self, kind: Kind, name: str) -> Step | None:
        """What the log has of the step or wait that the tool has come to."""
        self._check_outside_a_step("a step, wait or sleep")
        self._check_may_go_on()
        is_known = isinstance(name, str) and (kind, name) in self._recorded  # Checking is most of a replay's cost.
        key = kind, name if is_known else _checked(name)
        if key in self._used:
            raise UsageError(f"tool {self._call.name} uses the name {name!r} twice: in a loop, number the names")
        self._used.add(key)
        self._to_replay.discard(key)
        if key not in self._recorded:
            self._to_replay.clear()
        return self._recorded.get(key)

    def _record(self, step: Step) -> Step:
        if self._call.call_id not in self._run.log.unanswered:  # The call was given up while this step ran.
            raise asyncio.CancelledError
        step = self._run.add(step)
        self._recorded[step.kind, step.name] = step
        return step

    async def _commit(self) -> None:
        try:
            await self._run.commit()
        except (StoreError, LeaseLost) as error:
            self._leave(error)

    def _check_outside_a_step(self, what: str) -> None:
        if _inside_a_step.get() is self:
            raise UsageError(f"{what} cannot be inside a step, which is not entered again: move it to the tool itself")

    def _check_may_go_on(self) -> None:
        if self._leaving is not None or self._run.stopping:
            self._leave(Halted())

    def _leave(self, reason: BaseException) -> NoReturn:
        """The first reason stands, and is raised again by all that the tool tries afterwards."""
        self._leaving = self._leaving or reason
        raise self._leaving


_inside_a_step: ContextVar[Journal | None] = ContextVar("inside_a_step", default=None)


def _checked(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise UsageError(f"the name of a step or signal is text of 1 to {_LONGEST_NAME} characters, not {name!r:.60}")
    return str(as_stored(name, "a name"))


def _checked_seconds(seconds: float) -> float:
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise UsageError(f"a time to wait is a number of seconds, not {seconds!r:.60}")
    return min(max(seconds, 0), _A_CENTURY)  # So that its end is a date that can be shown.
