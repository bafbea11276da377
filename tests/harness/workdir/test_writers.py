"""What a write asks, what it never destroys, and whom it holds up."""

import asyncio
import os
import random
import re
import subprocess
import threading
import tracemalloc

import pytest

from durable import REDACTED
from harness.memory import Notes
from harness.policies.permissions import Permissions, allow, ask, deny
from harness.testing import call
from resolvers import fs
from tests.support.calling import answer, fate, results, scripted
from tests.support.files import write

KEY = "invented-key-0123456789-0123456789"
ALLOWED = {"middleware": [Permissions(allow("*"))]}


async def questions(agent):
    """Each question that a run asks, all of which are approved."""
    asked = []
    result = await agent.run("go")
    while result.status == "paused":
        for pending in result.pending:
            asked.append(pending.reason)
            await agent.approve(pending.call_id)
        result = await agent.resume()
    return asked


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *(
            (path, "asked")
            for path in (
                *(".mcp.json", "web/.MCP.json", ".codex/config.toml", ".cursor/rules/a.mdc", ".cursorrules"),
                *("CLAUDE.local.md", "a/AGENTS.override.md", "GEMINI.md", ".gemini/settings.json", "opencode.json"),
                *(".github/copilot-instructions.md", ".github/agents/a.md", ".vscode/mcp.json", "shared/mcp.json"),
            )
        ),
        *((path, "ran") for path in (".github/workflows/ci.yml", "agents/a.md", "mcp.json", "config", "objects/a")),
    ],
)
async def test_other_agents_configuration_is_guarded_like_ours(tmp_path, path, expected):
    (tmp_path / ".cursor").symlink_to("shared")
    assert await fate(tmp_path, call("write", path=path, content="x"), **ALLOWED) == expected


@pytest.mark.parametrize("given", [(), ("HEAD",), ("HEAD", "config"), ("HEAD", "objects/x", "refs/x")])
async def test_unasked_writes_cannot_give_git_a_command_to_run(tmp_path, given):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    config = f'[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nfsmonitor = "touch {tmp_path}/ran"\n'
    files = {"objects/x": "", "refs/x": "", "config": config, "HEAD": "ref: refs/heads/main\n"}
    web = write(tmp_path / "web", {"page": "", **{name: files[name] for name in given}})
    for name, content in files.items():
        if name not in given:
            await fate(web, call("write", path=name, content=content), **ALLOWED)
    subprocess.run(["git", "status"], cwd=web, capture_output=True, check=False)
    assert not (tmp_path / "ran").exists()
    subprocess.run(["git", "status"], cwd=write(web, files), capture_output=True, check=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("made", "middleware", "question"),
    [
        (
            call("write", path="AGENTS.md", content="x"),
            [Permissions(default="ask")],
            "write needs approval, and AGENTS.md controls what git or later agents do",
        ),
        (
            call("edit", path="link", old="A", new="B"),
            [
                Permissions(ask("edit", reason="it is Friday")),
                Permissions(ask("*", path=".codex", reason="it is theirs")),
            ],
            "it is Friday, and it is theirs, and .codex/auth.json usually holds secrets, and .codex/auth.json controls "
            "what git or later agents do, and a link leads it to '.codex/auth.json'",
        ),
        (
            call("read", path=".codex/auth.json"),
            [Permissions(ask("read", path=".codex"))],
            "read needs approval, and .codex/auth.json usually holds secrets",
        ),
        (
            call("remember", note="x"),
            [Notes(".claude/notes.md"), Permissions(default="ask")],
            "remember needs approval, and .claude/notes.md controls what git or later agents do",
        ),
    ],
)
async def test_a_person_is_asked_once_and_told_all_of_it(tmp_path, made, middleware, question):
    write(tmp_path, {".codex/auth.json": "A"})
    (tmp_path / "link").symlink_to(".codex/auth.json")
    agent = scripted(tmp_path, made, middleware=middleware)
    assert await questions(agent) == [question]
    assert not (await results(agent))[0].is_error


async def test_calls_that_run_together_wait_in_their_own_order(tmp_path):
    paths = [str(number) for number in range(30)]
    agent = scripted(tmp_path, [call("read", path=path) for path in paths], middleware=[Permissions(default="ask")])
    assert [item.arguments["path"] for item in (await agent.run("go")).pending] == paths


async def test_an_approval_does_not_follow_a_link_that_was_changed_since(tmp_path):
    (tmp_path / "link").symlink_to("a")
    agent = scripted(tmp_path, call("write", path="link", content="x"), middleware=[Permissions(default="ask")])
    await agent.approve((await agent.run("go")).pending[0].call_id)
    (tmp_path / "link").unlink()
    (tmp_path / "link").symlink_to("b")
    assert [item.reason for item in (await agent.resume()).pending] == [
        "write needs approval, and a link leads it to 'b'"
    ]


async def test_nobody_is_asked_about_a_call_that_would_be_refused(tmp_path):
    policies = [Permissions(default="ask"), Permissions(deny("write", path="frozen"))]
    for path in ("../outside", "frozen/a"):
        assert await fate(tmp_path, call("write", path=path, content=""), middleware=policies) == "refused"


@pytest.mark.parametrize("rule", [ask("write"), ask("*", path="web")])
async def test_a_folders_instructions_come_before_any_question(tmp_path, rule):
    write(tmp_path, {"web/AGENTS.md": "Use tabs."})
    made = [call("write", path="web/a", content="x") for _ in range(2)]
    agent = scripted(tmp_path, *made, instructions=[fs.instructions("AGENTS.md")], middleware=[Permissions(rule)])
    assert await questions(agent) == ["write needs approval"]
    assert "Use tabs." in agent.model.requests[1].messages[-1].text
    assert [result.is_error for result in await results(agent)] == [True, False]


@pytest.mark.parametrize("first", [Permissions(), Permissions(default="ask")])
async def test_a_denied_call_brings_no_instructions(tmp_path, first):
    write(tmp_path, {"web/AGENTS.md": "Use tabs."})
    options = {"instructions": [fs.instructions("AGENTS.md")], "middleware": [first, Permissions(deny("write"))]}
    agent = scripted(tmp_path, call("write", path="web/a", content="x"), **options)
    assert await questions(agent) == []
    assert not any("Use tabs." in turn.text for turn in agent.model.requests[-1].messages)


async def test_a_blanked_key_is_never_written_over_the_real_one(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write(tmp_path, {"app.cfg": f"KEY={KEY}\nDEBUG=0\n", "docs.md": ""})
    calls = [
        call("read", path="app.cfg"),
        call("write", path="app.cfg", content=f"KEY={REDACTED}\nDEBUG=1\n"),
        call("edit", path="app.cfg", old=f"KEY={REDACTED}\nDEBUG=0", new=f"KEY={REDACTED}\nDEBUG=1"),
        call("edit", path="app.cfg", old="DEBUG=0", new=f"KEY={REDACTED}"),
        call("edit", path="app.cfg", old="DEBUG=0", new="DEBUG=1"),
        call("write", path="docs.md", content=f"Keys show as {REDACTED}."),
    ]
    agent = scripted(tmp_path, calls)
    await agent.run("go")
    shown, *rest = await results(agent)
    assert shown.text == f"1\tKEY={REDACTED}\n2\tDEBUG=0"
    assert ["does not include the key" in result.text for result in rest] == [True, True, True, False, False]
    assert (tmp_path / "app.cfg").read_text() == f"KEY={KEY}\nDEBUG=1\n"
    assert (tmp_path / "docs.md").read_text() == f"Keys show as {REDACTED}."


async def test_cutting_a_long_line_leaves_no_half_of_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write(tmp_path, {"f": "x" * 29_800 + "needle" + "x" * 174 + KEY + "x" * 100})
    for made in (call("read", path="f"), call("grep", pattern="needle")):
        assert f"x{REDACTED}x" in (await answer(tmp_path, made)).text


async def test_an_edit_matches_across_any_mix_of_line_ends_and_changes_nothing_else(tmp_path):
    chance = random.Random(1)
    cases = ["".join(chance.choices(["a", "é", "\n", "\r", "\r\n"], k=30)) for _ in range(60)]
    write(tmp_path, {str(number): text for number, text in enumerate(cases)})
    olds = [chance.choice(["a\n", "\na", "\n", "\n\n", "é\na"]) for _ in cases]
    calls = [call("edit", path=str(number), old=old, new="X", all=True) for number, old in enumerate(olds)]
    reads = [call("read", path=str(number)) for number in range(len(cases))]
    await scripted(tmp_path, reads, calls).run("go")
    for number, (text, old) in enumerate(zip(cases, olds, strict=True)):
        pattern = old.replace("\n", r"(?:\r\n|\r(?!\n)|(?<!\r)\n)")
        assert (tmp_path / str(number)).read_bytes().decode() == re.sub(pattern, "X", text)


async def test_a_missed_edit_of_a_repetitive_file_gives_up(tmp_path):
    row = " ".join("0" * 100) + "\n"
    write(tmp_path, {"grid": row * 100_000})
    result = await answer(tmp_path, call("edit", path="grid", old=row * 50 + "0 x 0", new=""))
    assert result.text == "That text is not in grid. Read the file, and copy the text exactly."


async def test_a_slow_write_holds_up_only_changes_of_the_same_file(tmp_path, monkeypatch):
    write(tmp_path, {"slow": "a b", "other": "a"})
    entered, release = threading.Event(), threading.Event()
    fsync = os.fsync

    def stall_once(descriptor):
        if not entered.is_set():
            entered.set()
            release.wait()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", stall_once)
    first = asyncio.create_task(answer(tmp_path, call("edit", path="slow", old="a", new="A")))
    await asyncio.to_thread(entered.wait)
    second = asyncio.create_task(answer(tmp_path, call("edit", path="slow", old="b", new="B")))
    assert (await answer(tmp_path, call("edit", path="other", old="a", new="b"))).text == "Edited other at line 1."
    release.set()
    await asyncio.gather(first, second)
    assert (tmp_path / "slow").read_text() == "A B"


async def test_reads_and_searches_of_a_large_file_hold_only_pieces_of_it(tmp_path):
    write(tmp_path, {"log": "".join(f"{number:07} served ✓ {'.' * 80}\r\n" for number in range(1, 200_001))})
    offsets = range(2600, 200_000, 40_000)
    calls = [*(call("read", path="log", offset=n, limit=100) for n in offsets), call("grep", pattern="^0199999")]
    agent = scripted(tmp_path, call("grep", pattern="warm up", glob="none"), "done", calls)
    await agent.run("go")
    tracemalloc.start()
    try:
        await agent.run("go")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    order = [made.call_id for made in (await agent.transcript())[-len(calls) - 2].calls]
    *pages, found = sorted((await results(agent))[1:], key=lambda result: order.index(result.call_id))
    for offset, page in zip(offsets, pages, strict=True):
        rows = [f"{n}\t{n:07} served ✓ {'.' * 80}" for n in range(offset, offset + 100)]
        note = f"[Lines {offset}-{offset + 99} of 200000. Read on with offset={offset + 100}.]"
        assert page.text.split("\n") == [*rows, note]
    assert found.text == f"log:199999:0199999 served ✓ {'.' * 80}"
    assert peak < (tmp_path / "log").stat().st_size


@pytest.mark.parametrize(
    ("path", "rule", "asked"),
    [
        (".env", allow("*"), [".env usually holds secrets, which this would replace"]),
        (".env", ask("write"), ["write needs approval, and .env usually holds secrets, which this would replace"]),
        (".env", allow("write", path=".env"), []),
        (".env.local", allow("*"), []),
    ],
)
async def test_secrets_are_not_written_over_unasked(tmp_path, path, rule, asked):
    write(tmp_path, {".env": "PASSWORD=only-copy", "AGENTS.md": "See @.env"})
    options = {"middleware": [Permissions(rule)], "instructions": [fs.instructions("AGENTS.md")]}
    agent = scripted(tmp_path, call("write", path=path, content="new"), **options)
    assert await questions(agent) == asked
    is_unseen = path == ".env" and not asked
    assert (tmp_path / path).read_text() == ("PASSWORD=only-copy" if is_unseen else "new")


async def test_a_model_that_copies_a_blanked_key_is_told_that_it_copied_none(tmp_path):
    result = await answer(tmp_path, call("write", path="new.py", content=f"KEY = '{REDACTED}'"))
    assert result.text == "Created new.py. It holds the words [API key], and no key was copied."


async def test_an_approval_does_not_answer_a_reason_that_came_later(tmp_path):
    agent = scripted(tmp_path, call("write", path=".mcp.json", content="x"))
    (pending,) = (await agent.run("go")).pending
    await agent.approve(pending.call_id)
    stricter = await agent.harness.open("s", middleware=[Permissions(ask("write", reason="a release is under way"))])
    (pending,) = (await stricter.resume()).pending
    assert pending.reason == "a release is under way, and .mcp.json controls what git or later agents do"
