"""`harness eval` and `harness save-case`, on the real SDK against a scripted provider."""

import json
import signal
from xml.etree import ElementTree

from tests.support.files import skill_file, write
from tests.support.provider import call, say

SKILL = ".agents/skills/notes"


def library(repo, *cases, body="Sign with N-1."):
    write(
        repo, {f"{SKILL}/SKILL.md": skill_file("Writes notes.", body), f"{SKILL}/evals/evals.json": json.dumps(cases)}
    )


def test_a_task_may_write_in_its_scratch_folder_and_do_no_more(cli, repo):
    checks = [{"type": "contains", "value": "N-1", "file": "NOTES.md"}, {"type": "file_exists", "value": "ran"}]
    library(repo, {"prompt": "Write them.\x1b[2J", "assertions": checks})
    cli.script(
        call("write", path="NOTES.md", content="N-1"),
        call("write", path=str(repo / "escaped"), content="x"),
        call("shell", command="touch ran"),
        "Done.",
    )
    done = cli("eval", "--no-without", code=1)
    assert done.stderr == "[1/1] failed notes evals:1\n"
    assert done.stdout.splitlines()[:2] == [
        r"FAILED notes evals:1: Write them.\x1b[2J",
        "  file_exists ran: there is no such file",
    ]
    assert sorted(path.name for path in repo.iterdir()) == [".agents", ".git", "eval-results"]
    written = sorted(path.name for path in (repo / "eval-results").iterdir())
    assert written == [".gitignore", "junit.xml", "report.html", "results.json"]
    assert ElementTree.parse(repo / "eval-results/junit.xml").getroot().get("failures") == "1"


def test_after_ctrl_c_the_same_command_runs_only_the_rest(cli, repo):
    library(repo, {"query": "Notes, please.", "should_trigger": True}, {"query": "Hello.", "should_trigger": False})
    cli.script(call("skill", name="notes"), say("Hi", stall=True), "Hi.")
    with cli.start("eval", "-j", "1") as process:
        assert cli.provider.stalled.wait(120)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=120)
    assert (process.returncode, b"the same command carries on" in err) == (130, True)

    done = cli("eval")
    assert (done.stderr, len(cli.provider.requests)) == ("[2/2] passed notes evals:2\n", 3)
    assert json.loads((repo / "eval-results/results.json").read_text())["rates"]["new"]["passed"] == 2


def test_a_saved_session_is_a_case_that_eval_runs(cli, repo):
    library(repo)
    cli.script("No.", "notes")
    cli("run", "--session", "miss", "What is new?")
    saved = cli("save-case", "miss", "--skill", "notes", "--should-trigger")
    assert saved.stdout == f"Saved evals:1 of notes in {repo / SKILL}/evals/evals.json\n"
    assert cli("eval", "--choose-skills").stderr == "[1/1] passed notes evals:1\n"
