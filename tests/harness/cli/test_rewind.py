import shlex

from tests.support.provider import call


def test_files_are_rewound_a_run_at_a_time_and_the_command_says_how_to_undo_that(cli, repo):
    cli.script(call("shell", command="printf 1 >a"), "One.", call("shell", command="printf 2 >a"), "Two.")
    cli("run", "-s", "s", "--checkpoints", "--yes", "First.")
    cli("run", "-s", "s", "--yes", "Second.")
    (repo / "a").write_text("mine")
    undo = cli("rewind", "s", "--files").stderr.partition("To undo: harness ")[2]
    assert (repo / "a").read_text() == "1"
    assert "Second." not in cli("show", "s").stdout
    cli("rewind", "s", "--files")
    assert not (repo / "a").exists()
    cli(*shlex.split(undo))
    assert (repo / "a").read_text() == "mine"


def test_without_checkpoints_only_the_conversation_is_rewound(cli):
    cli.script("One.")
    cli("run", "-s", "s", "First.")
    assert "start one with --checkpoints" in cli("rewind", "s", "--files", code=2).stderr
    cli("rewind", "s")
    assert "no input to go back over" in cli("rewind", "s", code=2).stderr


def test_a_repository_that_defines_no_agent_has_a_general_purpose_one(cli, repo):
    handing_over = call("agent", name="general-purpose", task="Write a.")
    cli.script(handing_over, call("write", path="a", content="1"), "Wrote.", "Done.")
    assert cli("run", "-s", "s", "--checkpoints", "--allow", "write", "Use a sub-agent.").stdout == "Done.\n"
    assert (repo / "a").read_text() == "1"
    cli("rewind", "s", "--files")
    assert not (repo / "a").exists()
