"""Path rules, containment and secret files bind every reader alike."""

import os
import zipfile

import pytest

from durable import Middleware, Result, UsageError
from harness import AgentDef, Harness
from harness.memory import Notes
from harness.policies.permissions import Permissions, allow, ask, deny
from harness.testing import ScriptedModel, call
from resolvers import code, fs
from tests.support.calling import answer, fate, results, scripted
from tests.support.files import skill_file, write

KEPT_BACK = "[Files and folders that the permissions keep from this search: {}.]"


class Hiding(Middleware):
    """Forwards the usual hooks to a policy, and no others."""

    def __init__(self, inner, only=None):
        self._inner = inner
        self._only = only

    async def wrap_run(self, run, next):
        return await self._inner.wrap_run(run, next)

    async def wrap_tool(self, run, call, next):
        if self._only and call.name != self._only:
            return await next(call)
        return await self._inner.wrap_tool(run, call, next)


class Forwarding(Hiding):
    def judge_files(self, workdir, run, call):
        return self._inner.judge_files(workdir, run, call)


def in_private(call):
    return call.values["path"].startswith("private/")


def in_src(call):
    return call.values["path"].startswith("src/")


OTHER_TOOLS = allow("grep", "edit", "write", "list")
POLICIES = {
    "deny": lambda: Permissions(deny("read", path="private")),
    "deny in another case": lambda: Permissions(deny("Read", path="PRIVATE/*.TXT")),
    "when": lambda: Permissions(deny("read", when=in_private)),
    "predicate": lambda: Permissions(deny("read", path=lambda path: path.endswith("plan.txt"))),
    "allow-list": lambda: Permissions(allow("read", path="src"), OTHER_TOOLS, default="deny"),
    "allow-list by when": lambda: Permissions(allow("read", when=in_src), OTHER_TOOLS, default="deny"),
    "mode": lambda: Permissions(modes={"careful": [deny("read", path="private")], "free": []}),
    "wrapped": lambda: Hiding(Permissions(deny("read", path="private"))),
    "ask": lambda: Permissions(ask("read", path="private")),
    "ask by default": lambda: Permissions(allow("read", path="src"), OTHER_TOOLS, default="ask"),
}


@pytest.fixture
def work(tmp_path):
    return write(tmp_path / "work", {"src/a.txt": "word OPEN", "private/plan.txt": "word  HIDDEN"})


def sent(agent):
    return " ".join(f"{request.system} {[turn.text for turn in request.messages]}" for request in agent.model.requests)


@pytest.mark.parametrize("name", POLICIES)
async def test_what_read_may_not_show_no_other_tool_does(work, name):
    (work / "src/link.txt").symlink_to("../private/plan.txt")
    options = {"middleware": [POLICIES[name]()]}
    expected = "asked" if name.startswith("ask") else "refused"
    for path in ("private/plan.txt", "./src/../private/plan.txt", "src/link.txt", f"{work}/private/plan.txt"):
        assert await fate(work, call("read", path=path), **options) == expected, path
        assert await fate(work, call("grep", pattern="word", path=path), **options) == expected, path
        assert await fate(work, call("edit", path=path, old="word", new="x"), **options) == expected, path
    assert await fate(work, call("edit", path="src/a.txt", old="OPEN", new="OPEN"), **options) == "ran"
    assert (await answer(work, call("grep", pattern="word"), **options)).text == "src/a.txt:1:word OPEN"
    assert (await answer(work, call("grep", pattern="absent"), **options)).text.split("\n") == [
        "No matches.",
        "[Links and special files, which are not searched: src/link.txt.]",
        KEPT_BACK.format(1),
    ]


async def test_a_rule_on_a_search_binds_it_below_where_it_starts(work):
    options = {"middleware": [Permissions(deny("grep", "list", path="private"))]}
    assert (await answer(work, call("list", glob="*"), **options)).text == "src/a.txt"
    assert (await answer(work, call("grep", pattern="HID"), **options)).text == f"No matches.\n{KEPT_BACK.format(1)}"
    assert await fate(work, call("read", path="private/plan.txt"), **options) == "ran"


async def test_approving_a_search_opens_only_what_the_person_was_asked_about(work):
    write(work, {".env": "word", "private/.env": "word"})
    policy = Permissions(ask("grep"), ask("*", path="private"))
    everywhere = await answer(work, call("grep", pattern="HID"), middleware=[policy])
    assert everywhere.text.startswith("No matches.")
    there = await answer(work, call("grep", pattern="word", path="private"), middleware=[policy])
    assert there.text.split("\n") == [
        "private/plan.txt:1:word  HIDDEN",
        "[Not searched, as such files usually hold secrets: private/.env.]",
    ]


@pytest.mark.parametrize(
    "policy",
    [
        Permissions(allow("grep"), default="deny"),
        Permissions(deny("read")),
        Permissions(allow("read", path="src"), allow("grep", path="private"), default="deny"),
    ],
)
async def test_a_search_that_the_host_allows_by_itself_is_not_bound_to_read(work, policy):
    result = await answer(work, call("grep", pattern="HID", path="private"), middleware=[policy])
    assert result.text == "private/plan.txt:1:word  HIDDEN"


async def test_a_policy_that_a_wrapper_keeps_for_one_tool_does_not_judge_the_calls_of_others(work):
    policy = Hiding(Permissions(allow("shell"), default="deny"), only="shell")
    calls = [call("shell", command="true"), call("read", path="src/a.txt"), call("write", path="b", content="")]
    agent = scripted(work, calls, middleware=[policy])
    await agent.run("go")
    assert [result.is_error for result in await results(agent)] == [False, False, False]


async def test_a_write_tells_nothing_of_a_file_that_may_not_be_read(work):
    write(work, {"private/plan.txt": b"a\ncaf\xe9"})
    result = await answer(work, call("write", path="private/plan.txt", content=""), middleware=[POLICIES["deny"]()])
    assert result.text == "private/plan.txt is not UTF-8 text."


# Secrets


@pytest.mark.parametrize("path", [".env", "deploy/ID_RSA", "innocent.txt", "linked/.env", "twin.txt"])
async def test_a_file_of_secrets_asks_under_any_of_its_names(work, path):
    write(work, {".env": "KEY=1", "deploy/ID_RSA": "KEY=1", "shared.cfg": "KEY=1", "linked/x": ""})
    (work / "innocent.txt").symlink_to(".env")
    (work / "linked/.env").symlink_to("../shared.cfg")
    os.link(work / ".env", work / "twin.txt")
    reading = [call("read", path=path), call("grep", pattern="KEY", path=path)]
    for made in (*reading, call("edit", path=path, old="KEY", new="KEY")):
        assert await fate(work, made) == "asked"
        assert await fate(work, made, middleware=[Permissions(allow("*"))]) == "asked"
    assert (await answer(work, reading[0])).text == "1\tKEY=1"


async def test_a_search_names_the_secret_files_that_it_passed_over_whatever_they_hold(work):
    write(work, {".env": "KEY=1", ".env.example": "KEY=", "tls.pem": "other"})
    os.link(work / ".env", work / "twin.txt")
    assert (await answer(work, call("grep", pattern="KEY"))).text.split("\n") == [
        ".env.example:1:KEY=",
        "[Not searched, as such files usually hold secrets: .env, tls.pem, twin.txt.]",
    ]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        *((glob, "ran") for glob in ("conf/.env.test", ".env.test", ".env*", "conf/.env.*", ["src", ".env.test"])),
        *((glob, "asked") for glob in ("conf", "conf/*", "**", "*.*", "*.test", ".env", ["conf", "*.pem"])),
    ],
)
async def test_only_an_allow_rule_that_names_a_secret_file_lets_it_be_read_unasked(work, glob, expected):
    write(work, {"conf/.env.test": "KEY=1"})
    options = {"middleware": [Permissions(allow("read", path=glob))]}
    assert await fate(work, call("read", path="conf/.env.test"), **options) == expected
    found = await answer(work, call("grep", pattern="KEY"), **options)
    assert ("KEY=1" in found.text) == (expected == "ran")


async def test_a_hard_link_opens_neither_a_denied_file_nor_the_store(work, tmp_path):
    os.link(work / "private/plan.txt", work / "twin.txt")
    os.link(work / "src/a.txt", work / "harmless.txt")
    store = f"sqlite:///{tmp_path}/s.db"
    calls = [call("read", path=path) for path in ("twin.txt", "copy.db", "harmless.txt")]
    agent = scripted(work, "ready", *calls, middleware=[POLICIES["deny"]()], store=store)
    await agent.run("go")
    os.link(tmp_path / "s.db", work / "copy.db")
    await agent.run("go")
    assert [result.text for result in await results(agent)] == [
        "This call of read is not permitted on twin.txt.",
        "This call of read is not permitted on copy.db. It belongs to the session store.",
        "1\tword OPEN",
    ]


# Links that change


class Swapping(Middleware):
    """Does what a command of another agent could do, just after the rules have judged a call."""

    async def wrap_tool(self, run, call, next):
        (run.workdir / "src").rename(run.workdir / "moved")
        (run.workdir / "src").symlink_to("private")
        return await next(call)


@pytest.mark.parametrize("made", [call("read", path="src/plan.txt"), call("write", path="src/plan.txt", content="")])
@pytest.mark.parametrize("wrap", [Hiding, lambda policy: policy])
@pytest.mark.parametrize("rule", [deny("*", path="private"), allow("*", path="src")])
async def test_a_link_put_in_after_the_rules_have_judged_a_call_gets_past_none(work, made, wrap, rule):
    policy = Permissions(rule, default="deny" if rule.effect == "allow" else "allow")
    assert await fate(work, made, middleware=[wrap(policy), Swapping()]) == "refused"
    assert (work / "private/plan.txt").read_text() == "word  HIDDEN"


@pytest.mark.parametrize(
    "made",
    [
        call("read", path="src/a.txt"),
        call("grep", pattern="OUT", path="src/a.txt"),
        call("edit", path="src/a.txt", old="OUTSIDE", new=""),
        call("write", path="src/new/b.txt", content=""),
    ],
)
async def test_a_link_put_in_just_before_the_opening_leads_nowhere(work, tmp_path, monkeypatch, made):
    write(tmp_path, {"outside/a.txt": "OUTSIDE"})
    real = os.open

    def swap_and_open(path, *arguments, **options):
        if "src" in os.fspath(path).split("/") and not (work / "src").is_symlink():
            (work / "src").rename(work / "moved")
            (work / "src").symlink_to(tmp_path / "outside")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_and_open)
    assert "Not a directory" in (await answer(work, made)).text
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"a.txt": "OUTSIDE"}


# Builds


def built(work, *middleware, **options):
    options = {"store": "memory://", "instructions": [fs.instructions("AGENTS.md")], **options}
    return Harness.new(model=ScriptedModel(["done"] * 2), workdir=work, middleware=middleware, **options)


@pytest.fixture
def importing(work):
    files = {"AGENTS.md": "ROOT\n@private/plan.txt\n@src/a.txt", "private/plan.txt": "HIDDEN @../src/deep.txt"}
    return write(work, {**files, "src/deep.txt": "DEEP"})


def loaded(snapshot):
    return [item.content.split()[0] for item in snapshot.instructions]


@pytest.mark.parametrize("name", POLICIES)
def test_a_build_leaves_out_an_import_that_read_may_not_show(importing, name):
    policy = Forwarding(POLICIES["deny"]()) if name == "wrapped" else POLICIES[name]()
    snapshot = built(importing, policy).snapshot()
    assert loaded(snapshot) == ["ROOT", "word"]
    faults = [(item.source, item.line) for item in snapshot.diagnostics if item.code == "not-permitted"]
    assert faults == [(f"{importing}/AGENTS.md", 2)]


def test_builds_with_other_rules_share_nothing_through_the_cache(importing, skip_time):
    write(importing, {"skills/a/SKILL.md": skill_file("A.")})
    skip_time(60)  # Files that have only just been written are never cached.
    h = built(importing, skills=[fs.skills("skills")])
    strict = [Permissions(deny("*", path=["private", "skills/a"]))]
    snapshots = [h.snapshot(middleware=middleware) for middleware in ([], strict, strict, [])]
    assert [(len(item.instructions), len(item.skills)) for item in snapshots] == [(4, 1), (2, 0), (2, 0), (4, 1)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (deny("*", path="AGENTS.md"), []),
        (deny("read", when=lambda call: call.values["path"] == "AGENTS.md"), []),
        (ask("read", path="AGENTS.md"), ["ROOT"]),
        (deny("write", "edit", path="AGENTS.md"), ["ROOT"]),
        (deny("*"), ["ROOT"]),
        (deny("*", when=lambda call: call.name != "refund"), ["ROOT"]),
        (deny("*", when=lambda call: call.values["cents"] > 5), ["ROOT"]),
    ],
)
def test_a_file_that_a_source_names_is_left_out_only_by_a_deny_that_singles_it_out(work, rule, expected):
    write(work, {"AGENTS.md": "ROOT"})
    assert loaded(built(work, Permissions(rule, default="deny")).snapshot()) == expected


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_instructions_cannot_be_a_link_to_what_may_not_be_read(work, link):
    write(work, {".env": "KEY=1", "web/x": ""})
    link(work / "private/plan.txt", work / "AGENTS.md")
    link(work / ".env", work / "web/AGENTS.md")
    snapshot = built(work, POLICIES["deny"]()).snapshot()
    assert (loaded(snapshot), [item.severity for item in snapshot.diagnostics if "AGENTS" in item.source]) == (
        [],
        ["error", "error"],
    )


def test_rules_do_not_take_away_the_hosts_own_sources_outside_the_workdir(work, tmp_path):
    write(tmp_path, {"app/rules.md": "HOST", "app/skills/a/SKILL.md": skill_file("A.")})
    sources = {"instructions": [fs.instructions(tmp_path / "app/rules.md")], "skills": [fs.skills(tmp_path / "app")]}
    snapshot = built(work, Permissions(deny("*", path=tmp_path / "app")), **sources).snapshot()
    assert (loaded(snapshot), list(snapshot.skills)) == (["HOST"], ["skills:a"])


@pytest.mark.parametrize("is_hidden", [False, True])
async def test_a_denied_import_reaches_neither_the_model_nor_the_store(importing, tmp_path, is_hidden):
    policy = POLICIES["deny"]()
    async with built(importing, Hiding(policy) if is_hidden else policy, store=f"sqlite:///{tmp_path}/s.db") as h:
        agent = h.agent("s")
        if is_hidden:
            with pytest.raises(UsageError, match=r"plan\.txt from being read.*forward judge_files"):
                await agent.run("go")
        else:
            assert (await agent.run("go")).status == "completed"
    assert "HIDDEN" not in sent(agent)
    assert not any(b"HIDDEN" in path.read_bytes() for path in tmp_path.glob("s.db*"))


async def test_a_recorded_snapshot_is_refused_once_a_rule_denies_part_of_it(importing):
    h = built(importing)
    await h.agent("s").run("go")
    agent = await h.open("s", recorded=True, middleware=[POLICIES["deny"]()])
    with pytest.raises(UsageError, match="not recorded ones"):
        await agent.run("go")


async def test_a_run_that_middleware_answers_by_itself_still_stores_its_snapshot(work):
    class Cached(Middleware):
        async def wrap_run(self, run, next):
            return Result("completed", "known")

    h = built(work, Cached())
    await h.agent("s").run("go")
    assert (await h.open("s", recorded=True)).snapshot.digest == h.snapshot().digest


async def test_a_sub_agents_search_is_bound_too(work):
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
    turns = call("agent", name="helper", task="t"), call("grep", pattern="word"), "found"
    agent = scripted(work, *turns, agents=agents, middleware=[POLICIES["wrapped"]()])
    await agent.run("go")
    assert "OPEN" in sent(agent) and "HIDDEN" not in sent(agent)


# Skills


@pytest.mark.parametrize(
    ("file", "policy", "expected"),
    [
        ("notes.txt", Permissions(deny("*", path="notes.txt")), "refused"),
        ("link.txt", Permissions(deny("read", path="skills/s/notes.txt")), "refused"),
        ("notes.txt", Hiding(Permissions(deny("read", path="notes.txt"))), "refused"),
        ("notes.txt", Permissions(ask("read", path="notes.txt")), "asked"),
        ("notes.txt", Permissions(allow("read", path="src"), default="deny"), "shown"),
        (".env", Permissions(), "asked"),
        (".env", Permissions(allow("read", path="skills/s/.env")), "shown"),
    ],
)
async def test_a_skills_file_passes_the_gate(work, file, policy, expected):
    write(work, {"skills/s/SKILL.md": skill_file("S."), "skills/s/notes.txt": "HIDDEN", "skills/s/.env": "HIDDEN"})
    (work / "skills/s/link.txt").symlink_to("notes.txt")
    turns = call("skill", name="s"), call("skill", name="s", file=file)
    agent = scripted(work, *turns, skills=[fs.skills("skills")], middleware=[policy])
    result = await agent.run("go")
    assert (result.status == "paused", "HIDDEN" in sent(agent)) == (expected == "asked", expected == "shown")


async def test_a_remote_skills_file_of_secrets_asks(work, tmp_path):
    with zipfile.ZipFile(tmp_path / "skills.zip", "w") as archive:
        archive.writestr("s/SKILL.md", skill_file("S."))
        archive.writestr("s/.env", "KEY=1")
    options = {"skills": [fs.skills(f"zip://::{tmp_path}/skills.zip")]}
    assert await fate(work, call("skill", name="s", file=".env"), **options) == "asked"
    assert (await answer(work, call("skill", name="s", file=".env"), **options)).text == "KEY=1"


# Notes


@pytest.mark.parametrize("target", [".env", "private/plan.txt"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("absolute", [False, True])
async def test_notes_neither_show_nor_change_a_file_that_may_not_be_read(work, caplog, target, link, absolute):
    write(work, {target: "HIDDEN"})
    link(work / target, work / "NOTES.md")
    notes = Notes(work / "NOTES.md" if absolute else "NOTES.md")
    agent = scripted(work, call("remember", note="x"), middleware=[notes, POLICIES["deny"]()])
    await agent.run("go")
    assert "HIDDEN" not in sent(agent) and "are not shown" in caplog.text
    assert (await results(agent))[0].is_error and (work / target).read_text() == "HIDDEN"


async def test_notes_ahead_of_a_hidden_policy_that_denies_them_stop_the_run(work):
    agent = scripted(work, middleware=[Notes("private/plan.txt"), POLICIES["wrapped"]()])
    with pytest.raises(UsageError, match=r"plan\.txt from being read"):
        await agent.run("go")
    assert (await agent.log()).head == 0


async def test_notes_need_not_be_on_an_allow_list(work):
    policy = Permissions(allow("read", path="src"), allow("remember"), default="deny")
    agent = scripted(work, call("remember", note="x"), middleware=[Notes("private/plan.txt"), policy])
    await agent.run("go")
    assert "HIDDEN" in sent(agent) and (work / "private/plan.txt").read_text() == "word  HIDDEN\n- x\n"
