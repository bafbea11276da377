"""The page's files, put together as one document that can load nothing else."""

import base64
import hashlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from string import Template

from pydantic_core import to_json

from durable import Handle, SessionNotFound, verb
from harness import Harness
from harness.viewer import record

_SCRIPTS = (
    "dom",
    "server",
    "calls",
    "transcript",
    "place",
    "cards",
    "decisions",
    "steps",
    "snapshots",
    "sessions",
    "app",
)


@verb
async def export(h: Harness, session_id: str, *, inspect: bool = True) -> str:
    """A session and its sub-agents as a self-contained HTML page. Without `inspect`, only what an end user may see."""
    records = {}
    waiting: list[Handle] = [await h.session(session_id)]
    while waiting:
        session = waiting.pop()
        with suppress(SessionNotFound):  # A call that never started its sub-agent.
            found = await record.read(session, inspect=inspect)
            records[session.session_id] = found
            waiting += [Handle(child, h.store) for child in found.children.values()]
    return render(to_json({"thread": session_id, "records": records}).decode())


def render(data: str = "null") -> str:
    """The page around some JSON. With none, it asks the server that it came from."""
    style = _asset("viewer.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    if data == "null":
        policy += "; connect-src 'self'"
    data = data.replace("<", "\\u003c")
    return Template(_asset("viewer.html")).substitute(policy=policy, style=style, script=script, data=data)


@cache
def _asset(name: str) -> str:
    return (files("harness.viewer") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
