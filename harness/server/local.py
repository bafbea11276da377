"""The app on a port of its own, for one person."""

import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount

from durable import UsageError
from durable.stores import Directory
from harness import Folder, Harness
from harness.server.access import ALL_SESSIONS, Access
from harness.server.app import create_app
from harness.server.supervision import supervising
from harness.server.tokens import Tokens
from resolvers import is_async


def _announce(url: str) -> None:
    print(url, flush=True)


def serve(
    h: Harness,
    *,
    workdir: Folder = None,
    host: str = "127.0.0.1",
    port: int = 8321,
    token: str | None = None,
    revoke: bool = False,
    name: str = "",
    on_ready: Callable[[str], object] = _announce,
) -> None:
    """Serve every session to whoever has the token, and supervise, until Ctrl-C or SIGTERM. New ones run in `workdir`.

    `on_ready` gets the viewer's URL. The token is in its fragment, which a browser never sends. Port 0 is any free one.
    Generated tokens outlast a restart, unless `revoke` is set. `name` is recorded with decisions.
    """
    if token is not None and (not token or not token.isascii() or not token.isprintable() or token != token.strip()):
        raise UsageError("a token is printable ASCII, with no space at its ends: leave it out to have one generated")
    # An async source is left to the first request, since its connections may be bound to the loop that first uses them.
    if not any(map(is_async, h.options.every_source)):
        h.snapshot(workdir)  # A wrong workdir or source stops the command, not each request.

    def accepts(given: str) -> bool:
        if token is None:
            return generated.accepts(given)
        return secrets.compare_digest(given.encode(), token.encode())

    async def auth(request: Request) -> Access | None:
        # A header and no cookie: a browser adds cookies to the requests of other pages, on any port of this host.
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and accepts(given):
            return Access(ALL_SESSIONS, name=name, workdir=workdir, inspect=True, approve=True, revise=True)
        return None

    def stopping() -> bool:
        return server.should_exit

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        can_supervise = isinstance(h.store, Directory)
        async with h, supervising(h, stopping=stopping) if can_supervise else nullcontext():
            yield

    app = Starlette(routes=[Mount("", create_app(h, auth=auth, stopping=stopping))], lifespan=lifespan)
    patience = int(h.options.tuning.grace_seconds) + 5
    server: uvicorn.Server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=patience))
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        url = f"http://{address}:{listener.getsockname()[1]}/"
        # A link that was shared for one store must not open another, which is later served on the same port.
        generated = Tokens(f"{url} {h.store!r}", revoke=revoke)
        on_ready(f"{url}#token={quote(token or generated.newest, safe='')}")
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}, port {port} ({error}): choose another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each response waits 40 ms for an ACK.
    return listener
