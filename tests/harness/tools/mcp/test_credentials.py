"""Signing in to a server, keeping its secrets, and telling the truth about a request that failed."""

import asyncio
import json
import logging
import sys
import threading
import traceback
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp.client.oauth import BearerAuth, ClientCredentialsAuth

from harness import Harness
from harness.testing import ScriptedModel, call
from harness.tools import mcp
from tests.harness.tools.mcp.servers import only, results

TOKEN = "made-up-token-1"
REFUND = call("shop_refund", order="A")


@only("http", "old-http")
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_header_function_refreshes_the_token_and_a_401_says_that_nothing_ran(shop, is_async):
    token = "first"
    hosts_loop = asyncio.get_running_loop()

    def headers():
        return {"Authorization": f"Bearer {token}\n"}

    async def async_headers():
        assert asyncio.get_running_loop() is hosts_loop
        return headers()

    shop.require_token("first")
    async with await mcp.connect(replace(shop.server, headers=async_headers if is_async else headers)) as servers:
        shop.require_token("second")
        (refused,) = await results(servers, REFUND)
        token = "second"
        (done,) = await results(servers, REFUND)
    assert "HTTP 401 Unauthorized" in refused.text and refused.text.endswith("The call was not run.")
    assert (done.text, shop.lines) == ("refunded", ["A 100"])


@only("http")
async def test_a_header_function_that_raises_sends_nothing_and_is_not_quoted(shop, caplog):
    supply = [{}]

    def headers():
        if not supply:
            raise RuntimeError(f"cannot refresh {TOKEN}")
        return supply.pop()

    server = replace(shop.server, headers=headers)
    async with await mcp.connect(server) as servers:
        (result,) = await results(servers, REFUND)
    with pytest.raises(mcp.McpError, match="the function raised RuntimeError") as caught:
        await mcp.connect(server)
    assert result.text == "MCP server shop got no headers: the function raised RuntimeError. The call was not run."
    assert TOKEN not in caplog.text + "".join(traceback.format_exception(caught.value)) and shop.lines == []


@only("http", "old-http")
async def test_the_sdks_oauth_provider_signs_in_and_renews_its_token(shop):
    issuer = f"http://127.0.0.1:{shop.port}"
    auth = ClientCredentialsAuth(shop.server.url, issuer=issuer, client_id="me", client_secret="hush", scopes=[])
    shop.require_token("made-up-token-0")
    async with await mcp.connect(replace(shop.server, auth=auth, headers={"X-Team": "blue"})) as servers:
        shop.require_token(TOKEN)
        done, whoami = await results(servers, REFUND, call("shop_whoami"))
    assert (done.text, shop.lines) == ("refunded", ["A 100"])
    assert whoami.text.endswith("Bearer [API key]")


@only("http")
async def test_a_token_that_an_oauth_provider_cannot_get_or_use_means_that_nothing_ran(shop):
    token = TOKEN

    async def current():
        return token or 1 / 0

    shop.require_token(TOKEN)
    async with await mcp.connect(replace(shop.server, auth=BearerAuth(current))) as servers:
        shop.require_token("another")
        (rejected,) = await results(servers, REFUND)
        token = None
        (missing,) = await results(servers, REFUND)
    with pytest.raises(mcp.McpError, match="HTTP 401"):
        await mcp.connect(replace(shop.server, auth=BearerAuth(TOKEN)))
    assert "HTTP 401" in rejected.text and "not run" in rejected.text and "not run" in missing.text
    assert shop.lines == []


async def test_a_secret_that_a_server_repeats_reaches_no_result_log_or_store(shop, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    if shop.process:
        url = f"{shop.server.url}?key=made-up-query"
        server = replace(shop.server, url=url, headers=lambda: {"Authorization": f"Bearer {TOKEN}"})
    else:
        server = replace(shop.server, env=shop.env | {"SHOP_TOKEN": TOKEN})
    model = ScriptedModel([call("shop_whoami"), call("shop_whoami", fail=True), "Done."])
    async with (
        await mcp.connect(server) as servers,
        Harness.new(model=model, tools=servers.tools, store=f"sqlite:///{tmp_path}/s.db") as h,
    ):
        await h.agent("s").run("Go.")
    told, failed = (message.text for message in model.requests[-1].messages if message.role == "tool")
    assert told.endswith("[API key]") and "rejected" in failed and "[API key]" in failed
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("s.db*")).decode(errors="replace")
    assert "you are" in stored and "made-up" not in stored + caplog.text


@only("stdio")
async def test_a_result_keeps_settings_and_hides_whatever_may_be_a_key(shop, tmp_path):
    settings = {"REGION": "us-east-1", "ROOT": str(tmp_path), "API": "https://api.example.test/v1", "PASS": "postgres"}
    keys = {"DB_PASSWORD": "open-sesame", "ODD": "a1b2c3d4e5f6", "DB": "postgresql://ann:p%40ssword1@db.test/shop"}
    async with await mcp.connect(replace(shop.server, env=settings | keys)) as servers:
        (result,) = await results(servers, call("shop_environment"))
    shown = settings | {"DB_PASSWORD": "[API key]", "ODD": "[API key]", "DB": "postgresql://[API key]@db.test/shop"}
    assert [name for name, value in shown.items() if f"{name!r}: {value!r}" not in result.text] == []


async def test_a_secret_that_a_failing_server_prints_reaches_no_error_or_log(caplog):
    caplog.set_level(logging.DEBUG)
    prints = "import os, sys; print(os.environ['KEY'], flush=True); exit(f'{sys.argv[1:]} ' + os.environ['KEY'])"
    command = [sys.executable, "-c", prints, "--token", "made-up-option"]
    server = mcp.Stdio("bad", command, env={"KEY": "made-up-" + "long" * 30 + "\nmade-up-second-line"})
    with pytest.raises(mcp.McpError, match="--token") as caught:
        await mcp.connect(server)
    assert "made-up" not in caplog.text + "".join(traceback.format_exception(caught.value))


class Gateway(BaseHTTPRequestHandler):
    """A mock server. A call gets the status that it names; with 200, the server begins an answer and then goes away."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        about = {"name": "gate", "version": "1"}
        known = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
            "tools/list": {"tools": [{"name": "go"}]},
        }
        if request["method"] in known:
            self.answer(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": known[request["method"]]}))
        elif request["method"] != "tools/call":
            self.answer(400 if "id" in request else 202)
        elif (status := request["params"]["arguments"]["status"]) != 200:
            self.answer(status)
        else:
            self.server.shutdown()
            self.server.socket.close()
            self.answer(200, "id: 1\nretry: 1\ndata:\n\n", "text/event-stream")

    def answer(self, status, body="", content_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


async def test_only_a_request_that_was_turned_away_is_called_not_run(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    statuses = [403, 413, 429, 408, 500, 502, 504, 202, 200]
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        async with await mcp.connect(mcp.Http("gate", f"http://127.0.0.1:{site.server_port}/")) as servers:
            got = await results(servers, *(call("gate_go", status=status) for status in statuses))
    outcomes = [("not run" in result.text, "outcome is unknown" in result.text) for result in got]
    assert outcomes == [(True, False)] * 3 + [(False, True)] * 6
    assert "HTTP 502 Bad Gateway" in got[5].text
