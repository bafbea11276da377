import json
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness import Harness, lint, tool
from resolvers import fs
from tests.support.files import skill_file, write

PUBLIC = Path(__file__).parents[4] / "shared" / "data" / "public"


def test_init_writes_a_clean_project_and_overwrites_nothing(cli, repo):
    cli.forget_model()
    assert cli("init").stdout.count("created") == 3
    assert "Artifacts: 3, errors: 0, warnings: 0" in cli("check", "--strict").stdout
    write(repo, {"AGENTS.md": "Mine.", "other/CLAUDE.md": "Theirs."})
    assert cli("init").stdout.count("kept") == 3
    assert (repo / "AGENTS.md").read_text() == "Mine."
    cli("init", "other")
    assert not (repo / "other/AGENTS.md").exists()


def test_inspect_shows_the_prompt_the_sources_and_what_was_replaced(cli, repo, home):
    cli.forget_model()
    write(home, {".claude/skills/ship/SKILL.md": skill_file("The user's.", name="ship")})
    write(repo, {".agents/skills/ship/SKILL.md": skill_file("The project's.", name="ship")})
    write(repo, {".agents/skills/bad/SKILL.md": "---\nname: bad\n---\n"})
    shown = cli("inspect").stdout
    assert "- ship: The project's." in shown and "The user's." not in shown
    assert f"ship 5 tokens .agents/skills/ship/SKILL.md replaces {home}/.claude/skills" in " ".join(shown.split())
    assert ".agents/skills/bad/SKILL.md:1: error: missing-description" in shown
    assert not (home / ".local").exists()


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public collections")
def test_inspect_compiles_the_public_collections(cli):
    sources = ["--skills", PUBLIC / "superpowers", "--skills", PUBLIC / "wshobson", "--agents", PUBLIC / "voltagent"]
    data = json.loads(cli("inspect", "--json", *sources).stdout)
    assert {skill["source"] for skill in data["skills"]} == {str(path.resolve()) for path in PUBLIC.rglob("SKILL.md")}
    assert len(data["agents"]) == sum(path.name != "README.md" for path in PUBLIC.glob("voltagent/*/*.md"))
    assert [item for item in data["diagnostics"] if item["severity"] == "error"] == []


def test_check_fails_on_errors_and_strict_makes_the_specification_binding(cli, repo):
    write(repo, {".agents/skills/ship/SKILL.md": skill_file("Ships.", name="Ship It", colour="red")})
    assert ".agents/skills/ship/SKILL.md:3: warning: name-format" in cli("check").stdout
    cli("check", "--fail-on-warnings", code=1)
    data = json.loads(cli("check", "--strict", "--json", code=1).stdout)
    assert [(item["code"], item["line"]) for item in data["findings"]] == [("name-format", 3), ("unknown-field", 4)]
    cli("check", "--strict", "--ignore", "name-format", "--ignore", "unknown-field")


@tool
def shell(command: str) -> str:
    """Run."""


def linted(repo):
    h = Harness.new(
        skills=[fs.skills("low"), fs.skills("skills")],
        agents=[fs.agents("agents")],
        instructions=[fs.instructions("AGENTS.md")],
        tools=[shell],
    )
    return lint.check(h, repo)


def test_lint_finds_what_is_wrong_between_files(repo):
    body = "[a](there.md#top) [b](gone.md)\n`[c](code.md)` [d](https://example.com/x.md) [e](url)\n```\n[f](no.md)\n```"
    files = {
        "low/ship/SKILL.md": skill_file("Old.", name="ship"),
        "skills/ship/SKILL.md": skill_file("New.", body, name="ship", applies_to="[pilto]"),
        "skills/ship/there.md": "Here.",
        "agents/pilot.md": skill_file("Flies.", tools="Bash(git *), shel, Task", skills="ship, shipp"),
        "agents/fine.md": skill_file("Fine.", tools="Bash, *"),
        "AGENTS.md": "Ask @someone.\n@docs/gone.md\n",
    }
    report = linted(write(repo, files))
    found = {(item.source.removeprefix(f"{repo}/"), item.line, item.code): item.fix for item in report.findings}
    assert list(found) == [
        ("AGENTS.md", 2, "broken-reference"),
        ("agents/pilot.md", 3, "unknown-tool"),
        ("agents/pilot.md", 4, "unknown-skill"),
        ("low/ship/SKILL.md", 3, "shadowed-name"),
        ("skills/ship/SKILL.md", 4, "unknown-agent"),
        ("skills/ship/SKILL.md", 6, "broken-reference"),
    ]
    assert (len(report.findings), report.errors) == (6, 4)
    advice = "this harness has no tool 'shel': it grants nothing here, and can stay for other products"
    assert found["agents/pilot.md", 3, "unknown-tool"] == advice


def test_lint_says_where_the_prompts_tokens_go(repo):
    report = linted(write(repo, {"AGENTS.md": "word" * 1000, "web/AGENTS.md": "Not in the prompt."}))
    assert report.tokens["instructions"] == 1000 and report.tokens["tools"] > 0


def python(code, cwd=None):
    return subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    code = "import sys, harness.cli; harness.cli.main(['run', '-h'], standalone_mode=False); print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "click" in loaded and loaded.isdisjoint({"durable", "resolvers", "pydantic", "rich", "asyncio"})


def test_every_export_loads():
    assert set(harness.__all__) <= set(dir(harness))
    assert all(getattr(harness, name) is not None for name in harness.__all__)


@pytest.mark.parametrize("name", ["prompt.py", "durable.py", "resolvers/__init__.py"])
def test_a_hosts_file_that_hides_our_package_is_named_and_not_run(tmp_path, name):
    done = python("import harness", write(tmp_path, {name: "print('ran')"}))
    assert f"ImportError: {tmp_path / name} hides" in done.stderr and done.stdout == ""


def test_inspect_and_the_start_of_a_run_tell_of_a_tool_that_an_agent_will_lack(cli, repo):
    write(repo, {".claude/agents/a.md": skill_file("Looks.", tools="Read, WebSearch")})
    assert [item["code"] for item in json.loads(cli("inspect", "--json").stdout)["diagnostics"]] == ["unknown-tool"]
    cli.script("Hello.")
    assert "warning: not all in your files takes effect (1 unknown-tool)" in cli("run", "Hi.").stderr
