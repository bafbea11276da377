import pytest

from harness import Harness, tool
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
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


@pytest.fixture
def with_rules(start, tmp_path):
    write(
        tmp_path,
        {
            ".git/HEAD": "",
            ".claude/rules/typed.md": "---\npaths: web/**/*.{ts,tsx}\n---\nTYPED @../../style.md",
            "style.md": "STYLE",
            ".agents/agents/helper.md": "---\ndescription: Helps.\n---\nHelp.",
        },
    )
    tools = [start()[0].snapshot.tools[name] for name in ("peek", "touch")]

    def with_rules(*script):
        model = ScriptedModel(script)
        return Harness.new(model=model, store="memory://", tools=tools, sources=fs.standard()), model

    return with_rules


def typed(request):
    return [turn.text for turn in request.messages if "TYPED" in turn.text]


NOTE = """These instructions apply to {}web/**/*.{{ts,tsx}}:
<instructions source=".claude/rules/typed.md">
TYPED @../../style.md
</instructions>
<instructions source="style.md">
STYLE
</instructions>"""


@pytest.mark.parametrize(("workdir", "up"), [(".", ""), ("web/ui", "../../")])
async def test_a_rule_with_globs_arrives_at_the_first_match_and_outlasts_compaction(with_rules, tmp_path, workdir, up):
    here = tmp_path / "web/ui"
    peeks = [call("peek", path=str(here / name)) for name in ("a.py", "a.tsx", "b.ts", "x", "x", "x")]
    h, model = with_rules(*peeks, "Done.", "Notes.", "Done.")
    agent = h.agent("s", tmp_path / workdir)
    await agent.run("Go.")
    assert "TYPED" not in agent.system
    assert [typed(request) for request in model.requests[:4]] == [[], [], [NOTE.format(up)], [NOTE.format(up)]]
    await agent.compact()
    await (await h.open("s")).run("Again.")
    assert [text.count("TYPED") for text in typed(model.requests[-1])] == [1]


async def test_a_sub_agents_first_write_waits_for_a_rule_with_globs(with_rules, tmp_path):
    write_it = call("touch", targets=["web/a.ts"])

    def repeat(request):
        assert (len(typed(request)), (tmp_path / "web/a.ts").exists()) == (1, False)
        return write_it

    h, _ = with_rules(call("agent", name="helper", task="Write."), write_it, repeat, "Written.", "Done.")
    await h.agent("s", tmp_path).run("Go.")
    assert (tmp_path / "web/a.ts").exists()


async def test_a_path_in_a_remote_workspace_brings_the_rules_of_its_folder(tmp_path):
    write(tmp_path, {"here/web/AGENTS.md": "HOST", "there/web/AGENTS.md": "WEB", "there/web/a": "text"})
    model = ScriptedModel([call("read", path=str(tmp_path / "there/web/a")), "Done."])
    tools = workspace(backend=Remote(["sh"], root=tmp_path / "there"))
    h = Harness.new(model=model, store="memory://", tools=tools, sources=fs.standard())
    await h.agent("s", tmp_path / "here").run("Go.")
    assert [rules(request) for request in model.requests] == [[], ["WEB"]]
