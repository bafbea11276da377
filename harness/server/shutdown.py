"""The two things that a shutdown needs and ASGI lacks. Both are taken from the uvicorn server that has the signals."""

import inspect
import signal

import uvicorn
from starlette.types import Scope


def uvicorn_is_stopping() -> bool:
    """ASGI tells an app of a shutdown only after its streams have ended, and a mounted app never."""
    server = _server()
    return server is not None and server.should_exit


def hang_up(scope: Scope) -> None:
    """Drop a request's connection. Uvicorn would keep it, and put off its exit, until the client has read it dry."""
    server = _server()
    if server is None:
        return
    for connection in list(server.server_state.connections):
        # Middleware may copy a scope, but the copy has the same `state`, which uvicorn makes for each request.
        request_scope = getattr(connection, "scope", None)  # An HTTP/2 connection has none, as it serves many.
        if request_scope and "state" in scope and request_scope.get("state") is scope["state"]:
            connection.transport.abort()


def _server() -> uvicorn.Server | None:
    handler = signal.getsignal(signal.SIGTERM)
    if inspect.ismethod(handler) and isinstance(handler.__self__, uvicorn.Server):
        return handler.__self__
    return None
