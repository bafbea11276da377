import asyncio
import hashlib
import shlex
from pathlib import Path

import pytest

from durable import BuildChanged, File, HarnessError, ToolResult, UsageError
from harness import AgentDef, Harness, Instructions, Skill, lint
from harness.policies.permissions import Permissions, deny
from harness.testing import ScriptedModel, call
from resolvers import SourceError, bundle, code, fs, layer, parse_agent, parse_skill
from tests.support.files import write

PNG = b"\x89PNG\r\n\x1a\n\xff"
HELPER = AgentDef(name="helper", description="Helps.", prompt="Help.")


def one(name="a", body="Body.", description="About it.", **fields):
    return Skill(name=name, description=description, body=body, **fields)


def harness(*script, **options):
    return Harness.new(model=ScriptedModel(script), store="memory://", **options)


async def results_of(session):
    return [entry for entry in await session.entries() if isinstance(entry, ToolResult)]


class Returning:
    def __init__(self, *items, first=None):
        self.items, self.first, self.loops = items, first, []

    async def resolve(self, workdir):
        self.loops.append(asyncio.get_running_loop())
        if self.first:
            await self.first()
        return self.items


class Yielding(Returning):
    async def resolve(self, workdir):
        for item in await super().resolve(workdir):
            yield item


async def test_async_resolvers_are_awaited_side_by_side_on_the_callers_loop_and_layer_in_order():
    together = asyncio.Barrier(4).wait
    low, high = Returning(one("a", "Low."), one("b"), first=together), Yielding(one("a", "High."), first=together)
    h = harness(
        skills=[low, code.skills(one("a", "Middle."), one("c")), high],
        agents=[Yielding(HELPER, first=together)],
        instructions=[Returning(Instructions(content="Be brief."), first=together)],
    )
    snap = (await asyncio.wait_for(h.open("s", create=True), 30)).snapshot
    assert {key: skill.body for key, skill in snap.skills.items()} == {"a": "High.", "b": "Body.", "c": "Body."}
    assert (list(snap.agents), snap.instructions[0].content) == (["helper"], "Be brief.")
    assert low.loops == high.loops == [asyncio.get_running_loop()]


@pytest.mark.parametrize("kind", [Returning, Yielding])
async def test_a_plain_call_points_to_open_and_works_once_the_sources_are_fetched(kind):
    h = harness(skills=[kind(one())])
    for plain in (h.snapshot, lambda: h.agent("s"), lambda: lint.check(h)):
        with pytest.raises(UsageError, match=rf"{kind.__name__}.resolve is async.*await h.open"):
            plain()
    assert list((await h.fetched()).snapshot().skills) == ["a"]


async def test_a_resolver_that_only_returns_an_awaitable_is_told_to_be_an_async_def():
    class Indirect:
        def resolve(self, workdir):
            return Returning().resolve(workdir)

    with pytest.raises(TypeError, match="declare it with `async def`"):
        await harness(skills=[Indirect()]).open("s", create=True)


async def test_a_session_gets_its_async_source_from_configure_or_is_refused_without_it():
    h = harness("Hello.", configure=lambda session: {"skills": [Returning(one(session.meta["tenant"]))]})
    await h.open("s", create=True, meta={"tenant": "acme"})
    assert list((await h.open("s")).snapshot.skills) == ["acme"]

    h = harness("Hello.")
    await (await h.open("s", create=True, skills=[Returning(one())])).run("Hi.")
    with pytest.raises(BuildChanged, match="a source of skills"):
        await (await h.open("s")).run("Hi.")


async def test_an_unreachable_source_raises_and_stops_the_others():
    stopped = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async def fail():
        raise SourceError("the database is down")

    with pytest.raises(SourceError, match="the database is down") as caught:
        await harness(skills=[Returning(first=hang), Yielding(first=fail)]).open("s", create=True)
    assert isinstance(caught.value, HarnessError)
    assert stopped == [True]


async def test_the_hosts_rules_bind_a_file_resolver_inside_an_async_one(tmp_path):
    class Wrapping:
        async def resolve(self, workdir):
            return fs.instructions("./AGENTS.md").resolve(workdir)

    write(tmp_path, {"AGENTS.md": "See @private.md", "private.md": "Private."})
    h = harness(instructions=[Wrapping()], middleware=[Permissions(deny("read", path="private.md"))], workdir=tmp_path)
    snap = (await h.open("s", create=True)).snapshot
    assert [item.content for item in snap.instructions] == ["See @private.md"]
    assert [item.code for item in snap.diagnostics if item.source.endswith(".md")] == ["not-permitted"]


async def test_a_sub_agent_reads_carried_files_without_fetching_again():
    source = Returning(one(files={"notes.md": "Noted."}))
    script = [call("agent", name="helper", task="Read."), call("skill", name="a", file="notes.md"), "Read.", "Done."]
    agent = await harness(*script, skills=[source, source], agents=[code.agents(HELPER)]).open("s", create=True)
    await agent.run("Go.")
    (delegated,) = await results_of(agent)
    assert [result.text for result in await results_of(agent.subagent(delegated.call_id))] == ["Noted."]
    assert len(source.loops) == 1


async def test_carried_files_are_served_as_a_folders_are(tmp_path):
    files = {"notes.md": "Noté.", "docs/deep/x.txt": b"Deep.", "logo.png": PNG, "blob": b"\xff", "SKILL.md": "Self."}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    paths = ["", "./notes.md", "docs", "docs\\deep/x.txt", "logo.png", "blob", "none.md", "../x", "/notes.md"]
    served = []
    for skill in (one(files=files), one(dir=str(tmp_path))):
        script = [call("skill", name="a", file=path) for path in paths]
        agent = harness(*script, "Done.", skills=[code.skills(skill)]).agent("s")
        await agent.run("Go.")
        served.append([(result.content, result.is_error) for result in await results_of(agent)])
    carried, in_a_folder = served
    assert in_a_folder[0][0] == (f"{carried[0][0][0]}\nIts folder, where its relative paths start: {tmp_path}",)
    assert carried[1:] == in_a_folder[1:]
    assert served[0][1:5] == [
        (("Noté.",), False),
        (("docs/deep/x.txt",), False),
        (("Deep.",), False),
        ((File(PNG, "image/png", "logo.png"),), False),
    ]


async def test_a_carried_script_gets_a_folder_and_a_carried_secret_asks_first():
    skill = one(files={"scripts/go.sh": "echo went", ".env": "KEY=1"})
    agent = harness(call("skill", name="a"), call("skill", name="a", file=".env"), skills=[code.skills(skill)]).agent(
        "s"
    )
    assert (await agent.run("Go.")).status == "paused"
    (loaded,) = await results_of(agent)
    assert Path(shlex.split(loaded.text.rpartition(": ")[2])[0], "scripts/go.sh").read_text() == "echo went"


async def test_a_recorded_snapshot_has_the_files_as_they_were():
    old = one(files={"notes.md": "Old.", "raw.txt": b"Raw.", "logo.png": PNG})
    source = Returning(old)
    h = harness("Hello.", call("skill", name="a", file="notes.md"), "Done.", skills=[source])
    await (await h.open("s", create=True)).run("Hi.")
    source.items = [one(files={"notes.md": "New."})]
    assert list(map(str, await (await h.open("s")).changes())) == ["changed skill a"]
    agent = await h.open("s", recorded=True)
    assert agent.snapshot.skills["a"] == old
    await agent.run("Read.")
    assert [result.text for result in await results_of(agent)] == ["Old."]


def test_a_digest_ignores_the_order_of_files_and_is_unchanged_without_any():
    before_files = (
        '{"source":"code","name":"a","description":"About it.","scope":"","tools":null,"extra":{},"body":"Body.",'
        '"applies_to":[],"disable_model_invocation":false,"license":null,"compatibility":null,"metadata":{},'
        '"dir":null,"code":null}'
    )
    assert one().digest == one(files={}).digest == hashlib.sha256(before_files.encode()).hexdigest()
    assert one(files={"a": "1", "b": b"2"}).digest == one(files={"b": memoryview(b"2"), "a": "1"}).digest
    with pytest.raises(ValueError, match="give one of the two"):
        one(dir="somewhere", files={"a": "1"})


def test_a_bad_path_costs_that_file_alone():
    skill = one(files=dict.fromkeys(["ok.md", "../out.sh", "/abs", "", "ok.md/below", "./ok.md", "a\nb"], "Text."))
    assert [item.code for item in layer([code.skills(skill)], Path()).diagnostics] == ["bad-file-name"] * 6
    assert bundle.files(skill) == [path.name for path in bundle.local_dir(skill).iterdir()] == ["ok.md"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname: a\r\ndescription: Fine.\r\n---\r\nBody.",
        "---\ndescription: Use: when\ndescription: twice\ntools: no Bash\n---\nBody.",
        "---\nname: other\ndescription: Fine.\ndisable: true\n---\nBody.",
        "---\nname: a\n---\nBody.",
        "Body.",
        "\0",
    ],
)
def test_text_parses_as_its_file_does(text, tmp_path):
    write(tmp_path, {"skills/a/SKILL.md": text, "agents/a.md": text})
    skills = list(fs.skills(tmp_path / "skills").resolve(tmp_path))
    skills = [item.model_copy(update={"dir": None}) if isinstance(item, Skill) else item for item in skills]
    agents = list(fs.agents(tmp_path / "agents").resolve(tmp_path))
    assert parse_skill(text, name="a", source=skills[0].source) == skills
    assert parse_agent(text.encode(), name="a", source=agents[0].source) == agents


def test_artifacts_made_in_code_get_a_files_diagnostics():
    skills = [
        one("Bad Name", description="x" * 1025),
        one("blank", description=" "),
        one("n" * 257),
        one("huge", "x" * 4_000_001),
        one("half", files={"a.md": "\ud800"}),
        one("linked", "See [a](a.md) and [b](b.md).", files={"a.md": "A.", "impl.py": "raise SystemExit"}),
    ]
    h = harness(skills=[code.skills(*skills)], agents=[code.agents(AgentDef(name="mute", description="", prompt="."))])
    assert (list(h.snapshot().skills), list(h.snapshot().agents)) == (
        [s.key for s in skills if s.key != "half"],
        ["mute"],
    )
    assert [(item.code, item.severity, item.fix.partition(":")[0][:16]) for item in lint.check(h).findings] == [
        ("bad-name", "warning", "skill 'nnnnnnnnn"),
        ("broken-reference", "error", "skill 'linked'"),
        ("long-description", "warning", "skill 'Bad Name'"),
        ("missing-description", "warning", "agent 'mute'"),
        ("missing-description", "warning", "skill 'blank'"),
        ("name-format", "warning", "skill 'Bad Name'"),
        ("name-format", "warning", "skill 'nnnnnnnnn"),
        ("not-utf8", "error", "skill 'half'"),
        ("too-large", "warning", "skill 'huge'"),
        ("untrusted-code", "warning", "skill 'linked'"),
    ]
