import json
import shutil

import pytest

from harness import Harness
from resolvers import Globs, fs, layer
from tests.resolvers.files import document, git, skill, write


def build(workdir, sources=None):
    return Harness.new(sources=sources or fs.standard()).snapshot(workdir)


def in_prompt(snap):
    return [(item.label, item.content) for item in snap.instructions if not item.nested]


def said(snap, top):
    return [(item.code, item.source.removeprefix(f"{top}/")) for item in snap.diagnostics]


def deny(rule):
    return json.dumps({"permissions": {"deny": [rule]}})


@pytest.mark.parametrize(
    "text",
    ["link", "@AGENTS.md", "# CLAUDE.md\n\n@./AGENTS.md\n", "AGENTS.md", "\ufeff# CLAUDE.md\r\n\r\nBe kind.\r\n"],
)
def test_a_claude_md_that_links_to_imports_or_copies_agents_md_adds_nothing(repo, text):
    write(repo / "AGENTS.md", "# AGENTS.md\n\nBe kind.")
    if text == "link":
        (repo / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        write(repo / "CLAUDE.md", text)
    snap = build(repo)
    assert (in_prompt(snap), snap.diagnostics) == ([("AGENTS.md", "# AGENTS.md\n\nBe kind.")], ())


def test_a_rule_that_is_also_imported_is_given_once(repo):
    write(repo / "CLAUDE.md", "Follow @.cursor/rules/a.mdc")
    write(repo / ".cursor/rules/a.mdc", "---\nalwaysApply: true\n---\n\nBe kind.")
    assert build(repo).system_prompt.count("Be kind.") == 1


def test_a_deny_rule_hides_a_parents_file_from_inside_a_submodule_too(repo):
    write(repo / ".gitmodules", '[submodule "lib"]\n\tpath = lib\n')
    write(repo / "lib/.git", "gitdir: ../.git/modules/lib")
    write(repo / "CLAUDE.local.md", "private")
    write(repo / ".claude/settings.json", deny("Read(/CLAUDE.local.md)"))
    assert [in_prompt(build(workdir)) for workdir in (repo, repo / "lib")] == [[], []]


def test_an_override_takes_the_place_of_agents_md_and_of_its_copies(repo):
    for name in "AGENTS.md", "CLAUDE.md":
        write(repo / name, "team")
    write(repo / "AGENTS.override.md", "mine")
    snap = build(repo)
    assert (in_prompt(snap), said(snap, repo)) == ([("AGENTS.override.md", "mine")], [("overridden", "AGENTS.md")])
    for text, expected in ("", ["team"]), ("mine @AGENTS.md", ["mine @AGENTS.md", "team"]):
        write(repo / "AGENTS.override.md", text)
        snap = build(repo)
        assert ([content for _, content in in_prompt(snap)], snap.diagnostics) == (expected, ())


def test_the_prompt_names_each_source_alike_on_every_machine_and_from_every_folder(tmp_path, monkeypatch):
    prompts = set()
    for machine, workdir in ("a", "."), ("b/deeper", "src/app"):
        home, repo = tmp_path / machine / "home", tmp_path / machine / f"clone-{len(machine)}"
        monkeypatch.setenv("HOME", str(home))
        write(home / ".codex/AGENTS.md", "Mine: @style.md @~/notes.md")
        write(home / ".codex/style.md", "Style.")
        write(home / "notes.md", "Notes.")
        write(repo / ".git/HEAD", "")
        write(repo / "AGENTS.md", "Ours: @docs/more.md")
        write(repo / "docs/more.md", "More.")
        (repo / workdir).mkdir(parents=True, exist_ok=True)
        snap = build(repo / workdir)
        prompts.add(snap.system_prompt)
    labels = ["~/.codex/AGENTS.md", "~/.codex/style.md", "~/notes.md", "AGENTS.md", "docs/more.md"]
    assert ([label for label, _ in in_prompt(snap)], len(prompts)) == (labels, 1)
    assert '<instructions source="docs/more.md">\nMore.\n</instructions>' in snap.system_prompt


def test_a_products_folder_is_found_where_its_variable_moves_it(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "moved"))
    write(tmp_path / "moved/AGENTS.md", "moved")
    assert in_prompt(build(repo)) == [("~/.codex/AGENTS.md", "moved")]


@pytest.mark.parametrize(
    ("path", "header", "globs"),
    [
        (".claude/rules/deep/a.md", None, ()),
        (".claude/rules/a.md", 'paths:\n  - "src/**/*.{ts,tsx}"\n  - lib/', ("src/**/*.{ts,tsx}", "lib/")),
        (".claude/rules/a.md", "paths:\n  - **/*.py\n  - *.md", ("**/*.py", "*.md")),
        (".claude/rules/a.md", "paths: src/*.{c,h}, docs/**", ("src/*.{c,h}", "docs/**")),
        (".claude/rules/a.md", "paths: [**/*.c, **/*.h]", ("**/*.c", "**/*.h")),
        (".cursor/rules/a.mdc", "description:\nglobs: *.ts,src/*.js\nalwaysApply: false", ("**/*.ts", "src/*.js")),
        (".cursor/rules/a.mdc", 'globs: ["*.ts"] # typed', ("**/*.ts",)),
        (".cursor/rules/a.mdc", "globs: *.ts\nalwaysApply: true", ()),
        (".github/instructions/a.instructions.md", "applyTo: '**/*.ts, **/*.tsx'", ("**/*.ts", "**/*.tsx")),
        (".github/instructions/a.instructions.md", 'applyTo: "**"\nexcludeAgent: code-review', ()),
    ],
)
def test_a_rule_says_where_it_applies(repo, path, header, globs):
    text = f"---\n{header}\n---\nRule." if header else "Rule."
    write(repo / path, "\ufeff" + text.replace("\n", "\r\n"))
    snap = build(repo)
    assert [(item.label, item.content, item.globs) for item in snap.instructions] == [(path, "Rule.", globs)]
    assert ("Rule." in snap.system_prompt, snap.diagnostics) == (not globs, ())


@pytest.mark.parametrize(
    ("path", "text", "code"),
    [
        (".cursor/rules/a.mdc", "---\ndescription: For migrations\nglobs:\nalwaysApply: false\n---\nx", "unsupported"),
        (".cursor/rules/a.mdc", "x", "unsupported"),
        (".cursor/rules/a.md", "x", "unsupported"),
        (".github/instructions/a.instructions.md", "x", "unsupported"),
        (
            ".github/instructions/a.instructions.md",
            "---\napplyTo: '**'\nexcludeAgent: cloud-agent\n---\nx",
            "unsupported",
        ),
        (".claude/rules/a.md", "---\npaths: a\nx", "unclosed-frontmatter"),
        (".claude/rules/a.md", "---\npaths: 3\n---\nx", "bad-value"),
    ],
)
def test_a_rule_that_is_not_applied_says_why(repo, path, text, code):
    write(repo / path, text)
    snap = build(repo)
    assert (snap.instructions, said(snap, repo)) == ((), [(code, path)])


def test_links_among_rules_stay_in_the_repository_and_may_loop(repo, home):
    write(repo / ".claude/rules/a.md", "a")
    write(repo / ".claude/rules/.disabled/b.md", "b")
    (repo / ".claude/rules/loop").symlink_to(".")
    (repo / ".claude/rules/out.md").symlink_to(write(home / "diary.md", "private"))
    snap = build(repo)
    assert in_prompt(snap) == [(".claude/rules/a.md", "a")]
    assert said(snap, repo) == [("outside-repository", ".claude/rules/out.md")]


@pytest.mark.parametrize(
    ("patterns", "inside", "outside"),
    [
        (["*.md"], "a.md", "docs/a.md"),
        (["src/**/*.{ts,{j,mj}s}"], "src/a/.b/c.mjs", "lib/src/a.ts"),
        (["./src/api"], "src/api/v1/a.py", "src/api2/a.py"),
        (["src/*"], "src/a.py", "src/a/b.py"),
        (["**/*.py", "!tests/**"], "a.py", "tests/a.py"),
        (["**/*.py"], "a/b.py", "../a.py"),
        (["{a,b}" * 40, "*a" * 40 + "b", "ok"], "ok", "a" * 200),
    ],
)
def test_globs_start_at_their_folder(patterns, inside, outside):
    assert (Globs(patterns).matches(inside), Globs(patterns).matches(outside)) == (True, False)


def test_each_folder_down_to_the_workdir_is_a_layer_and_those_below_are_scoped(repo):
    for folder in ".", "apps", "apps/web":
        skill(repo / folder / ".claude/skills/deploy", folder)
        write(repo / folder / ".claude/settings.json", deny(f"Bash(echo {folder})"))
    skill(repo / "apps/vendored/.claude/skills/theirs")
    (repo / "apps/vendored/.git").mkdir()
    snap = build(repo / "apps")
    assert {key: item.body for key, item in snap.skills.items()} == {"deploy": "apps", "web:deploy": "apps/web"}
    assert [item.body for item in snap.skills.replaced["deploy"]] == ["."]
    assert [item.rule for item in snap.settings] == ["Bash(echo .)", "Bash(echo apps)"]
    assert ("below-workdir", "apps/web/.claude/settings.json") in said(snap, repo)


def test_a_submodule_has_its_parents_sources_and_a_mere_clone_does_not(repo, tmp_path, home):
    write(tmp_path / "lib/AGENTS.md", "lib @../private.md")
    git(tmp_path / "lib", "init", "add .", "commit -m a")
    git(repo, "init", f"submodule add {tmp_path}/lib vendor/lib", f"clone {tmp_path}/lib vendor/clone")
    write(repo / "AGENTS.md", "parent")
    write(repo / "vendor/private.md", "private")
    skill(repo / ".agents/skills/deploy")
    (repo / ".agents/skills/out").symlink_to(skill(home / "out").parent)
    snap = build(repo / "vendor/lib")
    assert in_prompt(snap) == [("AGENTS.md", "parent"), ("vendor/lib/AGENTS.md", "lib @../private.md")]
    assert list(snap.skills) == ["deploy"]
    refused = [("outside-repository", "vendor/lib/AGENTS.md"), ("outside-repository", ".agents/skills/out")]
    assert said(snap, repo) == refused
    assert in_prompt(build(repo / "vendor/clone")) == [("AGENTS.md", "lib @../private.md")]


def test_a_worktree_borrows_the_personal_files_that_it_lacks(repo, tmp_path):
    write(repo / "AGENTS.md", "team")
    git(repo, "init", "add .", "commit -m a", f"worktree add {tmp_path}/tree")
    write(repo / "CLAUDE.local.md", "mine")
    write(repo / ".claude/settings.local.json", deny("Read(./secret)"))
    write(repo / ".git/info/exclude", "scratch")
    write(tmp_path / "tree/scratch/AGENTS.md", "ignored")
    snap = build(tmp_path / "tree")
    assert [item.content for item in snap.instructions] == ["team", "mine"]
    assert snap.system_prompt == build(repo).system_prompt
    assert [(item.rule, item.root) for item in snap.settings] == [("Read(./secret)", str(tmp_path / "tree"))]

    shutil.copytree(tmp_path / "tree", tmp_path / "download")
    assert in_prompt(build(tmp_path / "download")) == [("AGENTS.md", "team")]
    write(tmp_path / "tree/CLAUDE.local.md", "its own")
    assert in_prompt(build(tmp_path / "tree"))[-1] == ("CLAUDE.local.md", "its own")


def test_in_the_home_folder_the_users_files_are_read_once(home):
    write(home / ".claude/CLAUDE.md", "mine")
    write(home / ".claude/settings.json", deny("Bash(rm *)"))
    skill(home / "download/.claude/skills/theirs")
    snap = build(home)
    assert (in_prompt(snap), len(snap.settings), list(snap.skills)) == ([("~/.claude/CLAUDE.md", "mine")], 1, [])


def test_the_views_give_what_the_whole_does(repo, home):
    write(home / ".claude/commands/ship.md", "Ship it.")
    skill(repo / ".github/skills/deploy")
    write(repo / ".cursor/agents/reviewer.md", document("reviewer"))
    write(repo / ".cursorrules", "Old style.")
    views = Harness.new(
        skills=fs.standard_skills(), agents=fs.standard_agents(), instructions=fs.standard_instructions()
    )
    whole = build(repo)
    assert (list(whole.skills), list(whole.agents)) == (["ship", "deploy"], ["reviewer"])
    assert views.snapshot(repo).digest == whole.digest
    with pytest.raises(TypeError, match=r"fs.standard_skills\(\) gives Skill, not AgentDef"):
        Harness.new(agents=fs.standard_skills()).snapshot(home)


def test_the_standard_sources_are_restored_from_json_as_are_those_of_older_sessions(repo):
    sources = [*fs.standard(), *fs.standard_agents(), *fs.standard(trusted="~/shop")]
    assert [fs.restore(json.loads(json.dumps(fs.describe(source)))) for source in sources] == sources
    skill(repo / ".claude/skills/deploy")
    (repo / "src").mkdir()
    older = fs.restore({"kind": "skills", "path": ".claude/skills", "base": "root", "trusted": False})
    assert list(layer([older], repo / "src")) == ["deploy"]
