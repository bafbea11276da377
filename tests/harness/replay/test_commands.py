import json
import os
import subprocess

import pytest

from tests.harness.cli.conftest import cli  # noqa: F401
from tests.support.files import skill_file, write
from tests.support.provider import call

# ruff: noqa: F811

SKILL = ".agents/skills/notes/SKILL.md"
LOAD = call("skill", name="notes")


@pytest.fixture
def repo(tmp_path):
    folder = write(
        tmp_path / "repo", {SKILL: skill_file("Take notes.", "Write to notes.txt."), "AGENTS.md": "Be kind."}
    )
    git(folder, "init")
    commit(folder)
    return folder


def git(folder, *words):
    subprocess.run(
        ["git", "-c", "user.name=A", "-c", "user.email=a@b.c", *words], cwd=folder, check=True, capture_output=True
    )


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Edit")


def test_an_edit_in_the_working_tree_is_found_and_replayed(cli, repo, tmp_path):
    writing = call("write", path="notes.txt", content="milk")
    cli.script(LOAD, writing, "Noted.", "Hello.", LOAD, "Noted there.")
    cli("run", "--yes", "--session", "noted", "Note milk.")
    cli("run", "--plan", "--session", "idle", "Hi.")
    other = write(
        tmp_path / "other", {SKILL: skill_file("Take notes.", "Write to notes.txt."), "AGENTS.md": "Be kind."}
    )
    cli("run", "--session", "elsewhere", "Note eggs.", cwd=other)
    (repo / "notes.txt").unlink()
    assert cli("replay", "--indexed").stderr.splitlines()[1:] == [
        "Sessions: 2, affected: 0",
        "Replayed: 0, diverged: 0, errors: 0, spent: $0.0000",
    ]

    write(repo, {SKILL: skill_file("Take notes.", "Write to todo.txt.")})
    cli.script(call("write", path="todo.txt", content="milk"))
    shown = cli("replay", code=1).stdout.splitlines()
    assert shown[0] == "noted: diverged (changed skill notes)"
    assert shown[1].endswith(
        'called write(path="todo.txt", content="milk") where the log has write(path="notes.txt", content="milk")'
    )
    assert shown[2:4] == ["  old answer: Noted.", "  new answer: (none: the replay stopped first)"]
    assert "Write to todo.txt." in cli.provider.requests[-1].results[-1]

    cli.script(*[writing, "Done."] * 4)
    (data,) = json.loads(cli("replay", "noted", "--repeats", "2", "--json").stdout)
    assert (data["diverged"], data["new_answer"], len(data["baseline"]), data["start"]["how"]) == (
        False,
        "Done.",
        2,
        "loaded",
    )
    assert sorted(path.name for path in repo.iterdir()) == [".agents", ".git", "AGENTS.md"]
    assert "error: nobody: there is no session" in cli("replay", "nobody", "idle", code=1).stderr

    cli.forget_model()
    listed = cli("affected")
    assert [row.split()[:2] for row in listed.stdout.splitlines()] == [["ID", "HOW"], ["noted", "loaded"]]
    assert listed.stderr.startswith("Sessions from other folders are left out (1): --everywhere")
    hits = json.loads(cli("affected", "--indexed", "--everywhere", "--json").stdout)
    assert [(hit["session_id"], hit["how"]) for hit in hits] == [
        ("elsewhere", "loaded"),
        ("idle", "indexed"),
        ("noted", "loaded"),
    ]


def test_diff_shows_what_changed_in_the_snapshot_since_a_ref(cli, repo):
    cli.forget_model()
    write(
        repo,
        {
            ".agents/skills/notes/style.md": "Short.\n",
            "web/AGENTS.md": "Use tabs.",
            "extra/a/SKILL.md": skill_file("A."),
        },
    )
    commit(repo)
    assert cli("diff", "HEAD", "--exit-code", "--skills", "extra").stdout == ""
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}
    write(
        repo,
        {
            SKILL: skill_file("Take notes.", "Write to \x1b[2Jtodo.txt."),
            ".agents/skills/notes/style.md": "Long.\n",
            "extra/a/SKILL.md": skill_file("B."),
            "web/AGENTS.md": "Use spaces.",
            ".claude/settings.json": json.dumps(hooks),
        },
    )
    found = json.loads(cli("diff", "HEAD", "--json", "--skills", "extra", "--exit-code", code=1).stdout)
    edits = {
        (item["what"], item["kind"], item["name"]): [row for row in item["lines"] if row[0] not in " @"]
        for item in found
    }
    assert edits == {
        ("changed", "prompt", ""): ["-- a: A.", "+- a: B."],
        ("changed", "instructions", ""): ["-Use tabs.", "+Use spaces."],
        ("changed", "skill", "notes"): [
            "-Write to notes.txt.",
            "+Write to \x1b[2Jtodo.txt.",
            "changed file style.md",
            "-Short.",
            "+Long.",
        ],
        ("changed", "skill", "a"): ["-description: A.", "+description: B."],
        ("added", "setting", "in .claude/settings.json"): [],
    }
    shown = cli("diff", "HEAD~1", cwd=repo / "web").stdout
    assert "changed skill notes\n" in shown and "added file style.md" in shown and "\x1b" not in shown
    assert "has no commit '--output=x'" in cli("diff", "--", "--output=x", code=2).stderr
    assert "is in no git repository" in cli("diff", "HEAD", cwd=repo.parent, code=2).stderr


def test_diff_says_that_a_skill_which_shows_as_removed_could_not_be_loaded(cli, repo):
    write(repo, {SKILL: "---\nname: notes\n---\nNo description."})
    done = cli("diff", "HEAD")
    assert "removed skill notes" in done.stdout
    assert done.stderr == "warning: 1 of your files could not be loaded: `harness check` says why\n"


def test_diff_names_a_bundled_file_that_is_too_large_to_compare_and_shows_the_rest(cli, repo):
    data = (repo / SKILL).with_name("data.bin")
    data.touch()
    commit(repo)
    os.truncate(data, 40_000_000)
    data.with_name("more.txt").write_text("More.")
    assert cli("diff", "HEAD").stdout.splitlines()[-2:] == [
        "  file data.bin was not compared: cannot read 'data.bin' of skill 'notes': too-large: "
        "keep the file under 32,000,000 bytes",
        "  added file more.txt",
    ]


APP = """
from harness import Harness
from resolvers import fs, git

h = Harness.new(
    sources=[git.plugin({plugin!r}, ref={ref!r})],
    configure=lambda session: {{"skills": [fs.skills(name) for name in session.meta.values()]}},
)
"""


@pytest.fixture
def plugin(tmp_path):
    folder = tmp_path / "review"
    folder.mkdir()
    git(folder, "init")
    for tag in ("v1", "v2"):
        write(folder, {"skills/audit/SKILL.md": skill_file("Audits.", f"Audit as in {tag}.")})
        commit(folder)
        git(folder, "tag", tag)
    return folder


def test_diff_does_not_call_a_new_pin_or_a_tenants_edit_no_change(cli, repo, plugin):
    write(repo, {"team.py": APP.format(plugin=str(plugin), ref="v1"), "acme/vip/SKILL.md": skill_file("Hi.", "Bow.")})
    commit(repo)
    write(repo, {"acme/vip/SKILL.md": skill_file("Hi.", "Wave.")})
    diff = ("diff", "HEAD", "--app", "team:h", "--exit-code")
    assert cli(*diff).stderr.splitlines() == [
        "what the app's configure= adds for a tenant is left out: name one with --meta KEY=VALUE",
        "the snapshot is as it was at HEAD",
    ]
    assert cli(*diff, "--meta", "tenant=acme", code=1).stdout.splitlines()[-2:] == ["  -Bow.", "  +Wave."]

    commit(repo)
    write(repo, {"team.py": APP.format(plugin=str(plugin), ref="v2") + "# Upgraded."})
    (warning,) = cli(*diff, "--meta", "tenant=acme", code=1).stderr.splitlines()
    assert warning.startswith("warning: changed since HEAD, and not compared: team.py. ")


def test_a_case_is_not_saved_into_the_cache_of_a_pinned_plugin(cli, plugin):
    pinned = ("--plugin", f"{plugin.as_uri()}#v1")
    cli.script(call("skill", name="review:audit"), "Audited.")
    cli("run", "--session", "audited", *pinned, "Audit it.")
    assert "so its cases belong in that repository" in cli("save-case", "audited", *pinned, code=2).stderr
    saved = cli("save-case", "audited", "--plugin", str(plugin))
    assert saved.stdout == f"Saved evals:1 of review:audit in {plugin}/skills/audit/evals/evals.json\n"


def test_from_start_with_no_id_replays_sessions_that_no_edit_affects(cli):
    cli.script("Hello.", LOAD, "Noted.")
    cli("run", "--session", "idle", "Hi.")
    assert cli("replay", "--from-start", code=1).stdout.splitlines()[0] == "idle: diverged"


def test_a_new_case_affects_no_session_and_is_kept_from_the_model(cli, repo):
    folder = ".agents/skills/notes"
    write(repo, {f"{folder}/evals/files/a.txt": "A."})
    cli.script(LOAD, "Noted.")
    cli("run", "--session", "ann", "My card is 4242.")
    cli("save-case", "ann")
    assert cli("affected", "--indexed").stdout == ""

    paths = ["evals/evals.json", "./evals/files/../evals.json", str(repo / folder / "evals/evals.json")]
    cli.script(LOAD, *(call("skill", name="notes", file=path) for path in (*paths, "evals")), "No.")
    cli("run", "What have others said?")
    loaded, *refusals, listing = cli.provider.requests[-1].results
    assert "evals.json" not in loaded
    assert refusals == [f"skill 'notes' has no file {path!r}: choose one of those that it lists" for path in paths]
    assert listing == "evals/files/a.txt"


def test_an_app_in_a_second_checkout_says_that_sessions_read_their_own(cli, repo, tmp_path):
    write(repo, {"team.py": "import harness, resolvers.fs as fs\nh = harness.Harness.new(sources=fs.standard())"})
    commit(repo)
    cli.script(LOAD, "Noted.")
    cli("run", "--app", "team:h", "--session", "noted", "Note milk.")
    git(tmp_path, "clone", "repo", "second")
    second = write(tmp_path / "second", {SKILL: skill_file("Take notes.", "Write to todo.txt.")})
    assert cli("affected", "--app", "team:h", cwd=second).stderr.splitlines() == [
        "Sessions from other folders may read their sources there (1): --everywhere uses this one",
        "Sessions: 1, affected: 0",
    ]
    assert "changed skill notes" in cli("affected", "--app", "team:h", "--everywhere", cwd=second).stdout
