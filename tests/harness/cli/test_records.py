import json
import shutil
import signal
import stat
import urllib.error
import urllib.request

import pytest

from harness import Harness
from harness.testing import ScriptedModel
from harness.tools import Remote, workspace
from tests.support.files import write
from tests.support.provider import Call, Turn, call, fail


def listed(cli, *options, **where):
    return {item["id"]: item["status"] for item in json.loads(cli("sessions", "--json", *options, **where).stdout)}


def test_reading_and_deciding_need_no_model_key_or_workdir(cli, repo, tmp_path):
    cli.script(Turn(calls=(Call("shell", {"command": "touch yes"}), Call("shell", {"command": "touch no"}))), "Done.")
    first, second = (
        item["call_id"] for item in json.loads(cli("run", "-s", "s1", "--json", "Go.", code=3).stdout)["pending"]
    )
    with_model, cli.cwd = cli.env, tmp_path
    cli.forget_model()
    shutil.rmtree(repo)

    assert f"call {first}\n? shell needs approval\n  command: touch yes" in cli("show", "s1").stdout
    assert "pass --all" in cli("approve", "s1", code=2).stderr
    assert cli("fork", "s1", "s2").stdout == "s2\n"
    cli("approve", "s1", first)
    cli("deny", "s1", second, "--reason", "Not that one.")
    assert "already approved" in cli("deny", "s1", first, code=1).stderr
    assert listed(cli) == {"s1": "paused", "s2": "cancelled"}
    cli("delete", "s2", "nobody", code=1)
    cli("delete", "s2")
    assert listed(cli) == {"s1": "paused"}

    cli.env = with_model
    assert "is gone: name another with --workdir" in cli("resume", "s1", code=1).stderr
    cli("resume", "s1", "-C", ".")
    assert (tmp_path / "yes").exists() and not (tmp_path / "no").exists()
    assert "Not that one." in cli.provider.requests[-1].results[1]


def test_a_question_is_not_answered_by_yes(cli):
    cli.script(call("ask_user", question="Which colour?"), "Done.")
    assert "Which colour?" in cli("run", "-s", "s1", "--yes", "Go.", code=3).stderr
    assert "--answer" in cli("approve", "s1", code=2).stderr
    cli("approve", "s1", "--answer", "Blue.")
    cli("resume", "s1")
    assert cli.provider.requests[-1].results == ["Blue."]


def test_a_rejected_entry_can_be_withheld(cli):
    cli.script(fail(400), "Done.")
    assert "`harness withhold ID ENTRY`" in cli("run", "-s", "s1", "Poison.", code=1).stderr
    cli("withhold", "s1", json.loads(cli("show", "s1", "--json").stdout)["transcript"][0]["id"])
    cli("resume", "s1")
    assert "Poison." not in cli.provider.requests[-1].text


def test_sessions_move_between_stores_and_into_a_page(cli, repo):
    cli.script("A particular answer.")
    cli("run", "-s", "s1", "Go.")
    cli.forget_model()
    cli("import", "-", "--store", "sqlite:///a.db", input=cli("export", "-").stdout.encode())
    cli("copy", "sqlite:///a.db", "sqlite:///b.db", "s1")
    assert "A particular answer." in cli("show", "s1", "--store", "sqlite:///b.db").stdout

    write(repo, {"notes.txt": "Mine."})
    cli("export", "notes.txt", code=2)
    assert (repo / "notes.txt").read_text() == "Mine."

    assert "pass --force" in cli("show", "s1", "--html", "notes.txt", code=2).stderr
    assert (repo / "notes.txt").read_text() == "Mine."
    cli("show", "s1", "--html", "notes.txt", "--force")
    assert "A particular answer." in (repo / "notes.txt").read_text("utf-8")

    cli("show", "s1", "--html", "s1.html")
    assert "A particular answer." in (repo / "s1.html").read_text("utf-8")
    assert stat.S_IMODE((repo / "s1.html").stat().st_mode) == 0o600


def test_serve_prints_a_loopback_url_and_wants_its_token(cli):
    pytest.importorskip("harness.server", exc_type=ImportError)
    with cli.start("serve", "--port", "0") as process:
        try:
            url, _, token = process.stdout.readline().decode().strip().partition("#token=")
            assert url.startswith("http://127.0.0.1:")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError, match="401"):
                direct.open(f"{url}sessions")
            assert (
                direct.open(
                    urllib.request.Request(f"{url}sessions", headers={"authorization": f"Bearer {token}"})
                ).status
                == 200
            )
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.communicate()[1] == b""


def test_a_worker_runs_what_is_submitted(cli, repo, temporal_address):
    from harness.temporal import Client

    write(repo, {"fleet.py": "from harness import Harness\nh = Harness.new()\n"})
    cli.script("From the worker.")
    h = Harness.new(model=cli.env["HARNESS_MODEL"])
    client = Client(h, address=temporal_address, task_queue="cli")
    with cli.start("worker", "--app", "fleet:h", "--address", temporal_address, "--task-queue", "cli") as process:
        try:
            assert client.result("s1", client.submit("s1", "Go.").wait()).wait().text == "From the worker."
        finally:
            process.send_signal(signal.SIGTERM)
            h.close().wait()
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 143


def test_the_commands_that_are_suggested_repeat_what_the_session_needs(cli, tmp_path):
    store = ("--store", f"sqlite:///{tmp_path / 'other.db'}")
    cli.script(call("shell", command="touch a"), "Done.")
    paused = cli("run", "-s", "s1", "--deny", "shell:rm *", *store, "Go.", code=3)
    assert paused.stderr.splitlines()[-1] == (
        "paused: decide with `harness approve s1 --store ...` or `harness deny s1 --store ...`, "
        "then `harness resume s1 --store ... --deny 'shell:rm *'`"
    )
    cli("approve", "s1", *store)
    assert cli("resume", "s1", *store, "--deny", "shell:rm *").stdout == "Done.\n"
    assert cli("rewind", "s1", *store).stderr.endswith(" --store ...\n")


def test_a_chat_on_another_store_says_so_in_how_to_carry_on(cli, terminal, tmp_path):
    cli.script("Hello.")
    terminal.start("chat", "-s", "s1", "--store", f"sqlite:///{tmp_path / 'other.db'}")
    terminal.enter("Hi.")
    terminal.enter("/exit", at="Hello.(.|\n)*\n›$")
    terminal.see("To carry on: harness chat --session s1 --store ...\nexit 0")


def test_show_names_the_remote_folder_of_a_session_that_has_one(cli, repo, tmp_path):
    (box := tmp_path / "box").mkdir()
    store = f"sqlite:///{tmp_path / 'other.db'}"
    with Harness.new(store=store, model=ScriptedModel(["Far.", "Near."])) as h:
        h.agent("far", repo, tools=workspace(backend=Remote(["sh"], root=box))).run("Go.").wait()
        h.agent("near", repo).run("Go.").wait()

    assert cli("show", "far", "--store", store).stdout.endswith(f"\ncompleted in {box} (remote)\n")
    assert cli("show", "near", "--store", store).stdout.endswith(f"\ncompleted in {repo}\n")
    shown = json.loads(cli("show", "far", "--json", "--store", store).stdout)
    assert (shown["workdir"], shown["remote_root"]) == (str(repo), str(box))


def test_a_session_that_began_elsewhere_is_titled_by_its_first_message_and_not_its_latest(cli, repo, tmp_path):
    store = f"sqlite:///{tmp_path}/sessions.db"
    with Harness.new(store=store, model=cli.provider.model("openai-chat")) as h:
        cli.script("Looking.", "Found.")
        h.agent("s1", repo).run("Where is my parcel?\nIt is late.").wait()
    cli("run", "-s", "s1", "--store", store, "--allow-changes", "And now?")
    (session,) = json.loads(cli("sessions", "--json", "--store", store).stdout)
    assert session["title"] == "Where is my parcel?"
