"""The servers that the MCP tests talk to."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from durable import ToolResult
from harness import Harness
from harness.testing import ScriptedModel
from harness.tools import mcp

HERE = Path(__file__).parent
EVERY_KIND = ("stdio", "http", "old-stdio", "old-http")


class Shop:
    """The SDK's server, over either transport. An "old-" kind speaks the protocol from before 2026."""

    def __init__(self, kind, ledger):
        self.is_old = kind.startswith("old-")
        self.env = {"LEGACY": "1"} if self.is_old else {}
        self.command = [sys.executable, HERE / "sdk_server.py", ledger]
        self.ledger = ledger
        self.process = None
        self.port = 0
        ledger.touch()
        self.server = mcp.Stdio("shop", self.command, env=self.env)
        if kind.endswith("http"):
            self.start()
            self.server = mcp.Http("shop", f"http://127.0.0.1:{self.port}/mcp")

    def start(self):
        self.stop()
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port = listener.getsockname()[1]
            command = [*self.command, str(listener.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[listener.fileno()], env=os.environ | self.env)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def require_token(self, token):
        self.ledger.with_suffix(".token").write_text(token)

    @property
    def lines(self):
        return self.ledger.read_text().splitlines()


def only(*kinds):
    return pytest.mark.parametrize("shop", kinds, indirect=True)


def mock(name="old", options=None, **script):
    """A server that sends what the SDK never would: see mock_server.py for the script."""
    return mcp.Stdio(name, [sys.executable, HERE / "mock_server.py", json.dumps(script)], **(options or {}))


def legacy(schemas, name="old", **options):
    tools = [{"name": tool, "inputSchema": {"type": "object"} | schema} for tool, schema in schemas.items()]
    return mock(name, options, tools=tools)


async def results(servers, *calls):
    async with Harness.new(model=ScriptedModel([*calls, "Done."]), tools=servers.tools, store="memory://") as h:
        await (agent := h.agent("s")).run("Go.")
        return [entry for entry in await agent.entries() if isinstance(entry, ToolResult)]
