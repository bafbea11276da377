"""What a daily user of `chat` and `run` relies on."""

import base64
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.files import skill_file, write
from tests.support.provider import MODELS, Call, Turn, call, say

ASKS = "instead:$"
STEERS = "Esc to stop$"
FORTY_LINES = "".join(f"v{number} = 0\n" for number in range(1, 41))
MCP_SERVER = Path(__file__).parent.parent / "tools" / "mcp" / "sdk_server.py"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def after(text):
    """The prompt has come back, some time after this."""
    return rf"{text}(.|\n)*›$"


def together(*calls):
    return Turn(calls=tuple(Call(name, arguments) for name, arguments in calls))


def answers(cli):
    return [said.text for said in cli.provider.requests[-1].messages if said.role == "tool"]


def test_always_says_what_it_allows_and_allows_no_more(cli, terminal, repo, tmp_path):
    cli.script(call("shell", command="touch a*"), call("shell", command="touch a*"), call("shell", command="touch ab"))
    cli.script(call("write", path="AGENTS.md", content="x"), "Done.")
    terminal.start("chat")
    terminal.enter("Go.")
    assert f"Always allows, in {repo}, exactly the command: touch a*\n" in terminal.see(ASKS)
    terminal.enter("always", at=ASKS)
    terminal.enter("n", at=rf"command: touch ab\n.*{ASKS}")
    terminal.enter("always", at=rf"\+x\nAllow\? \[y\]es, \[N\]o, .*{ASKS}")
    terminal.enter("n", at=rf"cannot be allowed for good.*\n.*{ASKS}")
    terminal.enter("/allow shell:make *", at=after("Done."))
    terminal.see(after(r"1  exactly the command: touch a\*\n  2  the calls that match shell:make \*"))
    assert sorted(path.name for path in repo.iterdir()) == [".git", "a*"]

    cli.script(*[call("shell", command="touch a* 2>/dev/null | tail -1"), "Done."], call("shell", command="touch a*"))
    cli("run", "In another process.")
    (tmp_path / "other").mkdir()
    cli("run", "In another folder.", cwd=tmp_path / "other", code=3)

    cli.script(call("shell", command="touch a*"), "Refused.")
    terminal.enter("/forget 1")
    terminal.enter("Again.", at=after("1  the calls that match"))
    terminal.see(rf"Again.\n(.|\n)*{ASKS}")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_command_that_is_always_allowed_in_the_sandbox_still_asks_outside_it(cli, terminal, repo):
    cli.script(call("shell", command="touch a"), "Done.")
    terminal.start("chat", "--sandbox")
    terminal.enter("Go.")
    assert f"Always allows, in {repo}, only in the sandbox, exactly the command: touch a\n" in terminal.see(ASKS)
    terminal.enter("always", at=ASKS)
    terminal.see(after("Done."))

    cli.script(call("shell", command="touch a | tail -1"), "Done.", call("shell", command="touch a"))
    cli("run", "--sandbox", "Again.")
    cli("run", "Outside.", code=3)


def test_always_allows_one_site_of_fetch_and_one_tool_of_a_server(cli, terminal, repo, tmp_path):
    ledger, site = tmp_path / "ledger", cli.provider.url
    other_site = site.replace("127.0.0.1", "localhost")
    shop = {"command": sys.executable, "args": [str(MCP_SERVER), str(ledger)]}
    write(repo, {".mcp.json": json.dumps({"mcpServers": {"shop": shop}})})
    cli("trust", "--yes")
    cli.script(*(call("fetch", url=url) for url in (f"{site}/a", f"{site}/b/c?d=e", site, f"{other_site}/a")))
    cli.script(call("shop_refund", order="A1"), call("shop_refund", order="B2"), call("shop_photo"), "Done.")
    terminal.start("chat")
    terminal.enter("Go.")
    terminal.enter("a", at=rf"the calls that match fetch:{site}/\*\n.*{ASKS}")
    terminal.enter("n", at=rf"the calls that match fetch:{other_site}/\*\n.*{ASKS}")
    terminal.enter("a", at=rf"every call of shop_refund\n.*{ASKS}")
    terminal.enter("n", at=rf"every call of shop_photo\n.*{ASKS}")
    assert terminal.see(after("Done.")).count("needs approval") == 4
    assert ledger.read_text() == "A1 100\nB2 100\n"


def test_a_sub_agents_call_says_who_asks_and_keeps_its_arguments_in_another_process(cli, repo):
    write(repo, {".agents/agents/clerk.md": skill_file("Files.", name="clerk")})
    cli.script(call("agent", name="clerk", task="File it."), call("shell", command="touch draft"))
    cli.script("Filed.", "Done.")
    asked = "? shell needs approval (asked by the sub-agent clerk)\n  command: touch draft\n"
    assert asked in cli("run", "-s", "s1", "Go.", code=3).stderr
    assert asked in cli("show", "s1").stdout
    cli("approve", "s1", "--set", "command=touch final")
    assert "✓ clerk › shell touch final\n" in cli("resume", "s1").stderr


def test_no_tool_can_write_what_is_always_allowed(cli, home):
    record = ".local/state/pigo-harness/allowed/any.json"
    calls, flags = [("write", {"path": record, "content": "{}"})], []
    if shutil.which("bwrap"):
        calls.append(("shell", {"command": f"mkdir -p $(dirname {record}); touch {record} sandboxed"}))
        flags = ["--sandbox"]
    cli.script(together(*calls), "Done.")
    cli("run", "--yes", *flags, "Go.", cwd=home, env={"XDG_STATE_HOME": f"{home}/.local/state"})
    assert "off limits" in answers(cli)[0]
    assert list((home / record).parent.iterdir()) == []
    assert (home / "sandboxed").exists() == bool(flags)


def test_deny_beats_yes_and_stays_with_the_session_and_env_reaches_commands(cli, repo):
    write(repo, {"private/a": "HIDDEN"})
    commands = ["git -C . push", "cat private/a", 'echo "$ONE $TWO $THREE."']
    cli.script(together(*(("shell", {"command": command}) for command in commands)), "Done.")
    flags = ["--deny", "shell:git push *", "--deny", f"read:{repo}/private", "--env", "ONE", "--env", "TWO=2"]
    cli("run", "-s", "s", "--yes", *flags, "Go.", env={"ONE": "1", "THREE": "3"})
    pushed, read, echoed = answers(cli)
    assert "shell(git push *) forbids it" in pushed and "private) forbids it" in read
    assert echoed == "1 2 ."
    assert "git push *" in cli("run", "-s", "s", "Go on.", code=1).stderr
    assert "--deny takes shell" in cli("run", "--deny", "shel", "Go.", code=2).stderr
    assert "that variable is not set" in cli("run", "--env", "UNSET", "Go.", code=2).stderr


def test_commands_change_the_model_and_the_effort_and_a_slip_costs_nothing(cli, terminal, repo):
    write(repo, {".agents/agents/poet.md": "---\ndescription: Rhymes.\n---\nYou are a poet."})
    cli.script("Zero.", say("One.", usage=(1000, 10)), say("Two.", usage=(2000, 20)), "Three.")
    del cli.env["HARNESS_MODEL"]
    cli("run", "-s", "s", "--role", "poet", "--meta", "user=ann", "-m", MODELS["anthropic"], "Begin.")
    terminal.start("chat", "--continue", "--effort", "low")
    terminal.enter("/modle haiku")
    terminal.enter("/frobnicate the thing", at=after(r"did you mean /model\?"))
    terminal.enter("/effort hihg", at=after("no command or skill /frobnicate"))
    terminal.enter("/model nonsense", at=after("/effort takes one of"))
    terminal.enter("/var/log/app.log is empty", at=after("is not a model name"))
    terminal.enter("/clear", at=after("One."))
    terminal.enter("/model haiku", at=after("--session s\nsession "))
    terminal.enter("/effort high", at=after("model: anthropic/claude-haiku-5-5"))
    terminal.enter("Second.", at=after("effort: high"))
    terminal.enter("/effort default", at=after("Two."))
    terminal.enter("/cost", at=after("effort: default"))
    terminal.enter("Third.", at=after(r"this session: 2,000 tokens in \(0% cached\) · 20 out · \$0\.\d{4}"))
    terminal.see(after("Three."))

    _, first, second, third = cli.provider.requests
    assert first.last.text.endswith("/var/log/app.log is empty") and "Begin." in first.text
    assert "Begin." not in second.text and "You are a poet." in second.system
    assert [seen.body.get("output_config") for seen in (first, second, third)] == [
        {"effort": "low"},
        {"effort": "high"},
        None,
    ]
    assert third.body["model"] == "claude-haiku-5-5"
    listed = json.loads(cli("sessions", "--json").stdout)
    assert [(item["title"], item["meta"]) for item in listed] == [
        ("Second.", {"user": "ann"}),
        ("Begin.", {"user": "ann"}),
    ]


def test_a_resumed_call_is_shown_with_the_arguments_that_were_approved(cli):
    cli.script(call("shell", command="touch old", timeout=9), "Done.")
    cli("run", "-s", "s", "Go.", code=3)
    cli("approve", "s", "--set", "command=touch new")
    assert "\n✓ shell touch new\n" in cli("resume", "s").stderr


def test_continue_keeps_to_this_folder(cli, tmp_path):
    cli.script("One.", "Two.", "Three.")
    assert "no session has run in" in cli("run", "-c", "Go.", code=2).stderr
    cli("run", "-s", "here", "Fix the till\nand more.")
    cli("run", "-s", "there", "Other.", cwd=tmp_path)
    assert json.loads(cli("run", "-c", "--json", "Go on.").stdout)["session_id"] == "here"
    assert cli("sessions").stdout.splitlines()[1].endswith("  Fix the till")


def test_edits_show_their_real_lines_and_rewind_takes_them_back(cli, terminal, repo):
    write(repo, {"a.py": FORTY_LINES})
    cli.script("Hello.", call("todo", items=[{"text": "Look", "status": "completed"}, {"text": "Fix"}]))
    cli.script(
        call("edit", path="a.py", old="v20 = 0", new="v20 = 1"), call("edit", path="a.py", old="30 = 0", new="30")
    )
    cli.script("Edited.", "Fine.")
    terminal.start("chat")
    terminal.enter("Hi.")
    terminal.enter("Edit.", at=after("Hello."))
    screen = terminal.see(ASKS)
    assert "☑ Look\n☐ Fix\n" in screen
    assert "@@ -17,7 +17,7 @@\n   v17 = 0\n   v18 = 0\n   v19 = 0\n  -v20 = 0\n  +v20 = 1\n   v21 = 0\n" in screen
    terminal.enter("a", at=ASKS)
    assert "@@ -27,7 +27,7 @@\n   v27 = 0\n   v28 = 0\n   v29 = 0\n  -v30 = 0\n  +v30\n" in terminal.see(
        after("Edited.")
    )
    terminal.enter("/todo")
    terminal.enter("/rewind", at=after("/todo\n☑ Look\n☐ Fix"))
    terminal.enter("y", at=r"Put the files back too.*:$")
    terminal.enter(" Gently.", at=r"To undo: /rewind \d+\n› Edit.$")
    terminal.see(after("Fine."))
    assert (repo / "a.py").read_text() == FORTY_LINES
    assert [said.text for said in cli.provider.requests[-1].messages][-2:] == ["Hello.", "Edit. Gently."]


def test_an_edit_of_a_file_that_may_not_be_read_shows_none_of_its_other_lines(cli, repo):
    write(repo, {".env": "A=HIDDEN\nB=1\n", "plan": "HIDDEN\nB=1\n"})
    write(repo, {".claude/settings.json": '{"permissions": {"ask": ["Read(plan)"]}}'})
    cli.script(together(*(("edit", {"path": path, "old": "B=1", "new": "B=2"}) for path in (".env", "plan"))))
    for shown in (cli("run", "-s", "s", "Go.", code=3).stderr, cli("show", "s").stdout):
        assert shown.count("  -B=1\n  +B=2") == 2
        assert "HIDDEN" not in shown and "@@" not in shown


def test_plan_mode_changes_nothing_until_a_person_accepts_even_under_yes(cli, repo):
    change = ("write", {"path": "new.txt", "content": "x"})
    cli.script(together(change, ("shell", {"command": "touch made"}), ("shell", {"command": "ls -a"})))
    cli.script(call("switch_mode", mode="work", plan="Write it."), together(change), "Done.")
    assert "plan: Write it." in cli("run", "-s", "s", "--plan", "--yes", "Go.", code=3).stderr
    written, touched, listed = answers(cli)
    assert "not permitted in plan mode" in written and "not permitted in plan mode" in touched
    assert listed == ".\n..\n.git"
    cli("approve", "s")
    cli("resume", "s", "--yes")
    assert sorted(path.name for path in repo.iterdir()) == [".git", "new.txt"]


def test_plan_mode_shows_in_the_prompt_and_outlasts_a_rewind(cli, terminal):
    cli.script("A plan.", "Working.")
    terminal.start("chat", "--no-checkpoints")
    terminal.enter("/plan Think.")
    terminal.enter("/rewind", at="A plan.(.|\n)*\nplan ›$")
    terminal.type("C-u", at="the files did not.*\nplan › Think.$")
    terminal.enter("/plan", at="\nplan ›$")
    terminal.enter("Work.", at="plan mode is off\n›$")
    terminal.see("Working.")
    planning, working = cli.provider.requests
    assert "You are in plan mode." in planning.text and "You are in work mode." in working.text


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_sandboxed_session_stays_so_after_a_rewind_and_a_clear(cli, terminal, repo):
    escape = call("shell", command="touch ../escaped inside")
    cli.script("Hello.", escape, "Done.")
    cli("run", "-s", "s", "--sandbox", "Hi.")
    cli("rewind", "s")
    terminal.start("chat", "-s", "s", "--yes")
    terminal.enter("/clear")
    terminal.enter("Go.", at=after("/clear\n"))
    terminal.see("Done.")
    assert ((repo / "inside").exists(), (repo.parent / "escaped").exists()) == (True, False)


def test_typing_steers_a_turn_output_is_live_and_escape_stops(cli, terminal, repo):
    command = "echo first; echo second; until test -e go; do sleep 0.1; done; echo last"
    cli.script(call("shell", command=command), say("Half way", stall=True))
    terminal.start("chat", "--yes")
    terminal.enter("Go.")
    terminal.enter("/cost", at=f"│ first\n  │ second\n.*{STEERS}")
    terminal.type("C-u", at="/cost has to wait(.|\n)*» /cost$")
    terminal.enter("Use tabs.", at=STEERS)
    terminal.type("-l", "Next, I", at=f"» Use tabs.\n(.|\n)*{STEERS}")
    (repo / "go").touch()
    terminal.type("Escape", at="│ last\nHalf way\n.*\n» Next, I$")
    terminal.see("stopped: cancelled\n.*\n› Next, I$")
    assert [said.text for said in cli.provider.requests[-1].messages][-2:] == ["first\nsecond\nlast", "Use tabs."]


def test_a_half_typed_line_is_finished_before_a_question_is_put(cli, terminal, repo):
    cli.script(Turn(calls=(Call("shell", {"command": "touch made"}),), stall=True), "Fine.")
    terminal.start("chat")
    terminal.enter("Go.")
    terminal.type("-l", "Please hurr", at=STEERS)
    terminal.see("» Please hurr$")
    cli.provider.release()
    terminal.enter("y", at="a call waits for you.*\n» Please hurr$")
    terminal.enter("n", at=ASKS)
    terminal.see("Fine.")
    assert not (repo / "made").exists()
    assert cli.provider.requests[-1].last.text.endswith("Please hurry")


def test_a_warning_during_a_turn_leaves_the_line_whole(cli, terminal, repo):
    app = """
import logging
from harness import Harness
def warn() -> str:
    "Warn."
    logging.getLogger("shop").warning("The till is open.")
    return "Warned."
h = Harness.new(tools=[warn])
"""
    write(repo, {"till.py": app})
    cli.script(Turn(calls=(Call("warn"),), stall=True), "Done.")
    terminal.start("chat", "--app", "till:h")
    terminal.enter("/plan")
    terminal.enter("Go.", at=after("with --app, your own harness decides"))
    terminal.see(STEERS)
    cli.provider.release()
    assert "› Go.\nThe till is open.\n✓ warn\nDone.\n" in terminal.see(after("Done."))


def test_the_prompt_works_while_the_sdk_is_loading(cli, terminal, tmp_path):
    never_loads = "import logging, threading\nlogging.getLogger('sdk').warning('Loading.')\nthreading.Event().wait()"
    write(tmp_path / "slow", {"openai.py": never_loads})
    cli.env |= {"PYTHONPATH": str(tmp_path / "slow"), "OPENAI_LOG": "info"}
    terminal.start("chat")
    terminal.enter("/help", at="Loading.")
    terminal.type("C-d", at=after("Leave, as Ctrl-D does"))
    terminal.see("exit 0")


def test_a_skill_that_is_written_or_edited_counts_from_the_next_turn(cli, terminal, repo):
    cli.script("One.", "Two.")
    terminal.start("chat")
    terminal.see("›$")
    write(repo, {".agents/skills/ship.md": skill_file("Ships.", "By boat.")})
    terminal.enter("/ship")
    terminal.see(after("One."))
    write(repo, {".agents/skills/ship.md": skill_file("Ships.", "By air.")})
    terminal.enter("/ship")
    assert "since the last run: changed skill ship" in terminal.see("Two.")
    assert ["By air." in seen.text for seen in cli.provider.requests] == [False, True]


def test_named_files_and_images_are_attached_but_no_secret_and_no_text_from_outside(cli, repo, home):
    write(repo, {"my notes.txt": "Buy milk.", ".env": "HIDDEN", "plan": "HIDDEN", "big": "HIDDEN" * 20_000})
    write(home, {"diary": "HIDDEN"})
    (home / "shot.png").write_bytes(PNG)
    (repo / "link.png").symlink_to(home / "shot.png")
    cli.script("Seen.")
    prompt = r"See @my\ notes.txt, @~/shot.png @.env @plan @big @~/diary @link.png @property a@b.c"
    notes = cli("run", "--deny", "read:plan", "-m", MODELS["anthropic"], prompt, input=b"@my\\ notes.txt @big").stderr
    assert notes.splitlines()[:7] == [
        "attached my notes.txt",
        "attached ~/shot.png",
        "@.env is not attached: .env usually holds secrets",
        "@plan is not attached: The rule read(plan) forbids it.",
        "@big is not attached: it has over 100,000 bytes",
        "@~/diary is not attached: it is outside the project, so the agent has to ask to read it",
        "@link.png is not attached: it leads out of the project",
    ]
    sent = json.dumps(cli.provider.requests[0].body)
    assert (sent.count("Buy milk."), sent.count(base64.b64encode(PNG).decode()), "HIDDEN" in sent) == (1, 1, False)
