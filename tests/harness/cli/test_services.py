"""`serve` and `worker`, on sessions that began elsewhere and under real signals."""

import json
import secrets
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest

from harness import Harness
from tests.support.files import skill_file, write
from tests.support.provider import MODELS, call, say

STOPS = [signal.SIGINT, signal.SIGTERM]


def as_at_a_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def served(cli, *options):
    with cli.start("serve", "--port", 0, "--token", "t", *options, preexec_fn=as_at_a_terminal) as process:
        try:
            url = process.stdout.readline().decode().partition("/#")[0]
            with httpx2.Client(base_url=url, headers={"authorization": "Bearer t"}, timeout=60, trust_env=False) as web:
                yield process, web
        finally:
            process.terminate()


def status(cli):
    return json.loads(cli("sessions", "--json").stdout)[0]["status"]


def run_now(cli, desk):
    cli.script(call("agent", name="clerk", task="File it."), call("shell", command="touch filed"))
    sources = ["--agents", desk / "team", "--skills", desk / "lore"]
    cli("run", "-s", "s1", *sources, "--model", "openai-chat/own", "Go.", code=3)


def as_released(cli, desk):
    script = Path(__file__).with_name("released.sql").read_text("utf-8")
    with closing(sqlite3.connect(desk / "s.db")) as database:
        database.executescript(script.replace("/tmp/desk", str(desk)))


@pytest.mark.parametrize("start", [run_now, as_released])
def test_a_call_approved_through_serve_runs_with_the_sessions_own_model_and_sources(cli, repo, tmp_path, start):
    write(tmp_path, {"team/clerk.md": skill_file("Files things.", "You are the clerk.")})
    write(tmp_path, {"lore/stamps/SKILL.md": skill_file("Stamps."), "others/typist.md": skill_file("Types.")})
    cli.env["HARNESS_STORE"] = f"sqlite:///{tmp_path}/s.db"
    start(cli, tmp_path)
    cli.provider.requests.clear()
    cli.script("Filed.", "Done.", "Hello.")

    with served(cli, "--agents", tmp_path / "others", "--model", "openai-chat/servers") as (_, web):
        (asked,) = web.get("/session?thread=s1").json()["interrupts"]
        web.post("/decide?thread=s1", json={"callId": asked["id"], "approved": True}).raise_for_status()
        assert "Done." in web.post("/run", json={"threadId": "s1", "runId": "r", "messages": []}).text
        hello = [{"id": "m", "role": "user", "content": "Hi."}]
        web.post("/run", json={"threadId": "new", "runId": "r", "messages": hello})

    assert (repo / "filed").exists()
    clerk, root, new = cli.provider.requests
    assert [request.body["model"] for request in (clerk, root, new)] == ["own", "own", "servers"]
    assert "You are the clerk." in clerk.system and "Stamps." in root.system
    assert "Types." in new.system and "Stamps." not in new.system


def test_a_wrong_harness_model_is_named_by_the_commands_that_would_use_it(cli, repo):
    write(repo, {"fleet.py": "from harness import Harness\nh = Harness.new()\n"})
    cli.env["HARNESS_MODEL"] = "gpt"
    for arguments in (["run", "Go."], ["serve", "--port", 0], ["worker", "--app", "fleet:h"]):
        assert cli(*arguments, code=2).stderr.startswith("error: HARNESS_MODEL is wrong: 'gpt' is not a model name")
    cli.script("Done.")
    for arguments in (["run", "--model", MODELS["openai-chat"], "Go."], ["sessions"], ["inspect"]):
        cli(*arguments)


@pytest.mark.parametrize("stop", STOPS)
def test_stopping_serve_leaves_its_run_resumable(cli, stop):
    cli.script(say("Slow", stall=True))
    body = {"threadId": "s1", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Go."}]}
    with served(cli) as (process, web), web.stream("POST", "/run", json=body):
        assert cli.provider.stalled.wait(60)
        process.send_signal(stop)
        assert process.communicate(timeout=60)[1] == b""
    assert status(cli) == "interrupted"


@pytest.mark.parametrize("stop", STOPS)
def test_stopping_a_worker_leaves_its_run_resumable(cli, repo, temporal_address, stop):
    from harness.temporal import Client

    write(repo, {"fleet.py": "from harness import Harness\nh = Harness.new()\n"})
    cli.script(say("Slow", stall=True))
    queue = secrets.token_hex(6)
    arguments = ["worker", "--app", "fleet:h", "--address", temporal_address, "--task-queue", queue]
    with Harness.new() as h, cli.start(*arguments, preexec_fn=as_at_a_terminal) as process:
        try:
            Client(h, address=temporal_address, task_queue=queue).submit("s1", "Go.").wait()
            assert cli.provider.stalled.wait(60)
        finally:
            process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, status(cli)) == (128 + stop, "interrupted")
