"""The table of what is read, in docs/reference/sources.md, is tried cell by cell."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import Harness
from resolvers import fs
from resolvers.products import KEPT, PLUGIN_PARTS
from tests.resolvers.files import document, write

PAGE = (Path(__file__).parents[2] / "docs/reference/sources.md").read_text()
TABLE = PAGE.partition("| Kept | Becomes | Status |\n|---|---|---|\n")[2].partition("\n\n")[0]
ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in TABLE.splitlines()]
PATHS = [(path, becomes, status) for kept, becomes, status in ROWS for path in re.findall(r"`(.+?)`", kept)]

SETTINGS = ".claude/settings.json"
HOOKS = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "probe"}]}]}}
SERVERS = {"mcpServers": {"probe": {"command": "probe"}}}
RULE = "---\nalwaysApply: true\n---\nprobe"
MANIFEST = {"$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json", "name": "probe"}
# The files to try for what a row says in words.
IN_WORDS = {
    "The allow rules": {SETTINGS: {"permissions": {"allow": ["Bash(probe)"]}}},
    "The hooks": {SETTINGS: HOOKS},
    "A skill's impl.py": {".claude/skills/a/SKILL.md": document("a"), ".claude/skills/a/impl.py": "probe = 1"},
    "Inline shell": {".claude/commands/a.md": "Go by this.\n\n!`probe`"},
    "The enabledPlugins": {SETTINGS: {"enabledPlugins": {"probe@shop": True}}},
    "Hooks that are not": {
        SETTINGS: {"hooks": {"Stop": [{"hooks": [{"type": "prompt", "prompt": "probe"}]}]}},
        ".mcp.json": {"mcpServers": {"probe": {"type": "sse", "url": "http://127.0.0.1:1"}}},
    },
    "Other keys": {SETTINGS: {"env": {"probe": "1"}, "model": "probe"}},
    "Fields of a skill": {
        ".claude/commands/a.md": "---\nallowed-tools: Bash\neffort: high\n---\nDo it.",
        ".claude/agents/a.md": "---\ndescription: Helps.\nmcpServers: [probe]\nhooks: {Stop: probe}\n---\nHelp.",
    },
    "A Cursor or Copilot rule": {".cursor/rules/a.mdc": "probe", ".github/instructions/a.instructions.md": "probe"},
}


def sample(path, becomes):
    """Files that put a probe at a path."""
    if "Rules" in becomes:
        return {f"{path}/a.mdc" if "cursor" in path else f"{path}/a.instructions.md": RULE}
    if "Skills" in becomes:
        return (
            {f"{path}/probe.md": "Do it."} if "optional" in becomes else {f"{path}/probe/SKILL.md": document("probe")}
        )
    if "Agents" in becomes:
        return {f"{path}/probe.md": document("probe")}
    if "Plugins" in becomes:
        return {path: {"plugins": [{"name": "probe", "source": "./"}]} if "marketplace" in path else MANIFEST}
    if "Permission" in becomes:
        return {path: {"permissions": {"deny": ["Bash(probe)"], "ask": ["Bash(probe *)"]}}}
    if "Middleware" in becomes:
        return {path: HOOKS}
    if path.endswith(".toml"):
        return {path: "[mcp_servers.probe]"}
    return {path: SERVERS if path.endswith(".json") else "probe"}


CASES = [pytest.param(sample(path, becomes), status, id=path) for path, becomes, status in PATHS if path[0] != "/"]
CASES += [
    pytest.param(files, status, id=words)
    for kept, _, status in ROWS
    for words, files in IN_WORDS.items()
    if kept.startswith(words)
]


def has_effect(snap):
    runs = [(item.code, item.commands if item.trusted else ()) for item in snap.skills.values()]
    settings = [item.model_dump(exclude={"source", "root", "plugin_root"}) for item in snap.settings]
    texts = [item.content for item in snap.instructions]
    return "probe" in repr([list(snap.skills), list(snap.agents), list(snap.plugins), texts, settings, runs])


def test_the_table_names_every_place_and_no_row_goes_untried():
    known = [kept.path for kept in KEPT] + [f"<plugin>/{path}" for part in PLUGIN_PARTS for path in part.paths]
    assert sorted(path for path, _, _ in PATHS) == sorted(known)
    assert [kept for kept, _, _ in ROWS if "`" not in kept and not kept.startswith(tuple(IN_WORDS))] == []


@pytest.mark.parametrize(("files", "status"), CASES)
def test_each_place_has_the_status_that_the_table_gives_it(repo, home, tmp_path, files, status):
    plugin = write(tmp_path / "kit/.claude-plugin/plugin.json", '{"name": "kit"}').parents[1]
    write(plugin / "commands/other.md", "Other.")
    for path, content in files.items():
        placed = repo / path.replace("~", str(home)).replace("<plugin>", str(plugin))
        write(placed, content if isinstance(content, str) else json.dumps(content))

    def outcome(*more, trusted=False):
        sources = [*fs.standard(trusted=trusted and repo), fs.plugin(plugin, trusted=trusted), *more]
        snap = Harness.new(sources=sources).snapshot(repo)
        # A rule for a tool that this harness lacks is reported too.
        return has_effect(snap), {item.code.partition("-")[0] for item in snap.diagnostics} - {"matches"}

    match status:
        case "Read":
            assert outcome() == (True, set())
        case "Needs trust":
            assert (outcome(), outcome(trusted=True)) == ((False, {"untrusted"}), (True, set()))
        case "Read when named":
            assert outcome(trusted=True) == (False, {"plugin"})
            write(repo / "commands/a.md", "Do it.")
            named = repo if SETTINGS not in files else write(tmp_path / "probe/commands/a.md", "Do it.").parents[1]
            assert outcome(fs.plugin(named)) == (True, set())
        case _:
            assert (status, outcome(trusted=True)) == ("Unsupported", (False, {"unsupported"}))


def test_what_an_organisation_manages_for_the_whole_machine_is_reported(repo, home, tmp_path, monkeypatch):
    write(tmp_path / "etc/claude-code/managed-settings.json", "{}")

    def rerouted(real):
        def look(path, **options):
            return real(f"{tmp_path}{path}" if str(path).startswith("/etc") else path, **options)

        return look

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, rerouted(getattr(os, name)))
    (found,) = Harness.new(sources=fs.standard()).snapshot(repo).diagnostics
    assert (found.code, found.source) == ("unsupported", "/etc/claude-code")


def test_another_products_file_that_only_leads_to_agents_md_is_not_reported(repo, home):
    write(repo / "AGENTS.md", "Be brief.")
    (repo / ".windsurfrules").symlink_to("AGENTS.md")
    write(repo / "GEMINI.md", "# Notes\n\n@AGENTS.md\n")
    assert Harness.new(sources=fs.standard()).snapshot(repo).diagnostics == ()
