"""The routes, and what stands before each of them: auth, limits and the translation of errors."""

import logging
import math
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from inspect import isawaitable, iscoroutinefunction

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from durable import DecisionConflict, HarnessError, SessionBusy, SessionError, SessionNotFound, StoreError, UsageError
from harness import Harness
from harness.server.access import Access, Auth
from harness.server.inputs import BadRequest, Forbidden
from harness.server.routes import Query, Routes
from harness.viewer import render

logger = logging.getLogger(__name__)
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}


def _uvicorn_is_stopping() -> bool:
    """ASGI tells an app of a shutdown only after its streams have ended, and a mounted app never."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return bool(getattr(server, "should_exit", False))


def create_app(
    h: Harness, *, auth: Auth, max_body_bytes: int = 32 << 20, stopping: Callable[[], bool] = _uvicorn_is_stopping
) -> Starlette:
    """The ASGI app. `auth(request)`, sync or async, returns the caller's `Access`, or None for a 401.

    Once `stopping()` is true, runs are set aside and streams end. The default sees uvicorn's shutdown signal.
    """
    if not callable(auth):
        raise UsageError("auth= takes a function from a request to an Access, or to None for a stranger")

    async def guarded(request: Request, answer: Callable[[Routes], Awaitable[Response]]) -> Response:
        granted = auth(request) if iscoroutinefunction(auth) else await run_in_threadpool(auth, request)
        access = await granted if isawaitable(granted) else granted
        if access is None:
            return _error(401, "this request's credentials are missing or wrong", {"www-authenticate": "Bearer"})
        if not isinstance(access, Access):
            raise UsageError(f"auth must return an Access or None, not a {type(access).__name__}")
        if request.method == "POST":
            if access.read_only:
                return _error(403, "this caller may only read")
            # Another site's page cannot send this type unasked, so a host's cookie is not enough to act.
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                return _error(415, "send Content-Type: application/json")
        rejoin = {"after": last} if (last := request.headers.get("last-event-id")) else {}
        try:
            query = Query.model_validate({**request.query_params, **rejoin})
            return await answer(Routes(h, request, access, query, stopping))
        except (HarnessError, ValidationError) as error:
            return _refusal(error, access)

    def route(method: str, answer: Callable[[Routes], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await guarded(request, answer)
            response.headers.update(_HEADERS)
            return response

        return Route(f"/{answer.__name__}", endpoint, methods=[method], name=answer.__name__)

    async def viewer(request: Request) -> Response:
        # It holds no data, and has to load before it can present a token.
        return HTMLResponse(render(), headers=_HEADERS | {"content-security-policy": "frame-ancestors 'self'"})

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with h:
            yield

    routes = [
        Route("/", viewer),
        *(route("POST", answer) for answer in (Routes.run, Routes.steer, Routes.cancel, Routes.decide)),
        *(route("GET", answer) for answer in (Routes.events, Routes.sessions, Routes.session, Routes.entries)),
    ]
    return Starlette(routes=routes, lifespan=lifespan, max_body_size=max_body_bytes)


def _refusal(error: HarnessError | ValidationError, access: Access) -> Response:
    match error:
        case ValidationError():
            first = error.errors()[0]
            return _error(422, f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}")
        case SessionBusy():
            wait = {"retry-after": str(max(1, math.ceil(error.retry_after)))}
            return _error(409, "a run holds this session: wait for it, steer it or cancel it", wait)
        case SessionNotFound():
            return _error(404, str(error))
        case DecisionConflict():
            return _error(409, str(error))
        case Forbidden():
            return _error(403, str(error))
        case BadRequest():
            return _error(422, str(error))
    # The rest is the host's to mend, and may name its paths.
    logger.error("a request failed: %s", error)
    status = 409 if isinstance(error, SessionError) else 503 if isinstance(error, StoreError) else 500
    return _error(status, str(error) if access.inspect else f"{type(error).__name__}: the server's log has the cause")


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
