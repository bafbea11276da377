import json

from tests.support.provider import Call, Turn

APP = '''
from harness import Harness, tool


@tool(deferred=True)
def track(order: str) -> str:
    """Say where an order is."""
    return "At sea."


h = Harness.new(model="openai-chat/test", tools=[track])
'''


def test_the_terminal_shows_the_real_tool_and_what_it_costs(cli, repo):
    (repo / "shop.py").write_text(APP)
    cli.script(Turn(calls=(Call("tool_call", {"name": "track", "arguments": {"order": "A1"}}),)), "Done.")
    assert "✓ track A1\n" in cli("run", "--app", "shop:h", "-s", "s1", "Go.").stderr
    assert "→ track A1\n" in cli("show", "s1").stdout
    assert "2 tokens, name only" in cli("inspect", "--app", "shop:h").stdout
    costs = json.loads(cli("inspect", "--app", "shop:h", "--json").stdout)["costs"]
    assert costs[0] == {"kind": "tools", "key": "track", "shown": "name", "tokens": 2}
    assert "Past tool_budget, listed by name only (1): track\n" in cli("check", "--app", "shop:h").stdout
