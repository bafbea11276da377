import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from resolvers import Diagnostic, Hook, Mixed, Permission, Server, fs
from tests.resolvers.files import write

SETTINGS, HOOKS, SERVERS = ".claude/settings.json", ".codex/hooks.json", ".mcp.json"
EVERYTHING = {
    "permissions": {"deny": ["Read(./.env)"], "ask": ["Bash(git push:*)"], "allow": ["Bash(ls)"]},
    "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]},
    "mcpServers": {"docs": {"command": "docs", "args": ["-v"]}},
}


def read(repo, path, text, *, trusted=True):
    """What a project with this file holds, and then what is said about it."""
    write(repo / path, text)
    found = Mixed(fs.standard(trusted=trusted and repo), repo)
    return [*found.settings, *found.diagnostics]


def kinds(items):
    return [item.code if isinstance(item, Diagnostic) else item.title for item in items]


def test_only_what_narrows_comes_from_an_untrusted_file(repo):
    narrowing = ["deny rule Read(./.env)", "ask rule Bash(git push:*)"]
    text = json.dumps(EVERYTHING)
    assert kinds(read(repo, SETTINGS, text, trusted=False)) == [*narrowing, *["untrusted"] * 3]
    assert kinds(read(repo, SETTINGS, text)) == [*narrowing, "allow rule for Bash", "Stop hook", "MCP server docs"]


def test_a_file_may_have_a_bom_crlf_comments_and_trailing_commas(repo):
    text = '\ufeff{\r\n// mine\r\n"permissions": {"deny": [ /* a */\r\n"Read(//etc/**)",],},\r\n}'
    (rule,) = read(repo, SETTINGS, text)
    assert (rule.rule, rule.line) == ("Read(//etc/**)", 4)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('{"permissions": {\n"deny": ["a" "b"]}}', "broken-guard", "mend its JSON"),
        ("{}".encode("utf-16"), "broken-guard", "UTF-16"),
        ('{"deny": ["Bash"]}', "broken-guard", 'put them under "deny" in "permissions"'),
        ('{"permissions": {"Deny": ["Bash"]}}', "broken-guard", 'put them under "deny" in "permissions"'),
        ('{"permission": {"deny": ["Bash"]}}', "broken-guard", 'write "permissions"'),
        ('{"permissions": {"allow": ["Bash(rm"]}}', "bad-setting", "this allow rule is not applied"),
        ('{"hooks": {"Stop": [{"matcher": "(", "command": "x"}]}}', "bad-setting", "regular expression"),
        ('{"env": {"A": 1}, "_": {"a": 1, "a": 1}}', "unsupported", "export the variables"),
        ('{"permissions": {"deny": ["Bash(rm"]}}', "broken-guard", "this deny rule is not applied"),
        ('{"permissions": {"deny": ["Bash"]}, "permissions": {}}', "broken-guard", "only the last counts"),
        ('{"mcpServers": {"a": {}}, "mcpServers": {}}', "duplicate-key", "only the last counts"),
        ('{"$schema": "x", "model": "opus"}', "unsupported", "the host chooses the model"),
        ('{"permissions": {"defaultMode": "plan"}}', "unsupported", "the host chooses the mode"),
        ('{"hooks": {"SessionEnd": [{"command": "x"}]}}', "unsupported", "use a Stop hook"),
        ('{"hooks": {"Stop": [{"hooks": [{"type": "prompt"}]}]}}', "unsupported", "of the type 'prompt'"),
        ('{"hooks": {"SessionStart": [{"matcher": "compact", "command": "x"}]}}', "unsupported", "only at startup"),
        ('{"hooks": {"PreToolUse": [{"matcher": "(", "command": "x"}]}}', "broken-guard", "regular expression"),
        ('{"mcpServers": {"a": {"type": "sse", "url": "u"}}}', "unsupported", "only stdio and http"),
    ],
)
def test_what_is_not_applied_says_why(repo, text, code, words):
    (found,) = read(repo, SETTINGS, text)
    assert found.code == code and words in found.fix


@pytest.mark.parametrize(
    ("matcher", "codes"),
    [
        ("Bash(git commit:*)", ["matches-nothing"]),
        ('tool == "Bash"', ["matches-nothing"]),
        ("Edit:*.ts", ["matches-nothing"]),
        ("Notebook(Edit|Read)|Multi(?:Edit)", []),
        ("mcp__(a|b)__.*", []),
    ],
)
def test_a_matcher_that_is_about_more_than_a_tools_name_is_reported(repo, matcher, codes):
    found = read(repo, HOOKS, json.dumps({"PreToolUse": [{"matcher": matcher, "command": "x"}]}))
    assert kinds(found) == [f"PreToolUse hook for {matcher}", *codes]


KEYS = """hooks permissions deny allow mcpServers servers PreToolUse SessionStart matcher type command args timeout if
url env cwd shell enabledPlugins disabledMcpjsonServers * ( Bash(x)"""
WORDS = st.sampled_from(KEYS.split())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.just(""), inner, max_size=4),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(value=ANY_JSON)
def test_no_json_makes_a_reader_raise(repo, value):
    for data in (value, {"permissions": value}, {"hooks": {"SessionStart": [value]}}, {"mcpServers": {"a": value}}):
        for path in (HOOKS, SERVERS):
            write(repo / path, json.dumps(data))
        for item in read(repo, SETTINGS, json.dumps(data)):
            assert isinstance(item, Diagnostic | Hook | Permission | Server)
