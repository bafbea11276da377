import json

import pytest

from harness import Harness, tool
from resolvers import Hook, Permission, Server, SourceError, fs
from tests.resolvers.files import codes, document, skill, write

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
HOOKS = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/guard"}]}]}


@tool
def bash(command: str) -> str:
    return ""


def build(workdir, *sources):
    return Harness.new(sources=sources, tools=[bash]).snapshot(workdir)


def manifest(folder, path=".claude-plugin/plugin.json", **fields):
    return write(folder / path, json.dumps({"name": "review", **fields}, indent=1))


def marketplace(folder, *plugins, **fields):
    return manifest(folder, ".claude-plugin/marketplace.json", plugins=plugins, **fields)


@pytest.fixture
def folder(tmp_path):
    skill(tmp_path / "plugin/skills/audit")
    return tmp_path / "plugin"


def test_a_plugin_gives_every_kind_under_its_name_and_runs_nothing_untrusted(folder, repo):
    manifest(folder, version="1.2.0", author={"name": "A"})
    write(folder / "commands/fix.md", "Fix $ARGUMENTS.")
    write(folder / "agents/critic.md", document("critic"))
    write(folder / "rules/tone.mdc", "---\nalwaysApply: true\n---\nBe kind.")
    write(folder / "hooks/hooks.json", json.dumps({"hooks": HOOKS}))
    write(folder / ".mcp.json", json.dumps({"mcpServers": {"db": {"command": "db"}}}))
    write(folder / "settings.json", json.dumps({"permissions": {"deny": ["Bash"]}}))

    snap = build(repo, fs.plugin(folder))
    assert (list(snap.skills), list(snap.agents)) == (["review:fix", "review:audit"], ["review:critic"])
    assert '<instructions source="review:rules/tone.mdc">\nBe kind.' in snap.system_prompt
    assert ([type(item) for item in snap.settings], codes(snap.diagnostics)) == ([Permission], ["untrusted"] * 2)
    assert [(name, item.version, item.dir) for name, item in snap.plugins.items()] == [("review", "1.2.0", str(folder))]

    trusted = build(repo, fs.plugin(folder, trusted=True))
    assert ([type(item) for item in trusted.settings], trusted.diagnostics) == ([Hook, Server, Permission], ())


def test_a_manifests_skills_add_its_commands_replace_and_its_hooks_may_be_inline(folder, repo):
    skill(folder / "extra/lint")
    write(folder / "commands/old.md", "Old.")
    write(folder / "special/new.md", "New.")
    paths = {"skills": ["./extra/", "./skills/audit"], "commands": ["./special/new.md"]}
    manifest(folder, **paths, hooks=HOOKS, mcpServers={"db": {"command": "db"}})
    snap = build(repo, fs.plugin(folder, trusted=True))
    assert list(snap.skills) == ["review:new", "review:audit", "review:lint"]
    assert [type(item) for item in snap.settings] == [Hook, Server]
    assert [(item.code, item.source) for item in snap.diagnostics] == [("overridden", str(folder / "commands"))]


@pytest.mark.parametrize("path", ["../outside", "./a/../../outside", "{top}/outside", "./link"])
def test_no_path_in_a_manifest_leaves_the_plugin(folder, repo, tmp_path, path):
    skill(tmp_path / "outside/theirs")
    (folder / "link").symlink_to(tmp_path / "outside")
    manifest(folder, skills=path.format(top=tmp_path))
    snap = build(repo, fs.plugin(folder, trusted=True))
    assert list(snap.skills) == ["review:audit"]
    assert [(item.code, item.line) for item in snap.diagnostics] == [("outside-repository", 3)]


def test_no_link_leaves_the_plugin(folder, repo, tmp_path):
    (folder / "skills/theirs").symlink_to(skill(tmp_path / "outside/theirs").parent)
    (folder / ".mcp.json").symlink_to(write(tmp_path / "mcp.json", '{"db": {"command": "db"}}'))
    snap = build(repo, fs.plugin(folder, trusted=True))
    assert (list(snap.skills), snap.settings) == (["plugin:audit"], ())
    assert codes(snap.diagnostics) == ["outside-repository"] * 2


def test_each_part_that_is_not_applied_is_named(folder, repo):
    write(folder / ".lsp.json", "{}")
    write(folder / "bin/tool", "")
    manifest(folder, userConfig={"token": {}}, channels=[{}], agents="./missing.md", commands=3)
    snap = build(repo, fs.plugin(folder))
    assert sorted((item.code, item.source.rpartition("/")[2], item.line) for item in snap.diagnostics) == [
        ("bad-plugin", "plugin.json", 9),
        ("bad-setting", "plugin.json", 10),
        ("unsupported", ".lsp.json", 1),
        ("unsupported", "bin", 1),
        ("unsupported", "plugin.json", 3),
        ("unsupported", "plugin.json", 6),
    ]


def test_an_agent_plugin_has_fixed_places(folder, repo):
    skill(folder / "extra/lint")
    manifest(folder, "plugin.json", **{"$schema": SCHEMA}, skills="./extra")
    write(folder / "mcp.json", json.dumps({"$schema": "", "mcpServers": {"db": {"type": "stdio", "command": "db"}}}))
    write(folder / "com.example.client/hooks.json", "{}")
    snap = build(repo, fs.plugin(folder, trusted=True))
    assert (list(snap.skills), [item.name for item in snap.settings]) == (["review:audit"], ["db"])
    assert codes(snap.diagnostics) == ["unsupported"] * 2


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"name": "a"', "bad-json"),
        ('{"version": "1"}', "bad-plugin"),
        ('{"name": "a:b/../c"}', "bad-plugin"),
        (json.dumps({"$schema": SCHEMA, "name": "Has--Two"}), "bad-plugin"),
        (json.dumps({"$schema": SCHEMA.replace("1.0.0", "2.0.0"), "name": "a"}), "bad-plugin"),
    ],
)
def test_a_bad_manifest_costs_its_plugin(folder, repo, text, code):
    write(folder / "plugin.json", text)
    snap = build(repo, fs.plugin(folder))
    assert (list(snap.skills), [(item.code, item.severity) for item in snap.diagnostics]) == ([], [(code, "error")])


def test_one_skill_or_a_library_of_them_is_a_plugin_and_any_other_folder_an_error(tmp_path, repo):
    skill(tmp_path / "solo")
    skill(tmp_path / "library/audit")
    assert list(build(repo, fs.plugin(tmp_path / "solo"), fs.plugin(tmp_path / "library")).skills) == [
        "solo:solo",
        "library:audit",
    ]
    with pytest.raises(SourceError, match="there is no plugin at"):
        build(repo, fs.plugin(tmp_path / "typo"))
    with pytest.raises(SourceError, match="is not a plugin"):
        build(repo, fs.plugin(repo))
    with pytest.raises(ValueError, match="any repository that is opened"):
        fs.plugin("plugins/review", trusted=True)


def test_a_marketplace_gives_its_local_plugins_and_names_the_others(tmp_path, repo):
    shop = tmp_path / "shop"
    for path in "plugins/a/skills/one", "skills/pdf", "skills/word", "../outside/skills/theirs":
        skill(shop / path)
    marketplace(
        shop,
        {"name": "a", "source": "a", "category": "tools"},
        {"name": "docs", "source": "./", "strict": False, "skills": ["./skills/pdf"]},
        {"name": "far", "source": {"source": "github", "repo": "acme/far"}},
        {"name": "out", "source": "../outside"},
        {"name": "lost"},
        metadata={"pluginRoot": "./plugins"},
    )
    snap = build(repo, fs.plugin(shop))
    assert list(snap.skills) == ["a:one", "docs:pdf"]
    assert sorted(codes(snap.diagnostics)) == ["bad-plugin", "outside-repository", "plugin-not-loaded"]
    assert list(build(repo, fs.plugin(shop, only=["docs"])).plugins) == ["docs"]
    with pytest.raises(SourceError, match="has no plugin 'doc': choose among a, docs, far, out"):
        build(repo, fs.plugin(shop, only=["doc"]))


def test_a_plugin_that_lists_itself_by_url_is_loaded(folder, repo):
    manifest(folder)
    marketplace(folder, {"name": "review", "source": {"source": "url", "url": "https://example.com/review.git"}})
    snap = build(repo, fs.plugin(folder))
    assert (list(snap.skills), snap.diagnostics) == (["review:audit"], ())


def test_a_projects_plugins_are_said_to_be_idle_once_until_they_are_loaded(repo):
    marketplace(repo, {"name": "review", "source": "./plugins/review"})
    manifest(repo / "plugins/review")
    manifest(repo / "plugins/review", ".codex-plugin/plugin.json")
    skill(repo / "plugins/review/skills/audit")
    write(repo / "grafana/plugin.json", '{"id": "a panel"}')
    write(repo / ".claude/settings.json", '{"enabledPlugins": {"review@ours": true, "off@ours": false}}')
    assert [(item.code, item.source) for item in build(repo, *fs.standard()).diagnostics] == [
        ("plugin-not-loaded", str(repo / ".claude/settings.json")),
        ("plugin-not-loaded", str(repo / ".claude-plugin/marketplace.json")),
    ]
    assert build(repo, *fs.standard(), fs.plugin(".")).diagnostics == ()


def test_a_rebuild_sees_a_plugins_new_parts(folder, repo):
    source = fs.restore(fs.describe(fs.plugin(folder)))
    assert list(build(repo, source).skills) == ["plugin:audit"]
    manifest(folder)
    write(folder / "commands/fix.md", "Fix.")
    assert list(build(repo, source).skills) == ["review:fix", "review:audit"]
