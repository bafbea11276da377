import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resolvers import Diagnostic, Hook, Permission, Server
from resolvers.formats.settings import Home, read_hooks, read_servers, read_settings

TRUSTED = Home("settings.json", trusted=True)
EVERYTHING = {
    "permissions": {"deny": ["Read(./.env)"], "ask": ["Bash(git push:*)"], "allow": ["Bash(ls)"]},
    "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]},
    "mcpServers": {"docs": {"command": "docs", "args": ["-v"]}},
}


def kinds(items):
    return [item.code if isinstance(item, Diagnostic) else item.title for item in items]


def test_only_what_narrows_comes_from_an_untrusted_file():
    narrowing = ["deny rule Read(./.env)", "ask rule Bash(git push:*)"]
    text = json.dumps(EVERYTHING)
    assert kinds(read_settings(text, Home("settings.json"))) == [*narrowing, *["untrusted"] * 3]
    assert kinds(read_settings(text, TRUSTED)) == [*narrowing, "allow rule for Bash", "Stop hook", "MCP server docs"]


def test_a_file_may_have_a_bom_crlf_comments_and_trailing_commas():
    text = '\ufeff{\r\n// mine\r\n"permissions": {"deny": [ /* a */\r\n"Read(//etc/**)",],},\r\n}'
    (rule,) = read_settings(text.encode(), TRUSTED)
    assert (rule.rule, rule.line) == ("Read(//etc/**)", 4)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('{"permissions": {\n"deny": ["a" "b"]}}', "bad-json", "nothing in the file applies"),
        ("{}".encode("utf-16"), "not-utf8", "UTF-16"),
        ('{"deny": ["Bash"]}', "bad-setting", 'move "deny" into "permissions"'),
        ('{"permissions": {"deny": ["Bash(rm"]}}', "bad-setting", "this deny rule is not applied"),
        ('{"permissions": {}, "permissions": {}}', "duplicate-key", "only the last counts"),
        ('{"$schema": "x", "model": "opus"}', "unsupported", "the host chooses the model"),
        ('{"permissions": {"defaultMode": "plan"}}', "unsupported", "the host chooses the mode"),
        ('{"hooks": {"SessionEnd": [{"command": "x"}]}}', "unsupported", "use a Stop hook"),
        ('{"hooks": {"Stop": [{"hooks": [{"type": "prompt"}]}]}}', "unsupported", "of the type 'prompt'"),
        ('{"hooks": {"SessionStart": [{"matcher": "compact", "command": "x"}]}}', "unsupported", "only at startup"),
        ('{"hooks": {"PreToolUse": [{"matcher": "(", "command": "x"}]}}', "bad-setting", "regular expression"),
        ('{"mcpServers": {"a": {"type": "sse", "url": "u"}}}', "unsupported", "only stdio and http"),
    ],
)
def test_what_is_not_applied_says_why(text, code, words):
    (found,) = read_settings(text, TRUSTED)
    assert found.code == code and words in found.fix


KEYS = """hooks permissions deny allow mcpServers servers PreToolUse SessionStart matcher type command args timeout if
url env cwd shell enabledPlugins disabledMcpjsonServers * ( Bash(x)"""
WORDS = st.sampled_from(KEYS.split())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.just(""), inner, max_size=4),
)


@given(ANY_JSON)
def test_no_json_makes_a_reader_raise(value):
    for data in (value, {"permissions": value}, {"hooks": {"SessionStart": [value]}}, {"mcpServers": {"a": value}}):
        for read in (read_settings, read_hooks, read_servers):
            for item in read(json.dumps(data), TRUSTED):
                assert isinstance(item, Diagnostic | Hook | Permission | Server) or not item.loaded
