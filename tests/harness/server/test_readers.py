"""Clients that read slowly or not at all. The server is a process of its own where its memory is measured."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx2 as httpx
import pytest

from harness import tool
from harness.testing import call
from tests.harness.server.web import parse, run, said, turn
from tests.support.waiting import until

T = {"thread": "t"}
MEGABYTE = 1 << 20
HOST = '''
import socket, uvicorn
from fastapi import FastAPI
from harness import Harness, tool
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call

@tool
async def dump() -> str:
    """Give a megabyte."""
    return "x" * (1 << 20)

def script(request):
    return "Done." if request.messages[-1].role == "tool" else [call("dump")] * 16

h = Harness.new(model=ScriptedModel(script), tools=[dump], store="sqlite:///s.db")
app = FastAPI()
app.middleware("http")(lambda request, call_next: call_next(request))
app.mount("/", create_app(h, auth=lambda request: Access("acme")))
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
'''


def stalled(port, path, body=None):
    """A connection that has sent its request, and takes in almost nothing."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(120)
    connection.connect(("127.0.0.1", port))
    method, data = ("POST", json.dumps(body)) if body else ("GET", "")
    headers = f"content-type: application/json\r\ncontent-length: {len(data)}"
    connection.sendall(f"{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{data}".encode())
    return connection


def body_of(connection):
    with connection.makefile("rb") as stream:
        return stream.read().decode().partition("\r\n\r\n")[2]


def megabytes(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_stalled_readers_of_a_long_session_hold_no_copy_each_and_do_not_block_a_shutdown(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOST], cwd=tmp_path, **pipes) as process, ExitStack() as stack:
        stack.callback(process.kill)
        port = int(process.stdout.readline())
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False))
        body = turn("Go")
        http.post("/run", json=body)
        requests = [("/events?thread=t",), ("/events?thread=t&after=0",), ("/run", body)]
        requests += [("/session?thread=t",), ("/entries?thread=t",)]
        before = megabytes(process)

        readers = [stack.enter_context(stalled(port, *request)) for request in requests * 6]
        for reader in readers:
            reader.recv(1, socket.MSG_PEEK)
        whole = http.get("/session", params=T).json()  # Its turn comes after theirs.
        assert megabytes(process) - before < 240  # A copy each would be 480.
        assert parse(body_of(readers[0]))[1]["messages"] == json.loads(body_of(readers[3]))["messages"]
        assert len(whole["messages"]) == 19

        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=60)[1].decode() == ""


@pytest.fixture
def flood():
    """A tool with a large result, and a script that calls it until it has given 8 MB."""

    @tool
    async def dump(number: int) -> str:
        """Give half a megabyte."""
        return str(number % 10) * (MEGABYTE // 2)

    return dump, [*(call("dump", number=number) for number in range(16)), "Done."]


@pytest.mark.parametrize("has_disk", [True, False])
async def test_a_slow_reader_holds_no_run_up_and_misses_nothing(worker, flood, tmp_path, monkeypatch, has_disk):
    files = []
    real = tempfile.TemporaryFile

    def temporary_file(**options):
        files.append(real(dir=tmp_path if has_disk else tmp_path / "missing", **options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    dump, script = flood
    h, server = worker(script, tools=[dump])
    async with server as http:
        with stalled(http.base_url.port, "/run", turn("Go")) as reader:
            while not await h.sessions(status="completed"):
                await asyncio.sleep(0.02)
            assert [os.fstat(file.fileno()).st_size > 2 * MEGABYTE for file in files] == [True] * has_disk
            events = parse(await asyncio.to_thread(body_of, reader))
    results = [event["content"] for event in events if event["type"] == "TOOL_CALL_RESULT"]
    assert results == [str(number % 10) * (MEGABYTE // 2) for number in range(16)]
    assert (said(events), events[-1]["type"]) == ("Done.", "RUN_FINISHED")
    assert all(file.closed for file in files)


async def test_a_reader_that_takes_nothing_for_long_is_dropped_and_can_rejoin(worker, flood, skip_time):
    dump, script = flood
    h, server = worker(script, tools=[dump])
    body = turn("Go")
    async with server as http:
        with stalled(http.base_url.port, "/run", body):
            await until(lambda: h.sessions(status="completed"))
            connections = signal.getsignal(signal.SIGTERM).__self__.server_state.connections
            assert len(connections) == 1
            while connections:
                skip_time(10)
                await asyncio.sleep(0.02)
        assert (await run(http, body))[-1]["result"]["text"] == "Done."


async def test_a_silent_stream_is_pinged_between_its_events(worker, gate, skip_time):
    opened, slow, _ = gate
    _, server = worker([call("slow"), "Done."], tools=[slow])
    received = ""
    async with server as http, http.stream("POST", "/run", json=turn("Go")) as response:
        async for chunk in response.aiter_text():
            received += chunk
            if "\n\n: ping\n\n" in received:
                opened.set()
            elif "TOOL_CALL_END" in received:
                skip_time(15)
    assert said(parse(received)) == "Done."
