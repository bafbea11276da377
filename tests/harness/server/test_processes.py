"""`serve`, and a host that mounts the app and closes nothing, as processes that get real signals."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2 as httpx
import pytest

from durable import UsageError
from harness import Harness
from harness.server import ALL_SESSIONS, Access, create_app, serve
from harness.testing import ScriptedModel
from tests.harness.server.web import parse, run, said, serving, turn

HOST = """
import asyncio, logging, socket, sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from harness import Harness
from harness.server import ALL_SESSIONS, Access, create_app, serve
from harness.testing import ScriptedModel

logging.basicConfig(level=logging.INFO, filename="server.log")
h = Harness.new(model=ScriptedModel(lambda request: asyncio.Event().wait()), store="sqlite:///s.db")
if sys.argv[1] == "serve":
    serve(h, workdir=".", port=0)
else:
    app = Starlette(routes=[Mount("/", create_app(h, auth=lambda request: Access(ALL_SESSIONS)))])
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/#token=none", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])
"""


@contextmanager
def started(how, folder):
    with subprocess.Popen([sys.executable, "-c", HOST, how], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, token = process.stdout.readline().strip().split("#token=")
            headers = {"authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
                yield process, http, token
        finally:
            process.kill()


@pytest.mark.parametrize(("how", "stop"), [("serve", "SIGINT"), ("serve", "SIGTERM"), ("mounted", "SIGINT")])
async def test_a_shutdown_ends_open_streams_and_leaves_every_run_resumable(tmp_path, how, stop):
    bodies = [turn("Go", "watched"), turn("Go", "left")]
    with started(how, tmp_path) as (process, http, _):
        with http.stream("POST", "/run", json=bodies[1]):
            pass
        with http.stream("POST", "/run", json=bodies[0]) as live, http.stream("GET", "/events?thread=left") as follower:
            process.send_signal(getattr(signal, stop))
            assert [parse(stream.read().decode())[-1]["code"] for stream in (live, follower)] == ["interrupted"] * 2
        process.wait(60)
    h = Harness.new(model=ScriptedModel(["Back."] * 2), store=f"sqlite:///{tmp_path}/s.db")
    assert [info.status for info in await h.sessions()] == ["interrupted"] * 2
    async with serving(create_app(h, auth=lambda request: Access(ALL_SESSIONS))) as http:
        assert [said(await run(http, body)) for body in bodies] == ["Back."] * 2
    assert "Traceback" not in (tmp_path / "server.log").read_text()


async def test_serve_carries_on_an_interrupted_session_and_sets_it_aside_again(tmp_path):
    with started("serve", tmp_path) as (process, http, _), http.stream("POST", "/run", json=turn("Go")):
        process.kill()
    with started("serve", tmp_path) as (process, http, _):
        while http.get("/entries?thread=t").json()["entries"][-1]["type"] != "run_resumed":
            await asyncio.sleep(0.1)
        with http.stream("GET", "/events?thread=t") as follower:
            process.send_signal(signal.SIGTERM)
            assert parse(follower.read().decode())[-1]["code"] == "interrupted"
        process.wait(60)
    session = await Harness.new(store=f"sqlite:///{tmp_path}/s.db").session("t")
    assert (await session.info()).status == "interrupted"
    assert [entry.type for entry in await session.entries()].count("run_resumed") == 1
    assert "Traceback" not in (tmp_path / "server.log").read_text()


def test_serve_takes_only_its_token_in_a_header_and_keeps_it_out_of_the_log(tmp_path):
    with started("serve", tmp_path) as (_, http, token):
        assert http.base_url.host == "127.0.0.1" and len(token) > 40
        assert http.get("/sessions").json()["sessions"] == []
        del http.headers["authorization"]
        page = http.get("/")
        assert page.status_code == 200 and token not in page.text and "set-cookie" not in page.headers
        for wrong in (b"", b"Bearer", b"Bearer \xe9", f"Bearer {token[:-1]}".encode()):
            assert http.post("/run", json=turn("Hi"), headers={"authorization": wrong}).status_code == 401
        asking = {"origin": "null", "access-control-request-method": "POST"}
        assert "access-control-allow-origin" not in http.options("/run", headers=asking).headers
    log = (tmp_path / "server.log").read_text()
    assert "GET /sessions" in log and token not in log


def test_serve_says_what_keeps_it_from_starting(tmp_path):
    h = Harness.new(store="memory://", workdir=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="cannot listen"):
        serve(h, port=taken.getsockname()[1])
    with pytest.raises(UsageError, match="not a folder"):
        serve(h, workdir=tmp_path / "missing", port=0)
    with pytest.raises(UsageError, match="token"):
        serve(h, token="", port=0)
