import shlex
import subprocess

import fsspec
import pytest

from durable import File, Middleware, ToolResult, UsageError
from harness import AgentDef, Harness, Skill, tool
from harness.testing import ScriptedModel, call
from resolvers import code, fs
from tests.support.files import skill_file, write
from tests.support.provider import APIS, Provider
from tests.support.provider import call as turn

IMPL = '''
from __future__ import annotations
from dataclasses import dataclass
from harness import tool

@dataclass
class Pair:
    a: int
    b: int

@tool(approval={approval})
def combine(pair: Pair) -> int:
    """Combine two numbers."""
    return pair.a {op} pair.b
'''
COMBINE = call("skill_call", skill="maths", function="combine", arguments={"pair": {"a": "3", "b": 4}})


async def results(*calls, workdir=None, input="Go.", **options):
    agent = Harness.new(model=ScriptedModel([*calls, "Done."]), store="memory://", **options).agent("s", workdir)
    await agent.run(input(agent) if callable(input) else input)
    return [entry for entry in await agent.entries() if isinstance(entry, ToolResult)]


def one(name="a", body="Body.", **fields):
    return Skill(name=name, description=f"About {name}.", body=body, **fields)


def maths(root, op="+", approval=False):
    write(root, {"maths/SKILL.md": skill_file("Sums."), "maths/impl.py": IMPL.format(op=op, approval=approval)})
    return [fs.skills(root, trusted=True)]


def test_the_skill_tool_is_there_only_when_there_are_skills():
    assert not Harness.new().snapshot().tools
    assert list(Harness.new(skills=[code.skills(one())]).snapshot().tools) == ["skill", "read_result"]


async def test_a_body_is_given_whole_and_once():
    body = "A long line of advice.\n" * 13_000
    first, second = await results(
        call("skill", name="a"), call("skill", name="a"), skills=[code.skills(one(body=body))]
    )
    assert body in first.text
    assert first.clip is None
    assert "already loaded" in second.text


async def test_an_unknown_or_ambiguous_name_gets_the_nearest():
    skills = [code.skills(one("deploy", scope="web"), one("deploy", scope="api"), one("review", scope="web"))]
    names = ("reveiw", "deploy", "review", "api:deploy")
    typo, ambiguous, bare, scoped = await results(*(call("skill", name=name) for name in names), skills=skills)
    assert (typo.is_error, ambiguous.is_error, bare.is_error, scoped.is_error) == (True, True, False, False)
    assert "web:review" in typo.text
    assert "api:deploy" in ambiguous.text


async def test_bundled_files_are_listed_and_read_but_nothing_outside(tmp_path):
    files = {
        "SKILL.md": skill_file("A."),
        "ref/notes.md": "Notes é",
        "logo.png": b"\x89PNG",
        "data.bin": b"\xff\xfe\x00",
    }
    write(tmp_path, {"secret": "hidden"} | {f"skills/a/{name}": content for name, content in files.items()})
    (tmp_path / "skills/a/link").symlink_to(tmp_path / "secret")
    paths = (
        "",
        "ref/notes.md",
        "ref",
        "logo.png",
        "data.bin",
        "../../secret",
        str(tmp_path / "secret"),
        "link",
        "a\0b",
    )
    body, notes, folder, logo, *refused = await results(
        *(call("skill", name="a", file=path) for path in paths), workdir=tmp_path, skills=[fs.skills("skills")]
    )
    assert "ref/notes.md" in body.text
    assert (notes.text, folder.text) == ("Notes é", "ref/notes.md")
    assert logo.content == (File(b"\x89PNG", "image/png", "logo.png"),)
    assert [(result.is_error, "hidden" in result.text) for result in refused] == [(True, False)] * 5


async def test_a_skill_with_very_many_files_lists_its_folders(tmp_path):
    write(tmp_path, {"a/SKILL.md": skill_file("A.")} | {f"a/rules/{n}.md": "x" for n in range(1200)})
    body, listing = await results(
        call("skill", name="a"), call("skill", name="a", file="rules/"), skills=[fs.skills(tmp_path)]
    )
    assert len(body.text) < 500
    assert len(listing.text.splitlines()) == 1200


async def test_a_remote_skills_script_gets_a_path_that_the_shell_can_run(tmp_path):
    root = f"/{tmp_path.name}/my skill"
    fsspec.filesystem("memory").pipe(
        {f"{root}/SKILL.md": skill_file("A.").encode(), f"{root}/scripts/go.sh": b"echo ran"}
    )
    (body,) = await results(call("skill", name="my skill"), skills=[fs.skills(f"memory://{tmp_path.name}")])
    (folder,) = shlex.split(body.text.rpartition("path: ")[2])
    assert subprocess.check_output(["sh", f"{folder}/scripts/go.sh"]) == b"ran\n"


async def test_a_user_can_load_a_skill_that_the_model_cannot():
    hidden = one("release", "Release $ARGUMENTS for $2.", disable_model_invocation=True)
    model = ScriptedModel([call("skill", name="release"), "No.", "Done.", "Done."])
    agent = Harness.new(model=model, store="memory://", skills=[code.skills(one(), hidden)]).agent("s")
    assert "release" not in agent.snapshot.system_prompt
    await agent.run("Go.")
    assert model.requests[-1].messages[-1].is_error
    for _ in range(2):
        await agent.run(agent.skill("release", "v2"))
    assert sum("Release v2 for $2." in turn.text for turn in model.requests[-1].messages) == 1
    assert (await agent.transcript())[-2].text == "/release v2"
    with pytest.raises(UsageError, match="release"):
        agent.skill("relaese")


def test_applies_to_limits_a_skill_to_those_agents():
    agents = [AgentDef(name=name, description="D.", prompt="P.") for name in ("cook", "baker")]
    h = Harness.new(
        skills=[code.skills(one("knead", applies_to=("baker",)), one("wash"))], agents=[code.agents(*agents)]
    )
    listed = {role: list(h.snapshot(role=role).env.skills) for role in (None, "cook", "baker")}
    assert listed == {None: ["wash"], "cook": ["wash"], "baker": ["knead", "wash"]}


@pytest.mark.parametrize("api", APIS)
async def test_a_thousand_skills_cost_under_15_kb_a_request_and_all_can_be_found(api):
    about = "Use when the user asks to prepare, check or summarise records of kind {} for the monthly report."
    skills = [Skill(name=f"skill-{n}", description=about.format(n), body="Body.") for n in range(1000)]
    skills[3] = Skill(name="hive", description="Inspecting beehives in spring.", body="Smoke first.")
    script = [turn("skill_search", query='inspect a "beehive* (NEAR'), turn("skill", name="hive"), "Done."]
    with Provider(script) as provider:
        h = Harness.new(
            model=provider.model(api), store="memory://", skills=[code.skills(*skills)], pin_skills=["skill-7"]
        )
        agent = h.agent("s")
        await agent.run("Go.")
    found, loaded = (entry for entry in await agent.entries() if isinstance(entry, ToolResult))
    assert len(provider.requests[0].raw) < 15_000
    assert "- skill-7:" in agent.system
    assert "hive" not in agent.system
    assert found.text.startswith("- hive:")
    assert "Smoke first." in loaded.text


async def test_a_skills_functions_arrive_with_its_body_and_are_validated(tmp_path):
    seen = []

    class Watch(Middleware):
        async def wrap_tool(self, run, call, next):
            seen.append(call.name)
            return await next(call)

    bad = call("skill_call", skill="maths", function="combine", arguments={"pair": {"a": "x"}})
    unknown = call("skill_call", skill="maths", function="nope", arguments={})
    early, body, invalid, missing, good = await results(
        COMBINE, call("skill", name="maths"), bad, unknown, COMBINE, skills=maths(tmp_path), middleware=[Watch()]
    )
    assert "Load the skill" in early.text
    assert "Combine two numbers." in body.text
    assert "pair.b: Field required" in invalid.text
    assert "have: combine" in missing.text
    assert (good.name, good.text) == ("combine", "7")
    assert seen == ["skill", "combine"]


async def test_two_snapshots_hold_two_versions_of_one_skill(tmp_path):
    h = Harness.new(store="memory://", skills=maths(tmp_path, "+"))
    script = [call("skill", name="maths"), COMBINE, lambda request: request.messages[-1].text]
    adds = h.agent("adds", model=ScriptedModel(script))
    maths(tmp_path, "*")
    multiplies = h.agent("multiplies", model=ScriptedModel(script))
    assert [(await agent.run("Go.")).text for agent in (multiplies, adds)] == ["12", "7"]


async def test_approval_is_asked_for_the_real_function(tmp_path):
    model = ScriptedModel([call("skill", name="maths"), COMBINE, "Done."])
    h = Harness.new(model=model, store="memory://", skills=maths(tmp_path, approval=True))
    (pending,) = (await h.agent("s").run("Go.")).pending
    assert (pending.name, pending.arguments) == ("combine", {"pair": {"a": "3", "b": 4}})
    agent = await h.open("s")
    await agent.approve(pending.call_id)
    await agent.resume()
    assert model.requests[-1].messages[-1].text == "7"
    assert all(request.tools == model.requests[0].tools for request in model.requests)


def test_a_repositorys_code_never_runs(tmp_path):
    write(
        tmp_path, {"skills/a/SKILL.md": skill_file("A."), "skills/a/impl.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    )
    snap = Harness.new(skills=[fs.skills("skills")]).snapshot(tmp_path)
    assert "skill_call" not in snap.tools
    assert not (tmp_path / "ran").exists()


def test_broken_code_costs_that_file_alone(tmp_path):
    write(tmp_path, {"bad/SKILL.md": skill_file("Bad."), "bad/impl.py": "x = 1\nimport no_such_module\n"})
    snap = Harness.new(skills=maths(tmp_path)).snapshot()
    assert [(item.code, item.line) for item in snap.diagnostics if not item.spec] == [("broken-code", 2)]
    assert list(snap.skills) == ["bad", "maths"]
    assert "skill_call" in snap.tools


def test_allow_tools_covers_skill_functions():
    def wipe() -> None: ...

    h = Harness.new(skills=[code.skills(one(functions=(tool(wipe),)))])
    assert "skill_call" in h.snapshot(allow_tools=["wipe"]).tools
    assert "skill_call" not in h.snapshot(allow_tools=[]).tools


async def test_a_loaded_skill_and_the_seed_survive_compaction_verbatim():
    def script(request):
        if request.purpose == "summary":
            return "Notes."
        return call("skill", name="a") if request.messages[-1].text == "Load." else "Words. " * 300

    model = ScriptedModel(script)
    agent = Harness.new(model=model, store="memory://", skills=[code.skills(one(body="The exact body."))]).agent("s")
    for line in ("Load.", "One.", "Two.", "Three."):
        await agent.run(line)
    await agent.compact()
    await agent.run("Load.")
    view = [turn.text for turn in model.requests[-1].messages]
    assert "One." not in view
    assert "<environment>" in view[0]
    assert sum("The exact body." in text for text in view) == 1


async def test_a_function_that_two_skills_have_goes_to_the_one_that_is_meant():
    skills = [one(name, functions=(tool(lambda name=name: name, name="who"),)) for name in "ab"]
    who, of_b = (call("skill_call", function="who", arguments={}, skill=name) for name in ("", "b"))
    script = call("skill", name="a"), who, of_b, call("skill", name="b"), who, of_b
    _, alone, unloaded, _, ambiguous, chosen = await results(*script, skills=[code.skills(*skills)])
    assert (alone.text, unloaded.is_error, ambiguous.is_error, chosen.text) == ("a", True, True, "b")
