import json

APP = """
from harness import Harness
from resolvers import parse_skill

class Stored:
    async def resolve(self, workdir):
        return [*parse_skill("---\\nname: a\\ndescription: Fine.\\n---\\nBody."), *parse_skill("Body.", name="b")]

h = Harness.new(skills=[Stored()])
"""


def test_inspect_and_check_await_an_apps_async_resolver(cli, repo):
    (repo / "shop.py").write_text(APP)
    shown = json.loads(cli("inspect", "--app", "shop:h", "--json").stdout)
    assert [skill["key"] for skill in shown["skills"]] == ["a"]
    assert "text:b:1: error: no-frontmatter" in cli("check", "--app", "shop:h", code=1).stdout
