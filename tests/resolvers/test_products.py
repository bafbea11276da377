"""Skills, commands and agents as Claude Code, Codex and Copilot keep them."""

import shutil

import fsspec
import pytest

from harness import Harness
from harness.testing import ScriptedModel
from resolvers import AgentDef, Skill, bundle, fs, layer, parse_agent, parse_skill


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def named(name, more=""):
    return f"---\nname: {name}\ndescription: Does {name}.\n{more}---\nBody."


def told(diagnostics):
    return [(item.code, item.line, item.severity) for item in diagnostics]


@pytest.mark.parametrize(
    ("written", "field", "value"),
    [
        ("when_to_use: On a chargeback.", "description", "Does a. On a chargeback."),
        ("when-to-use: [refund, chargeback]", "description", "Does a. refund chargeback"),
        ("user-invocable: false", "user_invocable", False),
        ("user-invokable: 'no'", "user_invocable", False),
        ("argument-hint: [issue-number]", "argument_hint", "[issue-number]"),
        ("argument-hint: [file] [format]", "argument_hint", "[file] [format]"),
        ("argument-hint: '<a> [b]'", "argument_hint", "<a> [b]"),
        ("arguments: issue branch", "arguments", ("issue", "branch")),
        ("arguments:\n  - name: issue\n    required: true", "arguments", ("issue",)),
        ("paths: src/**/*.{ts,tsx}, docs/**", "paths", ("src/**/*.{ts,tsx}", "docs/**")),
        ("paths:\n  - '**/*.py'", "paths", ("**/*.py",)),
        ("paths: **/*.py", "paths", ("**/*.py",)),
        ("context: fork\nagent: Explore", "agent", "Explore"),
        ("context: fork\nmodel: haiku", "model", "haiku"),
    ],
)
def test_a_skills_fields_are_read_as_people_write_them(written, field, value):
    skill, *warnings = parse_skill(named("a", f"{written}\n"), name="a")
    assert (getattr(skill, field), skill.extra) == (value, {})
    assert {warning.code for warning in warnings} <= {"invalid-yaml"}


@pytest.mark.parametrize(
    "written",
    ["allowed-tools: Read", "model: opus", "effort: max", "agent: x", "hooks: {a: 1}"],
)
def test_a_known_field_of_a_skill_that_is_not_applied_leaves_a_warning(written):
    _, *warnings = parse_skill(named("a", f"{written}\n"), name="a")
    assert told(warnings) == [("unsupported-field", 4, "warning")]


@pytest.mark.parametrize("written", ["permissionMode: acceptEdits", "mcpServers: [a]", "isolation: worktree"])
def test_a_known_field_of_an_agent_that_is_not_applied_leaves_a_warning(written):
    _, *warnings = parse_agent(named("a", f"{written}\n"))
    assert told(warnings) == [("unsupported-field", 4, "warning")]


def test_a_value_that_asks_for_nothing_leaves_no_warning():
    assert len(parse_skill(named("a", "model: inherit\nshell: bash\nhooks: {}\n"), name="a")) == 1


def test_artifacts_that_use_no_newer_field_keep_their_stored_form():
    assert Skill(name="a", description="b", body="c").model_dump_json() == (
        '{"source":"code","name":"a","description":"b","scope":"","tools":null,"extra":{},"body":"c","applies_to":[],'
        '"disable_model_invocation":false,"license":null,"compatibility":null,"metadata":{},"dir":null,"code":null}'
    )
    assert AgentDef(name="a", description="b", prompt="c").model_dump_json() == (
        '{"source":"code","name":"a","description":"b","scope":"","tools":null,"extra":{},"prompt":"c","model":null,'
        '"disallowed_tools":[],"skills":null}'
    )


def test_codex_can_keep_a_skill_for_people_alone(tmp_path):
    put(tmp_path, {f"{name}/SKILL.md": named(name) for name in "abc"})
    put(tmp_path, {"a/agents/openai.yaml": "\ufeffpolicy:\r\n  allow_implicit_invocation: false # Ours.\r\n"})
    put(tmp_path, {"b/agents/openai.yaml": "interface:\n  display_name: B\n"})
    put(tmp_path, {"c/agents/openai.yaml": "policy: [\n allow_implicit_invocation: false"})
    skills = layer([fs.skills(tmp_path)], tmp_path)
    assert [skill.disable_model_invocation for skill in skills.values()] == [True, False, True]
    assert [item.code for item in skills.diagnostics] == ["invalid-yaml"]


def test_agents_of_codex_and_copilot_are_read(tmp_path):
    scout = (
        '\ufeff# Ours.\r\nname = "scout"\r\ndescription = "Looks."\r\nsandbox_mode = "read-only"\r\n'
        'developer_instructions = """\r\nOnly look."""\r\nmodel = "mini"\r\nmade = 2026-01-01\r\n'
        '[[skills.config]]\r\npath = "x"\r\n'
    )
    lead = "---\ndescription: Leads.\nagents: [scout]\ndisable-model-invocation: true\n---\nLead."
    put(tmp_path, {"a.toml": scout, "bad.toml": "\nname = ", "lead.agent.md": lead, "pyproject.toml": "[tool]"})
    agents = layer([fs.agents(tmp_path)], tmp_path)
    scout, lead = agents.values()
    assert (scout.name, scout.prompt, scout.model, scout.skills) == ("scout", "Only look.", "mini", None)
    assert scout.disallowed_tools == ("write", "edit", "bash")
    assert (lead.name, lead.agents, lead.disable_model_invocation) == ("lead", ("scout",), True)
    assert told(agents.diagnostics) == [
        ("unsupported-field", 4, "warning"),
        ("unsupported-field", 9, "warning"),
        ("invalid-toml", 1, "error"),
    ]


def test_folders_that_claim_one_name_all_load_under_their_own(tmp_path):
    put(tmp_path, {"pdf/SKILL.md": named("pdf"), "pdf-copy/SKILL.md": named("pdf"), "z/SKILL.md": named("pdf-copy")})
    skills = layer([fs.skills(tmp_path)], tmp_path)
    assert {key: skill.dir for key, skill in skills.items()} == {
        name: str(tmp_path / name) for name in ("pdf", "pdf-copy", "z")
    }
    assert {item.severity for item in skills.diagnostics} == {"warning"}


def test_a_folder_named_disabled_is_not_read(tmp_path):
    put(tmp_path, {".disabled/a/SKILL.md": named("a"), "team/.disabled/b.md": named("b"), ".system/c.md": named("c")})
    for source in (fs.skills, fs.agents):
        found = layer([source(tmp_path)], tmp_path)
        assert (list(found), told(found.diagnostics)) == (["c"], [("disabled", 1, "warning")] * 2)


def test_only_a_trusted_source_lets_inline_shell_run(tmp_path):
    body = "\n- Status: !`git status`, not X=!`date` or `!` and `x`\n```!\nls\necho `pwd`\n```"
    put(tmp_path, {"a/SKILL.md": named("a", "trusted: true\n") + body})
    for trusted in (False, True):
        skill = layer([fs.skills(tmp_path, trusted=trusted)], tmp_path)["a"]
        assert (skill.commands, skill.trusted) == (("git status", "ls\necho `pwd`"), trusted)


def test_content_is_the_same_wherever_a_skill_is_kept_and_includes_its_files(tmp_path):
    def content(source):
        skills = layer([fs.skills(source)], tmp_path)
        return [(skill.content_digest, bundle.digest(skill)) for skill in skills.values()]

    put(tmp_path / "v1", {"a/SKILL.md": named("a"), "b/SKILL.md": named("b"), "b/scripts/x.sh": "echo 1"})
    shutil.copytree(tmp_path / "v1", tmp_path / "v2")
    assert content(tmp_path / "v1") == content(tmp_path / "v2")
    put(tmp_path / "v2", {"b/scripts/x.sh": "echo 2"})
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), url, recursive=True)
    for root in (tmp_path, url):
        assert [old == new for old, new in zip(content(f"{root}/v1"), content(f"{root}/v2"), strict=True)] == [
            True,
            False,
        ]


def test_commands_need_no_frontmatter(repo):
    commands = {
        ".claude/commands/fix.md": "\ufeff<!-- Ours. -->\r\n\r\n# Fix an issue\r\nFix $1.\r\n",
        ".claude/commands/web/changelog.md": "---\nargument-hint: [a] [b]\n---\nWrite $0 and $1.",
        ".claude/commands/README.md": "About these.",
        ".claude/commands/empty.md": "",
        ".github/prompts/form.prompt.md": "---\nagent: agent\ndescription: Makes a form.\n---\nMake ${input:form}.",
    }
    put(repo, commands)
    snap = Harness.new(sources=fs.standard()).snapshot(repo)
    found = {key: (item.description, item.disable_model_invocation) for key, item in snap.skills.items()}
    assert found == {
        "fix": ("Fix an issue", False),
        "web:changelog": ("Write $0 and $1.", False),
        "form": ("Makes a form.", True),
    }
    assert [item.code for item in snap.diagnostics] == ["missing-description"]
    agent = Harness.new(model=ScriptedModel([]), sources=fs.standard(), store="memory://").agent("s", repo)
    assert "Fix 7." in agent.skill("fix", "7")[0].text
    assert "Write x and y." in agent.skill("changelog", "x y")[0].text


def test_a_plugins_root_is_filled_in_and_is_no_part_of_its_content(tmp_path):
    digests = []
    for root in (tmp_path / "v1", tmp_path / "v2"):
        text = named("a") + " ${CLAUDE_PLUGIN_ROOT}/x"
        put(root, {".claude-plugin/plugin.json": '{"name": "kit"}', "skills/a/SKILL.md": text, "agents/a.md": text})
        agent = Harness.new(model=ScriptedModel([]), sources=[fs.plugin(root)], store="memory://").agent("s")
        snap = agent.snapshot
        assert snap.agents["kit:a"].prompt == f"Body. {root}/x"
        assert f"Body. {root}/x\n</skill>\nIt is part of the plugin kit." in agent.skill("kit:a")[0].text
        digests.append((snap.skills["kit:a"].content_digest, snap.agents["kit:a"].content_digest))
    assert digests[0] == digests[1]


def test_a_plugin_among_the_skills_is_reported(tmp_path):
    put(tmp_path, {"kit/.claude-plugin/plugin.json": '{"name": "kit"}', "kit/SKILL.md": named("kit")})
    skills = layer([fs.skills(tmp_path)], tmp_path)
    assert (list(skills), told(skills.diagnostics)) == (["kit"], [("plugin-not-loaded", 1, "warning")])
