"""The app on a port of its own, for one person."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import uvicorn
from starlette.requests import Request

from durable import UsageError
from harness import Folder, Harness, Overlay
from harness.server.access import ALL_SESSIONS, Access
from harness.server.app import create_app


def _announce(url: str) -> None:
    print(url, flush=True)


def serve(
    h: Harness,
    *,
    workdir: Folder = None,
    options: Overlay | None = None,
    host: str = "127.0.0.1",
    port: int = 8321,
    token: str | None = None,
    on_ready: Callable[[str], object] = _announce,
) -> None:
    """Serve every session to whoever has the token, until Ctrl-C or SIGTERM. New sessions run in `workdir`.

    `options` overlays each build, as in `Access`.
    `on_ready` gets the viewer's URL. The token is in its fragment, which a browser never sends. Port 0 is any free one.
    """
    if token is not None and not (token and token.isascii() and token.isprintable() and token == token.strip()):
        raise UsageError("a token is printable ASCII, with no space at its ends: leave it out to have one generated")
    token = token or secrets.token_urlsafe(32)
    options = options or Overlay()
    h.snapshot(workdir, **options)  # A wrong workdir or source stops the command, not each request.

    async def auth(request: Request) -> Access | None:
        # A header and no cookie: a browser adds cookies to the requests of other pages, on any port of this host.
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())
        return Access(ALL_SESSIONS, workdir=workdir, options=options, inspect=True, approve=True) if known else None

    app = create_app(h, auth=auth, stopping=lambda: server.should_exit)
    patience = int(h.options.tuning.grace_seconds) + 5
    server: uvicorn.Server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=patience))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}, port {port} ({error}): choose another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each response waits 40 ms for an ACK.
    with listener, suppress(KeyboardInterrupt):
        address = f"[{host}]" if ":" in host else host
        on_ready(f"http://{address}:{listener.getsockname()[1]}/#token={quote(token, safe='')}")
        server.run([listener])
