"""Running a tool's function to its real end, which for a generator is its last item."""

import inspect
import io
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from durable.calling.threads import in_thread
from durable.entries import ToolResult
from durable.tools import plain, results
from durable.tools.definition import AnyTool

_LAST_ITEMS_OF_A_FAILURE = 20


class Invocation:
    """A sync function's lazy work is done on its own thread, since a cursor may belong to that; an async one's here."""

    def __init__(self, tool: AnyTool, values: dict[str, Any]) -> None:
        self._tool = tool
        self._values = values
        self._items: list[Any] = []

    async def result(self) -> ToolResult:
        """Call the function. Raises whatever it, or the lazy value that it returned, raises."""
        if self._tool.is_async:
            value = self._call()
        else:
            value = await in_thread(self._call_and_finish)
        if inspect.isawaitable(value):
            value = await value
        while inspect.iscoroutine(value):  # An async decorator may hand back its function's coroutine unawaited.
            value = await value
        if isinstance(value, AsyncIterable):
            value = await self._collect_async(value)
        return self._finish(value)

    def failure(self, error: BaseException) -> ToolResult:
        """The result after this error. It says how far a generator had come, so that none of that is repeated."""
        failed = results.from_error(error)
        if not self._items:
            return failed
        progress = f"Items given before that: {len(self._items)}."
        with suppress(Exception):  # An item may hold lazy work that fails too.
            progress += f" The last: {results.from_value(self._items[-_LAST_ITEMS_OF_A_FAILURE:]).text}"
        return replace(failed, content=(*failed.content, progress))

    def _call(self) -> Any:
        return self._tool.function(**self._values)

    def _call_and_finish(self) -> Any:
        value = self._call()
        if inspect.isawaitable(value) or _is_only_async(value):
            return value
        return self._finish(value)

    def _finish(self, value: Any) -> ToolResult:
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            for item in plain.limited(_with_return_value(value) if inspect.isgenerator(value) else value):
                self._items.append(item)
            value = self._items
        return results.from_value(value)

    async def _collect_async(self, items: AsyncIterable[Any]) -> list[Any]:
        async for item in items:
            if len(self._items) == plain.MOST_ITEMS:
                raise plain.endless()
            self._items.append(item)
        return self._items


def _is_only_async(value: Any) -> bool:
    return isinstance(value, AsyncIterable) and not hasattr(value, "__iter__")


def _with_return_value(generator: Any) -> Iterator[Any]:
    returned = yield from generator
    if returned is not None:
        yield returned
