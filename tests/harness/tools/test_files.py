import os
import shutil

import pytest

from harness import File
from harness.policies.permissions import Permissions, allow
from harness.testing import call
from harness.tools import workspace
from harness.workdir import users_trust_file
from resolvers import fs
from tests.support.calling import answer, answers, fate, results, scripted

SKILL = "---\nname: s\ndescription: d\n---\nBody"


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def test_pages_join_up_to_the_whole_file(tmp_path):
    lines = [f"line {n} " + "x\f" * 20 for n in range(1, 1501)]
    put(tmp_path / "f", "\n".join(lines) + "\n")
    seen = []
    while len(seen) < len(lines):
        page = (await answer(tmp_path, call("read", path="f", offset=len(seen) + 1))).text.split("\n")
        seen += [line.partition("\t")[2] for line in page if "\t" in line]
        assert len(seen) == len(lines) or page[-1].endswith(f"Read on with offset={len(seen) + 1}.]")
    assert seen == lines
    assert "ends at line 1500" in (await answer(tmp_path, call("read", path="f", offset=1501))).text


async def test_an_image_is_known_by_its_content(tmp_path):
    (tmp_path / "a.png").write_bytes(data := b"\xff\xd8\xff\xe0\0")
    assert (await answer(tmp_path, call("read", path="a.png"))).content == (File(data, "image/jpeg", "a.png"),)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"a\0", "binary"), ("a".encode("utf-16"), "UTF-16"), (b"a\ncaf\xe9", "line 2 has the byte 0xe9")],
)
async def test_a_file_that_is_not_utf8_is_named_and_left_alone(tmp_path, data, cause):
    (tmp_path / "f").write_bytes(data)
    for made in (call("read", path="f"), call("edit", path="f", old="a", new="b"), call("write", path="f", content="")):
        result = await answer(tmp_path, made)
        assert result.is_error and cause in result.text
    assert (tmp_path / "f").read_bytes() == data


@pytest.mark.parametrize(
    ("path", "cause"),
    [("pipe", "not a regular file"), (".", "folder"), ("huge", "take up to"), ("loop", "links"), ("a\0", "not a path")],
)
async def test_what_is_no_ordinary_file_is_refused_without_a_wait(tmp_path, path, cause):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    put(tmp_path / "huge")
    os.truncate(tmp_path / "huge", 10**9)
    for made in (call("read", path=path), call("write", path=path, content="")):
        assert cause in (await answer(tmp_path, made)).text


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
async def test_changes_keep_line_ends_bom_mode_and_links(tmp_path, bom, end):
    (file := tmp_path / "f").write_bytes(bom + b"a\nb\nc\n".replace(b"\n", end))
    file.chmod(0o751)
    (tmp_path / "link").symlink_to("f")
    assert (await answer(tmp_path, call("read", path="link"))).text == "1\ta\n2\tb\n3\tc"
    await answer(tmp_path, call("edit", path="link", old="a\nb", new="x\n\\1\nz"))
    assert file.read_bytes() == bom + b"x\n\\1\nz\nc\n".replace(b"\n", end)
    await answers(tmp_path, call("read", path="f"), call("write", path="link", content="p\nq"))
    assert file.read_bytes() == bom + b"p" + end + b"q"
    assert file.stat().st_mode & 0o777 == 0o751 and sorted(os.listdir(tmp_path)) == ["f", "link"]


async def test_an_edit_leaves_other_lines_ends_as_they_were(tmp_path):
    (tmp_path / "f").write_bytes(b"a\r\nb\nc\r\n")
    await answer(tmp_path, call("edit", path="f", old="\nc", new="\nd"))
    assert (tmp_path / "f").read_bytes() == b"a\r\nb\r\nd\r\n"


async def test_an_edit_must_be_unambiguous(tmp_path):
    put(tmp_path / "f", "aaa")
    assert "more than once" in (await answer(tmp_path, call("edit", path="f", old="aa", new="b"))).text
    assert "is not in f" in (await answer(tmp_path, call("edit", path="f", old="z", new="b"))).text
    everywhere = call("edit", path="f", old="a", new="b", all=True)
    assert await answers(tmp_path, call("read", path="f"), everywhere) == ["1\taaa", "Edited f in 3 places."]
    assert (tmp_path / "f").read_text() == "bbb"


async def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    put(tmp_path / "f", "old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in (await answers(tmp_path, call("read", path="f"), call("write", path="f", content="new")))[1]
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "old"


@pytest.mark.parametrize("path", ["../work2/f", "{}/work2/f", "out/f", "out/new", "dangling", "loop/../out/f", "~/f"])
async def test_file_tools_stay_in_the_workdir(tmp_path, path):
    put(tmp_path / "work2/f", "private")
    (work := tmp_path / "work").mkdir()
    for name, target in {"out": "../work2", "dangling": "../work2/new", "loop": "loop"}.items():
        (work / name).symlink_to(target)
    tools = {
        "read": {},
        "write": {"content": "x"},
        "edit": {"old": "p", "new": ""},
        "grep": {"pattern": "."},
        "list": {},
    }
    for name, arguments in tools.items():
        assert await fate(work, call(name, path=path.format(tmp_path), **arguments)) == "refused"
    assert [file.read_text() for file in (tmp_path / "work2").iterdir()] == ["private"]


@pytest.mark.parametrize(("source", "writing"), [("skills", "refused"), ("work/skills", "asked")])
async def test_a_skills_folder_can_be_read_and_only_the_projects_own_written(tmp_path, source, writing):
    put((folder := tmp_path / source / "s") / "SKILL.md", SKILL)
    put(tmp_path / "private")
    (folder / "out").symlink_to(tmp_path / "private")
    (work := tmp_path / "work").mkdir(exist_ok=True)
    skills = [fs.skills(tmp_path / source)]
    assert await fate(work, call("read", path=f"{folder}/SKILL.md"), skills=skills) == "ran"
    assert await fate(work, call("list", path=str(folder)), skills=skills) == "ran"
    assert await fate(work, call("read", path=f"{folder}/out"), skills=skills) == "refused"
    assert await fate(work, call("write", path=f"{folder}/new", content=""), skills=skills) == writing


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/pre-commit", "sub/.GIT/config", "hooks/x", "AGENTS.md", "a/b/CLAUDE.md", "team/new.md"),
        *(".agents/skills/new/SKILL.md", ".claude/agents/a.md", "docs/style.txt", "docs/later.md"),
    ],
)
async def test_writing_what_git_or_an_agent_obeys_asks_even_when_allowed(tmp_path, path):
    put(tmp_path / "AGENTS.md", "See @docs/style.txt and @docs/later.md.")
    put(tmp_path / "docs/style.txt", "Be brief.")
    (tmp_path / "hooks").symlink_to(".git/hooks")
    sources = {"instructions": [fs.instructions("AGENTS.md")], "agents": [fs.agents("team")]}
    options = {**sources, "middleware": [Permissions(allow("*"))]}
    assert await fate(tmp_path, call("write", path=".github/a.md", content="x"), **options) == "ran"
    assert await fate(tmp_path, call("write", path=path, content="x"), **options) == "asked"
    await answers(tmp_path, call("read", path=path), call("write", path=path, content="x"), **options)
    assert (tmp_path / path).read_text() == "x"


async def test_the_servers_tokens_and_the_chats_history_are_off_limits_in_the_home_folder(home):
    """A file among the tokens is all that `harness serve` needs to accept one."""
    state = users_trust_file().parent
    put(state / "history", "+HIDDEN")
    calls = [call("write", path=f"{state}/tokens/a", content=""), call("read", path=f"{state}/history")]
    assert ["off limits" in text for text in await answers(home, *calls)] == [True, True]
    if shutil.which("bwrap"):
        command = f"mkdir -p {state}/tokens; touch {state}/tokens/a ran; cat {state}/history"
        options = {"tools": workspace(sandbox=True), "middleware": [Permissions(allow("shell"))]}
        assert "HIDDEN" not in (await answer(home, call("shell", command=command), **options)).text
        assert ((home / "ran").exists(), (state / "tokens/a").exists()) == (True, False)


async def test_the_default_store_is_off_limits_to_a_session_in_another_store(home):
    await scripted(home, store=None).run("A secret.")
    [database] = home.rglob("sessions.db")
    calls = [call("read", path=str(database)), call("write", path=f"{database}-wal", content="")]
    assert ["off limits" in text for text in await answers(home, *calls)] == [True, True]


async def test_the_session_store_is_off_limits(tmp_path):
    calls = [call("read", path="s.db"), call("write", path="s.db-journal", content=""), call("list")]
    agent = scripted(tmp_path, calls, store=f"sqlite:///{tmp_path}/s.db")
    await agent.run("go")
    read, written, listed = await results(agent)
    assert "off limits" in read.text and "off limits" in written.text and listed.text == "No files."


async def test_a_first_write_waits_for_the_folders_instructions(tmp_path):
    put(tmp_path / "web/AGENTS.md", "Use tabs.")
    made = call("write", path="web/a", content="")
    agent = scripted(tmp_path, made, made, instructions=[fs.instructions("AGENTS.md")])
    await agent.run("go")
    assert [result.is_error for result in await results(agent)] == [True, False]


async def test_an_edit_that_misses_by_unseen_whitespace_is_shown_it(tmp_path):
    put(tmp_path / "f", "x\na\xa0b  \nc\n")
    result = await answer(tmp_path, call("edit", path="f", old="a b\nc", new=""))
    assert result.is_error and result.text.endswith(r"Line 2 differs only in whitespace. It has: 'a\xa0b  \nc'")
