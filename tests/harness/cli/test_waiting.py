"""Calls that wait for a signal or a time, at a terminal."""

import json
import re

import pytest

from tests.support.files import write
from tests.support.provider import call

APP = """
from pathlib import Path
from harness import Harness, ToolContext, tool

@tool(resumable=True)
async def export(ctx: ToolContext, table: str) -> str:
    await ctx.step("start", Path("address").write_text, ctx.address("done\\x1b[2J"))
    ctx.progress("Started.\\x1b[2J")
    return (await ctx.wait("done\\x1b[2J", timeout=3600))["url"]

@tool(resumable=True)
async def nap(ctx: ToolContext, seconds: float) -> None:
    await ctx.sleep(seconds)

h = Harness.new(tools=[export, nap])
"""
WITH_APP = ("--app", "app:h")
WAITS = r'export orders waits for the signal "done\\x1b\[2J" until \d{4}-\d\d-\d\d \d\d:\d\d:\d\d'


@pytest.fixture(autouse=True)
def app(repo):
    write(repo, {"app.py": APP})


def test_each_command_says_what_is_waited_for_and_a_signal_carries_it_on(cli, repo):
    cli.script(call("export", table="orders"), "Not yet.", "Here.")
    first = cli("run", *WITH_APP, "--yes", "-s", "s", "Export.", code=3)
    assert r"… export orders: Started.\x1b[2J" in first.stderr
    early = cli("resume", *WITH_APP, "s", "--json", code=3)
    shown, listed = cli("show", "s").stdout, cli("sessions").stdout
    for text in (first.stderr, early.stderr, shown, listed):
        assert re.search(WAITS, text)
        assert "approve" not in text and "\x1b" not in text
    [wait] = json.loads(early.stdout)["pending"]
    assert (wait["kind"], json.loads(cli("sessions", "--json").stdout)[0]["waits"]) == ("signal", [wait])
    assert "no call that is waiting for a decision" in cli("approve", "s", code=1).stderr

    meanwhile = cli("run", *WITH_APP, "-s", "s", "--json", "Well?")
    assert "… export orders goes on in the background" in meanwhile.stderr
    assert json.loads(meanwhile.stdout)["pending"] == [wait]
    assert re.search(f"completed .*{WAITS}", cli("sessions").stdout)

    address = (repo / "address").read_text()
    assert "not JSON" in cli("signal", address, "{url", code=2).stderr
    assert "no call in this store has that address" in cli("signal", address[:-1], code=1).stderr
    assert cli("signal", address, "-", input=b'\xef\xbb\xbf{"url": "o.csv"}\r\n').stdout == "accepted\n"
    assert cli("signal", address).stdout == "repeat\n"
    woken = cli("resume", *WITH_APP, "s")
    assert (woken.stdout, "✓ export orders" in woken.stderr) == ("Here.\n", True)
    assert cli("signal", address, code=1).stdout == "over\n"
    assert "Not yet.\n  ✓ export, from the background: o.csv\nHere." in cli("show", "s").stdout
