"""Invented files in the forms that other products' users write. The expected readings are model-labelled."""

import subprocess

import pytest

from harness import Harness, tool
from harness.testing import ScriptedModel
from resolvers import fs, gather, layer
from tests.resolvers.files import codes, skill, write

TOOLS = [tool(lambda: "", name=name) for name in ("read", "grep", "write", "edit", "shell", "fetch")]


def agents(repo, head, body="Body."):
    write(repo / "x.md", f"---\n{head}\n---\n{body}")
    return layer([fs.agents("x.md")], repo)


@pytest.mark.parametrize("description", ["Reviews code.", "Use when: code changes"])
@pytest.mark.parametrize(
    ("written", "usable"),
    [
        ("tools: All tools except Agent, Edit, Write", "read grep shell fetch"),
        ("tools: all but Bash and Write.", "read grep edit fetch"),
        ("tools: * (except Bash)", "read grep write edit fetch"),
        ("tools: all", "read grep write edit shell fetch"),
        ("tools: none", ""),
        ("tools: \u201cRead\u201d, \u2018Grep\u2019", "read grep"),
        ("tools: `Read`, `Grep`", "read grep"),
        ("tools: Read\uff0cGrep", "read grep"),
        ("tools\uff1aRead", "read"),
        ("tools = Read", "read"),
        ("tools:\tRead,\tGrep  # not Bash", "read grep"),
        ("tools: Read,\n  Grep", "read grep"),
        ("tools:\n  * Read\n  * Grep", "read grep"),
        ("tools:\n  - Read\n\n  # - Bash\n  - Grep\n", "read grep"),
        ("tools: Read, Bash(git diff --no-index, not this)", "read shell"),
        ("tools: ['search/codebase', 'web/fetch']", "grep fetch"),
        ("  tools: Read", "read"),
        ("\ttools: Read", "read"),
        ("- tools: Read", "read"),
        ("**tools**: Read", "read"),
        ("readonly: \u201ctrue\u201d", "read grep fetch"),
        ("Allowed tools: Read", "read"),
        ("tools: '*'\nallowed-tools: Read", "read"),
        ("tools: Read\ntools: Read", "read"),
        ("Disallowed-Tools: Write", "read grep edit shell fetch"),
        ("disallowedTools: [\u201cWrite\u201d, \u201cEdit\u201d]", "read grep shell fetch"),
        ("disallowedTools: Write Edit, Bash", "read grep fetch"),
        ("disallowedTools:\n  - Write: it only reviews", "read grep edit shell fetch"),
        ("disallowedTools: Write\nexcludeTools: [Bash]", "read grep edit fetch"),
        ("tools:\n  *: false\n  read: true", "read"),
        ("readonly: true", "read grep fetch"),
        ("readonly: false", "read grep write edit shell fetch"),
        ("permissionMode: plan", "read grep fetch"),
        ("permission:\n  edit: deny\n  bash: ask\n  webfetch: deny", "read grep shell"),
        ("permission:\n  edit: ask", "read grep shell fetch"),
        ("permission:\n  bash:\n    '*': allow\n    git push: deny", "read grep write edit shell fetch"),
        ("permission:\n  '*': deny\n  read: allow", "read"),
        ("permission: deny", ""),
        ("permissions:\n  - {action: shell, resource: '*', effect: deny}", "read grep write edit fetch"),
        ("permissions:\n  contents: read", "read grep write edit shell fetch"),
        ("mcp-servers:\n  db:\n    tools: [query]", "read grep write edit shell fetch"),
    ],
)
def test_an_agent_can_use_just_the_tools_that_its_author_meant(repo, description, written, usable):
    item = agents(repo, f"description: {description}\n{written}")["x"]
    h = Harness.new(model=ScriptedModel([]), tools=TOOLS, agents=[fs.agents("x.md")], store="memory://")
    offered = h.agent("s", repo, role="x").tools
    assert (item.description, [own.name for own in TOOLS if own.name in offered]) == (description, usable.split())


@pytest.mark.parametrize(
    ("written", "code", "line"),
    [
        ("tools:\n  allow: [Read]\n  deny: [Bash]", "unclear-tools", 3),
        ("tools: {Read, Grep}", "unclear-tools", 3),
        ("tools: ['*', '!Bash']", "unclear-tools", 3),
        ("tools: Read, but not Edit, Write", "unclear-tools", 3),
        ("tools: Read // Write, Bash", "unclear-tools", 3),
        ("tools: Read\n<example>\nBash, Write\n</example>", "unclear-tools", 3),
        ("permission:\nedit: deny", "unclear-tools", 4),
        ("tools: no Bash", "unclear-tools", 3),
        ("tools: Read\ntools: '*'", "unclear-tools", 4),
        ("disallowedTools: Bash(rm, Write", "unclear-tools", 3),
        ("permission:\n  bash:\n    *: deny", "unclear-tools", 3),
        ("---\nMore of the description.\ntools: Read", "unclear-tools", 2),
        ("---\n---\nname: x\ntools: Read", "unclear-tools", 2),
        ("---\nallowed-tools: Read", "unclear-tools", 2),
        ("tools: Read\n\nNever use Bash, Write, Edit\n", "unclosed-frontmatter", 4),
        ("\n# Reviewer\n\nYou review code.\n", "unclosed-frontmatter", 3),
    ],
)
def test_an_agent_whose_tools_are_unclear_is_left_out(repo, written, code, line):
    catalog = agents(repo, f"description: d\n{written}")
    assert (list(catalog), [(d.code, d.line) for d in catalog.diagnostics]) == ([], [(code, line)])


@pytest.mark.parametrize(
    "body", ["Write:\n\n---\nname: y\ntools: Bash\n---", "```\ntools: Bash\n---\n```", "Tools: pytest\n\n---\nMore."]
)
def test_a_prompt_may_show_frontmatter(repo, body):
    item = agents(repo, "description: |\n  One --- two\n  ---\n  three", body)["x"]
    assert (item.description, item.tools, item.prompt) == ("One --- two\n---\nthree", None, body)


@pytest.mark.parametrize(
    ("written", "name"),
    [("\u201cpilot\u201d", "pilot"), ("2024-03-09", "2024-03-09"), ("true", "true"), ("1e3", "1e3"), ("null", "null")],
)
def test_a_name_is_what_was_typed(repo, written, name):
    assert list(agents(repo, f"name: {written}\ndescription: d")) == [name]


def test_a_key_that_looks_like_a_limit_and_is_none_is_reported(repo):
    assert codes(agents(repo, "description: d\ntool: Read").diagnostics) == ["bad-value"]


@pytest.mark.parametrize("head", [">\n    Reviews.\n  tools: Read", "\n  Reviews.\n  tools: Read"])
def test_tools_indented_by_mistake_under_a_description_still_count(repo, head):
    item = agents(repo, f"description: {head}")["x"]
    assert (item.description, item.tools) == ("Reviews.", ("Read",))


def test_a_disabled_agent_is_not_offered(repo):
    catalog = agents(repo, "description: d\ndisable: true")
    assert (list(catalog), codes(catalog.diagnostics)) == ([], ["disabled"])


def test_a_broken_agent_is_not_taken_for_a_note_of_the_same_name(repo):
    write(repo / "a/changelog.md", "---\nname: changelog\n---\nWrite the changelog.")
    write(repo / "a/README.md", "---\ntitle: Agents\n---\n")
    assert codes(layer([fs.agents("a")], repo).diagnostics) == ["missing-description"]


def test_a_skill_with_unclear_tools_loads_with_none(repo):
    write(repo / "x/SKILL.md", "---\nname: x\ndescription: d\nallowed-tools: no Bash\n---\n")
    catalog = layer([fs.skills(".")], repo)
    assert (catalog["x"].tools, codes(catalog.diagnostics)) == ((), ["unsupported-field", "bad-value"])


@pytest.mark.parametrize("key", ["  disable-model-invocation", "Disable-Model-Invocation"])
def test_a_mistyped_key_still_hides_a_skill_from_the_model(repo, key):
    write(repo / "x/SKILL.md", f"---\ndescription: Use when: asked\n{key}: true\n---\n")
    item = layer([fs.skills(".")], repo)["x"]
    assert (item.description, item.disable_model_invocation) == ("Use when: asked", True)


def test_a_tilde_that_names_no_user_is_workdir_relative_and_cannot_be_trusted():
    with pytest.raises(ValueError, match="any repository"):
        fs.skills("~.agents/skills", trusted=True)


def rules(workdir):
    items, diagnostics = gather(fs.standard_instructions(), workdir)
    return [item.content for item in items], codes(diagnostics)


def test_working_in_the_home_folder_keeps_the_users_links_and_fences_downloads(home, tmp_path):
    skill(tmp_path / "shared/a")
    write(home / ".claude/CLAUDE.md", f"@{write(tmp_path / 'team.md', 'team')}")
    (home / ".claude/skills").symlink_to(tmp_path / "shared")
    write(home / ".ssh/key", "secret")
    write(home / "download/AGENTS.md", "@~/.ssh/key")
    catalog = layer(fs.standard_skills(), home)
    assert (list(catalog), catalog.diagnostics, catalog.replaced) == (["a"], (), {})
    assert rules(home) == ([f"@{tmp_path}/team.md", "team", "@~/.ssh/key"], ["outside-repository"])


def test_a_submodule_cannot_import_its_parents_files(repo):
    write(repo / ".env", "secret")
    write(repo / "lib/.git", "gitdir: ../.git/modules/lib")
    write(repo / "lib/own.md", "own")
    write(repo / "lib/src/AGENTS.md", "@../../.env @../own.md")
    assert rules(repo) == rules(repo / "lib") == (["@../../.env @../own.md", "own"], ["outside-repository"])


def test_a_worktree_inside_its_repository_reads_only_its_own_rules(repo):
    write(repo / "AGENTS.md", "main")
    for command in "init", "add .", "-c user.name=a -c user.email=a@a commit -m a", "worktree add .trees/b":
        subprocess.run(["git", *command.split()], cwd=repo, check=True, capture_output=True)
    write(repo / ".trees/b/AGENTS.md", "branch")
    assert (rules(repo), rules(repo / ".trees/b")) == ((["main"], []), (["branch"], []))


def test_an_import_that_is_commented_out_is_not_followed(repo):
    text = write(repo / "AGENTS.md", "<!-- @old.md -->\n<!--\n@old.md\n--> @new.md").read_text()
    for name in "old", "new":
        write(repo / f"{name}.md", name)
    assert rules(repo) == ([text, "new"], [])
