"""Real uvicorn on a loopback port, and an AG-UI client small enough to see through."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx2 as httpx
import uvicorn


@asynccontextmanager
async def serving(app, **client):
    """A client of the app, which runs on the test's own loop."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        running = asyncio.create_task(server.serve([listener]))
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with httpx.AsyncClient(base_url=url, timeout=30, trust_env=False, **client) as http:
                yield http
        finally:
            server.should_exit = True
            await running


def turn(text=None, thread="t", **more):
    messages = [] if text is None else [{"id": uuid4().hex, "role": "user", "content": text}]
    return {"threadId": thread, "runId": uuid4().hex, "messages": messages, **more}


def parse(text):
    """The events of a stream, each with the `id` that it came with."""
    frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in text.split("\n\n")[:-1]]
    return [json.loads(frame["data"]) | {"id": frame.get("id")} for frame in frames if "data" in frame]


async def run(http, body, **request):
    response = await http.post("/run", json=body, **request)
    assert response.status_code == 200, response.text
    return parse(response.text)


async def until(response, kind):
    """Read up to the first event of a type."""
    text = ""
    async for chunk in response.aiter_text():
        text += chunk
        if any(event["type"] == kind for event in parse(text)):
            return parse(text)
    raise AssertionError(f"no {kind} in {text}")


def said(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def yes(interrupt, **payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True, **payload}}


async def texts(h, session="acme/t"):
    return [entry.text for entry in await (await h.open(session)).transcript()]
