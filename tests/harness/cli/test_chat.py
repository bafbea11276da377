import json
import os
import re
import signal
import stat
from pathlib import Path

import pytest

from tests.support.files import skill_file, write
from tests.support.provider import MODELS, Call, Turn, call, fail, say

ANSWER = "# Title\n\nA **bold** List<String>.\n\n1. first\n\n2. second\n\n```py\nx = 1\n\ny = 2\n```\n\n\x1b[2JEnd."


def test_chat_renders_asks_and_survives_errors_and_ctrl_c(cli, terminal, repo, home):
    write(repo, {"a.py": "x = 1\n", ".agents/skills/ship.md": skill_file("Ships.", "Ship to $ARGUMENTS.")})
    cli.script(say(ANSWER, usage=(1000, 9), cached=500), call("edit", path="a.py", old="x = 1", new="x = 2"), "Edited.")
    cli.script(say("Half way", stall=True), fail(400), "Shipped.", "A summary.")
    terminal.start("chat", "-m", MODELS["anthropic"])

    terminal.type("Hello.", "Enter")
    screen = terminal.see(r"1,000 tokens in \(50% cached\) · 9 out · \$0\.\d+\n›$")
    shown = " ".join(screen.split())
    assert r"› Hello. Title A bold List<String>. 1 first 2 second x = 1 y = 2 \x1b[2JEnd." in shown

    terminal.type("Edit.", "Enter")
    terminal.type("y", "Enter", at=r"-x = 1\n  \+x = 2\n.*\nAllow\?")
    terminal.type("Slowly.", "Enter", at="✓ edit a.py\nEdited.\n\n.*\n›$")
    assert (repo / "a.py").read_text() == "x = 2\n"

    terminal.type("C-c", at="Half way\n. working")
    terminal.type("Up", "Enter", at="stopped: cancelled\n.* tokens in .*\n›$")
    terminal.type("/shpi", "Enter", at="error: .*scripted failure(.|\n)*\n›$")
    terminal.type("/ship mars", "Enter", at="did you mean /ship\\?\n›$")
    terminal.type("/compact keep the planet", "Enter", at="Shipped.\n\n.*\n›$")
    terminal.type("C-d", at="summarised the older history\n›$")
    terminal.see("harness chat --session \\w+\nexit 0")

    assert cli.provider.requests[4].last.text.endswith("Slowly.")
    assert "Ship to mars." in cli.provider.requests[5].text
    assert "keep the planet" in cli.provider.requests[-1].system
    history = next(home.rglob("history"))
    assert "Slowly." in history.read_text() and stat.S_IMODE(history.stat().st_mode) == 0o600


def test_keys_typed_before_a_question_do_not_answer_it(cli, terminal, repo):
    cli.script(Turn(calls=(Call("shell", {"command": "touch made"}),), stall=True), "Fine.")
    terminal.start("run", "-s", "s1", "Go.")
    terminal.type("y", "Enter", at="working")
    terminal.see("y")
    cli.provider.release()
    terminal.type("Use git.", "Enter", at=r"Allow\?.*:$")
    terminal.see("Fine.(.|\n)*exit 0")
    assert not (repo / "made").exists()
    assert "Use git." in json.loads(cli("show", "s1", "--json").stdout)["transcript"][2]["content"][0]


def signal_the_command(terminal, number):
    shell = terminal.tmux("display", "-p", "#{pane_pid}").strip()
    (command,) = Path(f"/proc/{shell}/task/{shell}/children").read_text().split()
    os.kill(int(command), number)


def status(cli):
    return json.loads(cli("sessions", "--json").stdout)[0]["status"]


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
@pytest.mark.parametrize(
    ("turn", "shown", "left"),
    [(say("Half way", stall=True), "Half way", "interrupted"), (call("shell", command="make"), r"Allow\?", "paused")],
)
def test_sigterm_ends_a_chat_and_leaves_its_turn_resumable(cli, terminal, turn, shown, left):
    cli.script(turn)
    terminal.start("chat")
    terminal.type("Go.", "Enter")
    terminal.see(shown)
    signal_the_command(terminal, signal.SIGTERM)
    assert "Traceback" not in terminal.see("exit 143")
    assert status(cli) == left


def test_esc_at_a_question_cancels_the_turn_and_leaves_nothing_to_resume(cli, terminal, repo):
    cli.script(call("shell", command="touch made"))
    terminal.start("chat")
    terminal.type("Go.", "Enter")
    terminal.type("y", "Left", "Escape", at=r"Allow\?.*:$")
    terminal.type("/resume", "Enter", at="stopped: cancelled\n›$")
    terminal.see("/resume\nerror: there is no unfinished turn to carry on\n›$")
    assert not (repo / "made").exists()


def test_the_end_of_input_at_a_question_decides_nothing_and_cancels_nothing(cli, terminal, repo):
    cli.script(call("shell", command="touch made"), "Done.")
    terminal.start("chat")
    terminal.type("Go.", "Enter")
    terminal.type("C-d", at=r"Allow\?.*:$")
    terminal.type("/resume", "Enter", at="the last turn is unfinished.*\n›$")
    terminal.type("y", "Enter", at=r"/resume\n(.|\n)*Allow\?.*:$")
    terminal.see("Done.")
    assert (repo / "made").exists()


def test_ctrl_c_at_a_question_of_run_says_that_the_call_still_waits(cli, terminal):
    cli.script(call("shell", command="make"))
    terminal.start("run", "-s", "s1", "Go.")
    terminal.type("C-c", at=r"Allow\?.*:$")
    terminal.see("paused: decide with `harness approve s1`(.|\n)*exit 130")
    assert status(cli) == "paused"


def test_show_asks_before_it_replaces_a_file(cli, terminal, repo):
    cli.script("Hello.")
    cli("run", "-s", "s1", "Hi.")
    write(repo, {"notes.html": "Mine."})
    terminal.start("show", "s1", "--html", "notes.html")
    terminal.type("Enter", at=re.escape("Replace notes.html?"))
    terminal.see("exit 130")
    assert (repo / "notes.html").read_text() == "Mine."


def test_erase_asks_first(cli, terminal):
    cli.script("Hello.")
    cli("run", "-s", "s1", "--meta", "user=ann", "Hi.")
    terminal.start("erase", "--where", "user=ann")
    terminal.type("Enter", at=re.escape('Erase all sessions with {"user": "ann"} (1 now) for good?'))
    terminal.see("exit 130")
    assert "s1" in cli("sessions").stdout


def test_chat_offers_the_skills_that_a_user_may_load_with_their_hints(cli, terminal, repo):
    fix = "---\ndescription: Fixes.\nargument-hint: [issue]\n---\nFix $ARGUMENTS."
    lore = "---\ndescription: Lore.\nuser-invocable: false\n---\nOld."
    write(repo, {".agents/skills/fix.md": fix, ".agents/skills/lore.md": lore})
    cli.script("Fixed.")
    terminal.start("chat")
    terminal.type("/skills", "Enter")
    assert "/lore" not in terminal.see(r"/fix +\[issue\] +Fixes\.")
    terminal.type("/lore now", "Enter")
    terminal.see("only the model can load the skill 'lore'")
    terminal.type("/fix 7", "Enter")
    terminal.see("Fixed.")
    assert any("Fix 7." in said.text for said in cli.provider.requests[-1].messages)


def test_a_background_job_lasts_from_one_turn_to_the_next(cli, terminal):
    cli.script(call("shell", command="sleep 300", background=True), "Started.")
    cli.script(call("shell_job", job=1, stop=True), "Stopped.")
    terminal.start("chat")
    terminal.type("Start it.", "Enter")
    terminal.type("y", "Enter", at=r"background: true\n.*\nAllow\?")
    terminal.type("Stop it.", "Enter", at="Started.\n\n.*\n›$")
    terminal.see("Stopped.")
    assert "Stopped, because you asked." in str(cli.provider.requests[-1].body)
