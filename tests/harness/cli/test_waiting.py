"""Calls that wait for a signal or a time, at a terminal."""

import json
import re
import shutil
import time

import httpx2
import pytest

from tests.support.files import write
from tests.support.provider import call

APP = """
import time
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

real_time = time.time
time.time = lambda: real_time() + 3600 * Path("an hour later").exists()
h = Harness.new(tools=[export, nap])
"""
WITH_APP = ("--app", "app:h")
WAITS = r'export orders waits for the signal "done\\x1b\[2J" until \d{4}-\d\d-\d\d \d\d:\d\d:\d\d'
needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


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


def test_serve_takes_a_webhook_without_its_token_and_wakes_the_session(cli, repo):
    cli.script(call("export", table="orders"), "Here.")
    cli("run", *WITH_APP, "-s", "s", "Export.", code=3)
    address = (repo / "address").read_text()
    with cli.start("serve", *WITH_APP, "--port", 0, "--token", "t") as server:
        try:
            url = server.stdout.readline().decode().partition("/#")[0]
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as web:
                assert web.post(f"/signals/{address}", data={"url": "o.csv"}).status_code == 202
                web.headers["authorization"] = "Bearer t"
                while web.get("/session?thread=s").json()["status"] != "completed":
                    time.sleep(0.1)
        finally:
            server.terminate()
        assert address not in server.stderr.read().decode()
    assert cli.provider.requests[-1].results == ["o.csv"]


@needs_tmux
def test_a_chat_goes_on_while_a_call_waits_and_keeps_the_typed_text_when_it_wakes(cli, repo, terminal):
    cli.script(call("export", table="orders"), "Not yet.", call("nap", seconds=3600), "Here it is.", "Welcome.")
    terminal.start("chat", *WITH_APP)
    terminal.type("Export.", "Enter")
    terminal.type("Well?", "Enter", at=WAITS + r"[\s\S]*\n›$")
    terminal.type("Than", at=r"Not yet[\s\S]*\n›$")
    terminal.see("› Than$")
    cli("signal", (repo / "address").read_text(), '{"url": "o.csv"}')
    terminal.see(r"nap 3600 sleeps until[\s\S]*\n› Than$")
    (repo / "an hour later").touch()
    terminal.type("ks.", "Enter", at=r"nap 3600 sleeps until[\s\S]*Here it is[\s\S]*\n› Than$")
    screen = terminal.see("Welcome")
    assert (screen.count("Than"), "Allow?" in screen, "drops it" in screen) == (1, False, False)
    assert cli.provider.requests[-1].last.text == "Thanks."


@needs_tmux
def test_a_chat_shows_the_answer_of_a_run_in_another_process(cli, repo, terminal):
    cli.script(call("export", table="orders"), "Not yet.", "Here it is.")
    cli("run", *WITH_APP, "-s", "s", "Export.", code=3)
    terminal.start("chat", *WITH_APP, "-s", "s")
    terminal.see(WAITS)
    cli("run", *WITH_APP, "-s", "s", "Well?")
    terminal.see(r"Not yet[\s\S]*\n›$")
    cli("signal", (repo / "address").read_text(), '{"url": "o.csv"}')
    screen = terminal.see(r"Here it is[\s\S]*\n›$")
    assert (screen.count("Not yet"), screen.count("Here it is")) == (1, 1)
