"""The one extension point."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, cast

from durable.entries import Entry, Reply, ToolResult
from durable.models import Request
from durable.result import Result
from durable.tools.definition import AnyTool, Call

if TYPE_CHECKING:
    from durable.middleware.context import RunContext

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
    required: ClassVar[bool] = True
    """Whether a run that had this middleware is refused by a build that lacks it."""

    @property
    def name(self) -> str:
        """What a run records of required middleware. Keep it when you rename the class, so that old runs resume."""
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


def overriding(middleware: Sequence[Middleware], hook: str) -> list[Any]:
    """The methods that override this hook; the others cost nothing."""
    default = getattr(Middleware, hook)
    return [getattr(item, hook) for item in middleware if getattr(type(item), hook) is not default]


def chain(wrappers: Sequence[Callable[..., Any]], run: "RunContext", innermost: F) -> F:
    """`innermost` inside the wrappers."""
    call: Any = innermost
    for wrapper in reversed(wrappers):
        call = partial(_link, wrapper, run, call)
    return cast(F, call)


def _link(wrapper: Callable[..., Any], run: "RunContext", next: Callable[..., Any], *subject: Any) -> Any:
    return wrapper(run, *subject, next)
