"""The one extension point."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from durable.entries import Entry, Reply, ToolResult
from durable.models.base import Request
from durable.result import Result
from durable.tools import AnyTool, Call

if TYPE_CHECKING:
    from durable.context import RunContext

F = TypeVar("F", bound=Callable[..., Any])
NextRun: TypeAlias = Callable[[], Awaitable[Result[None]]]
NextModel: TypeAlias = Callable[[Request], Awaitable[Reply]]
NextTool: TypeAlias = Callable[[Call], Awaitable[ToolResult]]


class Middleware:
    """Override the hooks that you need. The first registered is outermost.

    One instance serves many sessions at once: keep state in the log (`run.add`), not on `self`.
    """

    tools: Sequence[AnyTool] = ()
    """Tools that come with this middleware."""

    @property
    def name(self) -> str:
        """Recorded with each run, so that it cannot be resumed without this middleware. Empty if it can."""
        return type(self).__name__

    async def wrap_run(self, run: "RunContext", next: NextRun) -> Result[None]:
        """Around each `run` or `resume`. Entries added before `next` go in ahead of the input, in its commit."""
        return await next()

    async def wrap_model(self, run: "RunContext", request: Request, next: NextModel) -> Reply:
        """Around each model call, summaries included (see `request.purpose`)."""
        return await next(request)

    async def wrap_tool(self, run: "RunContext", call: Call, next: NextTool) -> ToolResult:
        """Around each valid call, and again when it is resumed. Raise `ToolError` to refuse it."""
        return await next(call)

    async def veto_stop(self, run: "RunContext") -> str | None:
        """The model has given its answer. Return what it still has to do, or None to let it stop."""
        return None

    def observe(self, session_id: str, entry: Entry) -> None:
        """Told of each entry once it is committed. What this raises is logged, and stops nothing."""


def hooks(middleware: Sequence[Middleware], name: str) -> list[Any]:
    """The methods that override this hook; the others cost nothing."""
    return [getattr(item, name) for item in middleware if getattr(type(item), name) is not getattr(Middleware, name)]


def chain(wrappers: Sequence[Callable[..., Any]], run: "RunContext", innermost: F) -> F:
    """`innermost` inside the wrappers."""
    call: Any = innermost
    for wrapper in reversed(wrappers):
        call = partial(_link, wrapper, run, call)
    return call  # type: ignore[no-any-return]


def _link(wrapper: Callable[..., Any], run: "RunContext", next: Callable[..., Any], *subject: Any) -> Any:
    return wrapper(run, *subject, next)
