"""The routes, and what stands before each of them: auth, limits and the translation of errors."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from inspect import isawaitable, iscoroutinefunction
from typing import TypeAlias

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from durable import UsageError
from harness import Harness
from harness.server import inputs, signals
from harness.server.access import Access, Auth
from harness.server.caller import Caller
from harness.server.errors import error_response, response_to
from harness.server.routes import Routes
from harness.server.shutdown import uvicorn_is_stopping
from harness.viewer import render

_Answer: TypeAlias = Callable[[Routes], Awaitable[Response]]
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}
_POSTS = (
    Routes.run,
    Routes.steer,
    Routes.cancel,
    Routes.decide,
    Routes.check,
    Routes.rename,
    Routes.annotate,
    Routes.delete,
)
_GETS = (Routes.events, Routes.sessions, Routes.pending, Routes.session, Routes.entries, Routes.file)


def create_app(
    h: Harness, *, auth: Auth, max_body_bytes: int = 32 << 20, stopping: Callable[[], bool] = uvicorn_is_stopping
) -> Starlette:
    """The ASGI app. `auth(request)`, sync or async, returns the caller's `Access`, or None for a 401.

    Once `stopping()` is true, runs are set aside and streams end. The default sees uvicorn's shutdown signal.
    """
    if not callable(auth):
        raise UsageError("auth= takes a function from a request to an Access, or to None for a stranger")

    async def guarded(request: Request, answer: _Answer) -> Response:
        access = await _authenticate(auth, request)
        if access is None:
            return error_response(
                401, "this request's credentials are missing or wrong", {"www-authenticate": "Bearer"}
            )
        body = b""
        if request.method == "POST":
            if access.read_only:
                return error_response(403, "this caller may only read")
            # Another site's page cannot send this type unasked, so a host's cookie is not enough to act.
            if inputs.media_type(request) != "application/json":
                return error_response(415, "send Content-Type: application/json")
            body = await request.body()
        try:
            return await answer(Routes(Caller(h, access), _query(request), body, max_body_bytes, stopping))
        except HTTPException:  # The host's own answer, from its middleware.
            raise
        except Exception as error:
            return response_to(error, access.inspect)

    def route(method: str, answer: _Answer) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await guarded(request, answer)
            response.headers.update(_HEADERS)
            return response

        return Route(f"/{answer.__name__}", endpoint, methods=[method], name=answer.__name__)

    async def signal(request: Request) -> Response:
        """It needs no auth, since the address is the credential."""
        try:
            response = await signals.receive(h, request)
        except (HTTPException, ClientDisconnect):
            raise
        except Exception as error:
            response = response_to(error, inspect=False)
        response.headers.update(_HEADERS)
        return response

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with h:
            yield

    routes = [
        Route("/", _viewer, name="viewer"),
        Route("/signals/{address}", signal, methods=["POST"], name="signal"),
        *(route("POST", answer) for answer in _POSTS),
        *(route("GET", answer) for answer in _GETS),
    ]
    return Starlette(routes=routes, lifespan=lifespan, max_body_size=max_body_bytes)


async def _viewer(request: Request) -> Response:
    """The page needs no auth. It holds no data, and has to load before it can present a token."""
    return HTMLResponse(render(), headers=_HEADERS | {"content-security-policy": "frame-ancestors 'self'"})


async def _authenticate(auth: Auth, request: Request) -> Access | None:
    granted: object
    is_async = iscoroutinefunction(auth)
    if is_async:
        granted = auth(request)
    else:  # Starlette's pool has a size, so strangers cannot make a thread, or a database connection, each.
        granted = await run_in_threadpool(auth, request)
    if isawaitable(granted):
        granted = await granted
    if granted is not None and not isinstance(granted, Access):
        raise UsageError(f"auth must return an Access or None, not a {type(granted).__name__}")
    return granted


def _query(request: Request) -> inputs.Query:
    parameters = dict(request.query_params)
    last_event_id = request.headers.get("last-event-id")
    if last_event_id:
        parameters["after"] = last_event_id
    return inputs.parse(inputs.Query, parameters)
