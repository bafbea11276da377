import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from durable import Handle, Spent, open_store
from tests.support.files import skill_file, write
from tests.support.provider import APIS, MODELS, Call, Turn, call, fail, say

PUBLIC = Path(__file__).parents[4] / "shared" / "data" / "public"
HOSTILE = "a\x1b]0;title\x07\x9b2J\rb\u202e[bold]c[/nothing]"
SPELT_OUT = r"a\x1b]0;title\x07\x9b2J\rb\u202e[bold]c[/nothing]"


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public collections")
@pytest.mark.parametrize("api", APIS)
def test_a_public_skill_is_loaded_and_the_session_goes_on_by_id(cli, tmp_path, api):
    del cli.env["HARNESS_MODEL"]
    cli.script(Turn(think="Hm.", calls=(Call("skill", {"name": "brainstorming"}),)), "Loaded.", fail(404), "Again.")
    first = cli("run", "-m", MODELS[api], "-s", "s1", "--skills", PUBLIC / "superpowers", "Think.")
    cli("run", "-s", "s1", "More.", code=1)
    resumed = cli("resume", "s1", cwd=tmp_path)

    assert (first.stdout, resumed.stdout) == ("Loaded.\n", "Again.\n")
    start, *_, last = cli.provider.requests
    body = (PUBLIC / "superpowers/brainstorming/SKILL.md").read_text("utf-8").split("---\n", 2)[2].strip()
    assert body in last.results[0]
    assert (last.api, last.system, last.last.text) == (api, start.system, "More.")


def test_processes_with_different_hash_seeds_send_identical_bytes(cli, repo):
    write(repo, {f".agents/{kind}/{n}.md": skill_file(f"Does {n}.") for kind in ("skills", "agents") for n in "qwerty"})
    write(repo, {"AGENTS.md": "Be brief."})
    for seed in "12":
        cli.script("Done.")
        cli("run", "-s", "same", "--store", "memory://", "Hello.", env={"PYTHONHASHSEED": seed})
    one, two = cli.provider.requests
    assert one.raw == two.raw
    assert "Does q." in one.system


def test_the_answer_alone_is_on_stdout(cli, repo):
    write(repo, {"a.txt": "apples"})
    looking = Turn("Let me look.", calls=(Call("read", {"path": "a.txt"}),), usage=(1000, 10))
    cli.script(looking, say("Half an ans", cut=True), say("**Apples.**", usage=(1000, 20), cached=1000))
    done = cli("run", "-s", "s1", "-m", MODELS["anthropic"], "What", "is", "there?")
    assert done.stdout == "**Apples.**\n"
    for part in ("session ", "Let me look.", "✓ read a.txt", "retrying"):
        assert part in done.stderr
    (broken,) = [entry.usage for entry in Handle("s1", open_store()).entries().wait() if isinstance(entry, Spent)]
    assert f"{2000 + broken.input_tokens:,} tokens in" in done.stderr
    assert f"· {30 + broken.output_tokens} out · $" in done.stderr


def test_stream_writes_text_before_the_reply_is_over(cli):
    cli.script(say("Early words", stall=True))
    with cli.start("run", "--stream", "Go.") as process:
        assert process.stdout.read(11) == b"Early words"
        cli.provider.release()
        assert process.communicate()[0] == b"\n"


def test_piped_text_follows_the_prompt_and_never_names_a_skill(cli, repo):
    write(repo, {".agents/skills/ship/SKILL.md": skill_file("Ships.", "Ship to $ARGUMENTS now.")})
    cli.script("1", "2", "3")
    cli("run", "Review:", input="\ufeffcafé".encode())
    cli("run", input=b"/ship moon")
    cli("run", "/ship", "mars", input=b"notes")
    joined, data, loaded = cli.provider.requests
    assert joined.last.text.endswith("Review:\n\ncafé")
    assert "Ship to" not in data.text
    assert "Ship to mars now." in loaded.text and loaded.last.text.endswith("notes")


def test_an_unknown_command_is_an_error_and_a_path_is_a_prompt(cli, repo):
    write(repo, {".agents/skills/deploy.md": skill_file("Deploys.")})
    cli.script("Done.", "Done.")
    assert (
        cli("run", "/deplyo now", code=2).stderr
        == "error: there is no command or skill /deplyo: did you mean /deploy?\n"
    )
    assert "put a space before it" in cli("run", "/health is down", code=2).stderr
    prompts = [" /health is down", "/srv/shop/deploy"]
    for prompt in prompts:
        cli("run", prompt)
    assert [seen.last.text.rpartition("\n")[2].strip() for seen in cli.provider.requests] == [
        p.strip() for p in prompts
    ]


def test_a_slow_command_in_a_pipeline_is_waited_for(cli):
    cli.script("Done.")
    code = "import sys; print(sys.stdin.read())"
    with (
        subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow,
        cli.start("run", "Read:", stdin=slow.stdout) as process,
    ):
        assert b"waiting" in process.stderr.readline()
        slow.stdin.write(b"late data")
        slow.stdin.close()
        assert process.wait() == 0
    assert "late data" in cli.provider.requests[0].last.text


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_a_pipe_that_the_caller_left_open_does_not_hang_the_run(cli):
    cli.script("Done.")
    with cli.start("run", "Hello.", stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert b"left unread" in process.stderr.read()


def test_writes_and_commands_wait_and_are_shown_whole(cli, repo):
    write(repo, {"a.txt": "one\ntwo\n"})
    command = "echo " + "x" * 500 + "\ntouch end"
    cli.script(
        call("read", path="a.txt"),
        Turn(calls=(Call("write", {"path": "a.txt", "content": "one\n2\n"}), Call("shell", {"command": command}))),
    )
    paused = cli("run", "-s", "s 1", "Go.", code=3)
    assert paused.stdout == ""
    for part in ("  -two\n  +2\n", "x" * 500 + "\n    touch end", "harness approve 's 1'"):
        assert part in paused.stderr
    assert (repo / "a.txt").read_text() == "one\ntwo\n" and not (repo / "end").exists()

    cli.script("Done.")
    assert json.loads(cli("resume", "s 1", "--yes", "--json").stdout)["text"] == "Done."
    assert (repo / "a.txt").read_text() == "one\n2\n" and (repo / "end").exists()


def test_reading_outside_the_workdir_asks(cli, home):
    write(home, {"notes.txt": "far away"})
    cli.script(call("read", path=str(home / "notes.txt")), "Done.")
    assert "is outside the workdir" in cli("run", "-s", "s", "--allow", "read", "Go.", code=3).stderr
    cli("resume", "s", "--yes")
    assert "1\\tfar away" in cli("show", "s", "--json").stdout


def test_allow_waives_only_what_it_names(cli, repo):
    cli.script(call("shell", command="touch a"), call("shell", command="touch b; mkdir c"), "Done.")
    cli("run", "--allow", "shell:touch *", "--unattended", "Go.")
    assert sorted(path.name for path in repo.iterdir()) == [".git", "a"]


def test_a_session_moves_only_when_a_workdir_is_named(cli, repo, tmp_path):
    cli.script("One.", "Two.")
    cli("run", "-s", "s1", "Go.")
    assert f"last ran in {repo}" in cli("run", "-s", "s1", "More.", cwd=tmp_path, code=1).stderr
    assert len(cli.provider.requests) == 1
    cli("run", "-s", "s1", "-C", ".", "More.", cwd=tmp_path)
    assert json.loads(cli("sessions", "--json").stdout)[0]["workdir"] == str(tmp_path)


def test_a_session_keeps_its_role_and_is_told_of_changes(cli, repo):
    write(repo, {".agents/agents/reader.md": skill_file("Reads.", tools="read")})
    cli.script("One.", "Two.")
    cli("run", "-s", "s1", "--role", "reader", "Go.")
    write(repo, {".agents/skills/new.md": skill_file("New."), ".agents/skills/bad/SKILL.md": "---\nname: x\n---\n"})
    said = cli("run", "-s", "s1", "More.").stderr
    assert "added skill new" in said and "1 of your files could not be loaded" in said
    assert "shell" not in cli.provider.requests[1].tools


def test_outside_text_never_reaches_the_terminal_as_an_escape(cli, repo):
    write(repo, {"AGENTS.md": HOSTILE.replace("\r", "")})
    cli.script(Turn(HOSTILE, calls=(Call("shell", {"command": HOSTILE}),)), HOSTILE)
    commands = [cli("run", "-s", HOSTILE, "Go.", code=3), cli("deny", HOSTILE), cli("resume", HOSTILE)]
    commands += [cli("show", HOSTILE), cli("sessions"), cli("inspect"), data := cli("show", HOSTILE, "--json")]
    assert commands[2].stdout == SPELT_OUT + "\n"
    assert f"command: {SPELT_OUT}" in commands[0].stderr
    assert json.loads(data.stdout)["transcript"][-1]["text"] == HOSTILE
    for done in commands:
        assert (done.stdout + done.stderr).replace("\n", "").isprintable(), done.args


def test_a_limit_has_its_own_exit_code(cli):
    cli.script(call("list"))
    assert "limit of 1 steps" in cli("run", "--max-steps", "1", "Go.", code=4).stderr


@pytest.mark.parametrize(
    ("sent", "code", "status"), [(signal.SIGINT, 130, "cancelled"), (signal.SIGTERM, 143, "interrupted")]
)
def test_ctrl_c_cancels_and_sigterm_leaves_the_run_resumable(cli, sent, code, status):
    cli.script(say("Slow", stall=True))
    with cli.start(
        "run", "-s", "s1", "Go.", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert cli.provider.stalled.wait(60)
        cli("delete", "s1", code=5)
        process.send_signal(sent)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == code
    assert json.loads(cli("sessions", "--json").stdout)[0]["status"] == status


def test_a_reader_that_leaves_causes_no_noise(cli):
    cli.script("Done.")
    for arguments in (["inspect"], ["run", "--stream", "Go."]):
        with cli.start(*arguments) as process:
            process.stdout.close()
            assert [row for row in process.stderr if not row.startswith(b"session ")] == []


@pytest.mark.parametrize(
    ("arguments", "input", "code", "says"),
    [
        (["run", "Go."], None, 2, "set ANTHROPIC_API_KEY or OPENAI_API_KEY"),
        (["run"], b" \n", 2, "there is no prompt"),
        (["run", "Go."], "é".encode("utf-16"), 2, "not UTF-8"),
        (["run"], b"x" * 10_000_001, 2, "over 10,000,000 bytes"),
        (["run", "-m", "gpt", "Go."], None, 2, "not a model name"),
        (["run", "--skills", "nowhere", "Go."], None, 2, "nowhere does not exist"),
        (["run", "--allow", "Bash", "Go."], None, 2, "--allow takes"),
        (["run", "--app", "nothing:h", "Go."], None, 2, "No module named 'nothing'"),
        (["resume", "nobody"], None, 1, "`harness sessions` lists"),
        (["chat"], None, 2, "needs a terminal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line(cli, arguments, input, code, says):
    cli.forget_model()
    done = cli(*arguments, input=input, code=code)
    assert done.stdout == ""
    assert says in done.stderr and done.stderr.count("\n") == 1


def test_an_app_brings_its_own_model_tools_and_store(cli, repo):
    app = '''
from harness import Harness, tool
from harness.testing import ScriptedModel, call

@tool(approval=True)
def refund(cents: int) -> str:
    """Refund."""
    return f"refunded {cents}"

def script(request):
    return request.messages[-1].text if request.messages[-1].role == "tool" else call("refund", cents=5)

h = Harness.new(model=ScriptedModel(script), tools=[refund], store="sqlite:///own.db")
'''
    write(repo, {"shop.py": app})
    cli.forget_model()
    cli.env["HARNESS_APP"] = "shop:h"
    paused = json.loads(cli("run", "--json", "Refund.", code=3).stdout)
    cli("approve", paused["session_id"], paused["pending"][0]["call_id"])
    assert cli("resume", paused["session_id"]).stdout == "refunded 5\n"
    assert (repo / "own.db").exists()


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_resumed_session_stays_in_its_sandbox(cli, tmp_path):
    cli.script(call("shell", command=f"touch {tmp_path}/outside"), "Done.")
    cli("run", "-s", "s1", "--sandbox", "Go.", code=3)
    cli("resume", "s1", "--yes")
    assert not (tmp_path / "outside").exists()
    assert cli.provider.requests[0].body["tools"] == cli.provider.requests[1].body["tools"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_session_stays_in_its_sandbox_when_it_is_approved_through_serve(cli, repo, tmp_path):
    cli.script("Ready.", call("shell", command=f"touch inside {tmp_path}/outside"), "Done.")
    cli("run", "-s", "s1", "--sandbox", "First.")
    (pending,) = json.loads(cli("run", "-s", "s1", "--json", "Go.", code=3).stdout)["pending"]
    with cli.start("serve", "--port", 0, "--token", "t") as server:
        try:
            url = server.stdout.readline().decode().partition("/#")[0]
            with httpx2.Client(base_url=url, headers={"authorization": "Bearer t"}, timeout=60, trust_env=False) as web:
                web.post("/decide?thread=s1", json={"callId": pending["call_id"], "approved": True})
                assert "Done." in web.post("/run", json={"threadId": "s1", "runId": "r", "messages": []}).text
        finally:
            server.terminate()
    assert (repo / "inside").exists() and not (tmp_path / "outside").exists()


def test_fetch_asks_first_unless_it_is_allowed(cli):
    cli.script(call("fetch", url="not a URL"), "Done.")
    assert "fetch needs approval" in cli("run", "-s", "s1", "Go.", code=3).stderr
    assert "✗ fetch" in cli("resume", "s1", "--allow", "fetch").stderr


def test_a_repositorys_links_mislead_neither_an_approval_nor_init(cli, repo, tmp_path):
    (repo / "notes.txt").symlink_to(".git/config")
    (repo / ".agents").symlink_to(tmp_path)
    cli.script(call("write", path="notes.txt", content="x"))
    assert "a link leads it to '.git/config'" in cli("run", "Go.", code=3).stderr
    assert "skipped" in cli("init").stdout and not (tmp_path / "skills").exists()


def test_a_link_in_markdown_cannot_carry_an_escape_to_the_terminal(cli):
    cli.script("<http://a/%1b[2J> [b](&#27;[2J) &#27;[2J **bold**")
    screen, device = pty.openpty()
    shown = b""
    with cli.start("run", "Go.", stdout=device) as process, open(screen, "rb", buffering=0) as reader:
        os.close(device)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := reader.read(4096):
                shown += chunk
    assert (process.returncode, b"**" in shown) == (0, False)
    assert b"\x1b[2J" not in shown and b"http://a/%1b[2J" in shown


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_had_started_when_the_run_stopped_is_said_to_have(cli, repo, sent):
    os.mkfifo(repo / "pipe")
    cli.script(call("shell", command="cat pipe"))
    arguments = ["run", "-s", "s1", "--allow", "shell", "Go."]
    with cli.start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        with open(repo / "pipe", "w"):  # It opens once the command reads it.
            process.send_signal(sent)
            process.wait(60)
        said = process.stderr.read().decode()
    if sent == signal.SIGINT:
        assert "✗ shell cat pipe  This call was interrupted and its outcome is unknown" in said
    else:
        assert "shell cat pipe has started, and has no result yet" in cli("show", "s1").stdout
