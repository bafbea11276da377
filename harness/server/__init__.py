"""Sessions over HTTP: an ASGI app that speaks AG-UI and serves the viewer."""

from importlib.util import find_spec

if not all(map(find_spec, ("ag_ui", "starlette", "uvicorn"))):
    raise ImportError(
        'harness.server needs an extra: in a clone of pigo-harness, run pip install ".[server]"', name=__name__
    )

from harness.server.access import ALL_SESSIONS, Access, Auth
from harness.server.app import create_app
from harness.server.local import serve
from harness.server.supervision import supervising

__all__ = ["ALL_SESSIONS", "Access", "Auth", "create_app", "serve", "supervising"]
