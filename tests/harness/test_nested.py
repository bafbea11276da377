import pytest

from harness import Harness, tool
from harness.testing import ScriptedModel, call
from resolvers import fs
from tests.support.files import write


@pytest.fixture
def start(tmp_path):
    write(tmp_path, {"AGENTS.md": "ROOT", "web/AGENTS.md": "WEB", "web/ui/AGENTS.md": "UI", "website/x": ""})
    (tmp_path / "shortcut").symlink_to(tmp_path / "web/ui")

    @tool(paths=["path"], read_only=True, parallel=True)
    def peek(path: str) -> str:
        return "filler " * 500

    @tool(paths=["targets"])
    def touch(targets: list[str]) -> None:
        for target in targets:
            (tmp_path / target).touch()

    def start(*script):
        model = ScriptedModel(script)
        options = {"tools": [peek, touch], "instructions": [fs.instructions("AGENTS.md")]}
        return Harness.new(model=model, store="memory://", **options).agent("s", tmp_path), model

    return start


def rules(request):
    return [word for turn in request.messages for word in turn.text.split() if word in ("ROOT", "WEB", "UI")]


async def test_rules_arrive_once_outermost_first_even_for_parallel_calls(start):
    agent, model = start(
        call("peek", path="website/x"),
        [call("peek", path="web/ui/a"), call("peek", path="web/b")],
        call("peek", path="web"),
        "Done.",
    )
    await agent.run("Go.")
    assert [rules(request) for request in model.requests] == [[], [], ["WEB", "UI"], ["WEB", "UI"]]
    assert "WEB" not in agent.system


@pytest.mark.parametrize("path", ["web/ui/a", "./website/../web/ui/a", "shortcut/a", "{root}/web/ui/a"])
async def test_a_first_write_waits_until_the_rules_were_seen(start, tmp_path, path):
    write_it = call("touch", targets=[path.format(root=tmp_path)])

    def repeat(request):
        assert rules(request) == ["WEB", "UI"]
        assert not (tmp_path / "web/ui/a").exists()
        return write_it

    agent, _ = start([call("peek", path="web/b"), write_it, write_it], repeat, "Done.")
    await agent.run("Go.")
    assert (tmp_path / "web/ui/a").exists()


async def test_rules_outlast_compaction_and_reopening(start, tmp_path):
    peeks = [call("peek", path="web/a"), *[call("peek", path="x")] * 5]
    agent, model = start(*peeks, "Done.", "Notes.", call("touch", targets=["web/a"]), "Done.")
    await agent.run("Go.")
    await agent.compact()
    await (await agent.harness.open("s")).run("Write.")
    assert rules(model.requests[-1]) == ["WEB"]
    assert (tmp_path / "web/a").exists()
