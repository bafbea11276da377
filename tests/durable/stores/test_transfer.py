import io
import stat

import pytest

from durable import File, SessionExists, SessionNotFound, UsageError
from durable.stores import MemoryStore
from durable.stores.transfer import copy, export, restore
from harness import AgentDef, Harness, Skill
from harness.testing import ScriptedModel, call
from resolvers import code

ODD = "é\0\ud800\u2028"


def build(store, folder, *script):
    skills = [code.skills(Skill(name="notes", description="Take notes.", body="As recorded."))]
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
    return Harness.new(model=ScriptedModel(script), store=store, workdir=folder, skills=skills, agents=agents)


@pytest.fixture
async def source(tmp_path):
    h = build(MemoryStore(), tmp_path, call("agent", name="helper", task="help"), "helped", "done", "fine")
    await h.agent("a").run(["look\u2028😀", File(b"\0\xff", "image/png")])
    await h.agent("a").steer("unread")
    await h.agent(ODD).run("hello")
    return h.store


async def everything(store, parent=None):
    found = []
    for info in await store.sessions(parent=parent):
        stored = await store.read(info.id)
        found += [(info, stored.rows, [item.body for item in stored.mail]), *await everything(store, info.id)]
    return found


async def exported(store):
    await export(store, stream := io.BytesIO())
    return stream.getvalue()


async def test_a_copy_has_sub_agents_mail_times_and_snapshots(source, store, tmp_path):
    for _ in range(2):
        assert await copy(source, store) == ["a", ODD]
    assert len(await everything(store)) == 3
    assert await everything(store) == await everything(source)
    bare = Harness.new(model=ScriptedModel([]), store=store)
    assert (await bare.open("a", recorded=True)).snapshot.skills["notes"].body == "As recorded."


async def test_export_and_restore_round_trip(source, store, tmp_path):
    assert await export(source, path := tmp_path / "out.jsonl") == ["a", ODD]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert await restore(store, path) == ["a", ODD]
    assert await everything(store) == await everything(source)
    assert await exported(store) == path.read_bytes()


async def test_only_the_named_sessions_move_and_an_unknown_one_spoils_no_file(source, tmp_path):
    assert await copy(source, target := MemoryStore(), ["a"]) == ["a"]
    assert len(await everything(target)) == 2
    (path := tmp_path / "out.jsonl").write_text("earlier")
    with pytest.raises(SessionNotFound, match="typo"):
        await export(source, path, ["a", "typo"])
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


async def test_a_different_session_is_kept_and_the_others_are_copied(source, tmp_path):
    await build(target := MemoryStore(), tmp_path, "mine").agent("a").run("other")
    before = await everything(target)
    with pytest.raises(SessionExists, match="'a'"):
        await copy(source, target)
    assert [item for item in await everything(target) if item[0].id != ODD] == before
    assert await target.read(ODD)


async def test_a_second_copy_adds_what_is_new_and_never_rolls_back(source, tmp_path):
    old = await exported(source)
    await copy(source, target := MemoryStore())
    await build(source, tmp_path, "more").agent(ODD).run("again")
    await copy(source, target)
    await restore(target, io.BytesIO(old))
    assert await everything(target) == await everything(source)


@pytest.mark.parametrize(
    "resave",
    [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n\r\n"), bytes.strip, lambda d: d * 2],
)
async def test_a_file_that_an_editor_saved_again_restores_the_same(source, resave):
    await restore(target := MemoryStore(), io.BytesIO(resave(await exported(source))))
    assert await everything(target) == await everything(source)


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda data: b"", ":1: the file ends early"),
        (lambda data: data[: data.rindex(b'{"end"')], ":7: the file ends early"),
        (lambda data: data[:-100], ":6: damaged"),
        (lambda data: data.replace(b"hello", b"jello"), ":6: damaged.*checksum"),
        (lambda data: data.replace(b"As recorded", b"As reworded"), ":2: damaged.*checksum"),
        (lambda data: data.replace(b'"status":"completed"', b'"status":"odd"'), ":3: damaged"),
        (lambda data: b"\n".join(data.split(b"\n")[:2] + data.split(b"\n")[3:]), ":6: damaged.*5 records"),
        (lambda data: data.replace(b'"version":2', b'"version":3'), ":1: .*upgrade"),
        (lambda data: data.decode().encode("utf-16"), ":1: damaged.*utf-8"),
        (lambda data: b"[1]\n", ":1: damaged, or no export"),
    ],
)
async def test_a_damaged_file_is_refused_with_its_line_and_adds_nothing(source, tmp_path, damage, error):
    (path := tmp_path / "out.jsonl").write_bytes(damage(await exported(source)))
    with pytest.raises(UsageError, match=f"out.jsonl{error}"):
        await restore(target := MemoryStore(), path)
    assert await target.sessions() == []
