"""`write` and `edit` destroy nothing that the model has not seen, and a file that they change stays the same file."""

import os
import subprocess
import sys

import pytest

from harness import AgentDef, Harness, Tuning
from harness.policies.permissions import Permissions, ask, deny
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import code
from tests.support.calling import answers, results, scripted
from tests.support.files import write

READ = call("read", path="f")
WRITE = call("write", path="f", content="new\n")
UNREAD = "f was not changed: it exists, and you have not read it. Read it first."
CHANGED = "f was not changed: something else has changed it since you read it, from line {}. Read it again."


def after_saving(file, text, made):
    """The model makes this call once somebody else has saved the file."""

    def turn(request):
        file.write_text(text)
        return made

    return turn


async def test_a_write_needs_the_file_as_it_now_is(tmp_path, anywhere):
    write(tmp_path, {"f": "a \n\n"})
    turns = WRITE, READ, after_saving(tmp_path / "f", "a \n\nb\n", WRITE), READ, WRITE
    texts = await answers(tmp_path, *turns, tools=anywhere(tmp_path))
    assert texts[::2] == [UNREAD, CHANGED.format(3), "Replaced f."]
    assert (tmp_path / "f").read_text() == "new\n"


@pytest.mark.parametrize(("saved", "line"), [("a\n", 2), ("b\na\n", 1), ("a\nb \n", 2)])
async def test_any_change_counts(tmp_path, saved, line):
    write(tmp_path, {"f": "a\nb\n"})
    assert (await answers(tmp_path, READ, after_saving(tmp_path / "f", saved, WRITE)))[1] == CHANGED.format(line)


async def test_the_model_knows_its_own_changes_by_any_spelling_of_the_path(tmp_path):
    calls = [
        call("write", path="./f", content="a\r\nb\r\n"),
        call("edit", path=str(tmp_path / "f"), old="a\n", new="c\nc\n"),
        call("edit", path="f", old="c", new="d", all=True),
        WRITE,
    ]
    assert (await answers(tmp_path, calls))[2:] == ["Edited f in 2 places.", "Replaced f."]


async def test_a_read_in_the_same_reply_has_not_been_seen(tmp_path):
    write(tmp_path, {"f": "a"})
    assert await answers(tmp_path, [READ, WRITE], WRITE) == ["1\ta", UNREAD, "Replaced f."]


async def test_every_page_and_all_of_a_long_line_must_have_been_read(tmp_path):
    write(tmp_path, {"f": "a\n" + "x" * 40_000 + "\nc\n"})
    pages = [READ, call("read", path="f", offset=2), call("read", path="f", offset=2, column=30_001)]
    texts = await answers(tmp_path, *(turn for page in pages for turn in (page, WRITE)))
    rest = "f was not changed: you have not read it from line 2 on. Read the rest, or use edit."
    assert texts[1::2] == [rest, rest, "Replaced f."]


async def test_what_was_clipped_has_not_been_seen(tmp_path):
    write(tmp_path, {"f": "0123456789\n" * 300})
    pages = [call("read", path="f", offset=first, limit=100) for first in (101, 201)]
    texts = await answers(tmp_path, READ, WRITE, pages, WRITE, tuning=Tuning(result_chars=2000))
    assert [texts[1], texts[-1]] == [
        "f was not changed: you have not read it from line 141 on. Read the rest, or use edit.",
        "Replaced f.",
    ]


async def test_an_edit_keeps_anothers_change_says_so_and_does_not_make_it_seen(tmp_path):
    write(tmp_path, {"f": "a\n"})
    edit = after_saving(tmp_path / "f", "a\ntheirs\n", call("edit", path="f", old="a", new="b"))
    _, edited, written = await answers(tmp_path, READ, edit, WRITE)
    assert edited == "Edited f at line 1. Something else has changed it since you read it."
    assert written == CHANGED.format(2) and (tmp_path / "f").read_text() == "b\ntheirs\n"


async def test_replacing_everywhere_needs_each_place_seen_and_an_ambiguity_names_them(tmp_path):
    write(tmp_path, {"f": "x = 1\n\nprint(x, x)\n"})
    one, each = (call("edit", path="f", old="x", new="y", all=is_all) for is_all in (False, True))
    texts = await answers(tmp_path, one, call("grep", pattern="x ="), each, call("grep", pattern="x"), each)
    assert texts[::2] == [
        "That text is in f more than once, at lines 1, 3. Add the lines around it, or set all=true.",
        "f was not changed: you have not seen line 3, where that text is. Look first.",
        "Edited f in 3 places.",
    ]


@pytest.mark.parametrize(("saved", "expected"), [("a", "Replaced f."), ("b", CHANGED.format(1))])
async def test_it_holds_across_a_pause_and_in_another_harness(tmp_path, saved, expected):
    write(tmp_path, {"work/f": "a"})
    options = {"store": f"sqlite:///{tmp_path}/s.db", "middleware": [Permissions(ask("write"))]}
    (pending,) = (await scripted(tmp_path / "work", READ, WRITE, **options).run("go")).pending
    write(tmp_path, {"work/f": saved})
    later = await Harness.new(model=ScriptedModel(lambda request: "done"), tools=workspace(), **options).open("s")
    await later.approve(pending.call_id)
    await later.resume()
    assert (await results(later))[-1].text == expected


KILLED_AFTER_READING = """
import os, sys
from durable import Middleware
from harness.testing import call
from tests.support.calling import scripted

class Killing(Middleware):
    required = False

    async def wrap_tool(self, run, call, next):
        await next(call)
        os.kill(os.getpid(), 9)

scripted(sys.argv[1], call("read", path="f"), store=sys.argv[2], middleware=[Killing()]).run("go").wait()
"""


async def test_a_read_that_is_repeated_after_a_crash_counts_as_it_was_shown(tmp_path):
    write(tmp_path, {"work/f": "a"})
    store = f"sqlite:///{tmp_path}/s.db"
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_READING, tmp_path / "work", store], check=False)
    assert killed.returncode == -9
    write(tmp_path, {"work/f": "b"})
    model = ScriptedModel(lambda request: WRITE if request.messages[-1].text == "1\tb" else "Done.")
    later = await Harness.new(model=model, tools=workspace(), store=store).open("s")
    await later.resume()
    assert [result.text for result in await results(later)] == ["1\tb", "Replaced f."]


@pytest.mark.parametrize("how", ["branch", "compact"])
async def test_a_read_that_has_left_the_conversation_no_longer_counts(tmp_path, how):
    write(tmp_path, {"f": "a\n" * 1500})

    def model(request):
        return {"read": READ, "write": WRITE}.get(request.messages[-1].text, "Done.")

    agent = Harness.new(model=ScriptedModel(model), tools=workspace(), store="memory://").agent("s", tmp_path)
    await agent.run("hello")
    start = (await agent.log()).head
    await agent.run("read")
    await agent.run("hello")
    await (agent.branch(start) if how == "branch" else agent.compact())
    await agent.run("write")
    assert (await results(agent))[-1].text == UNREAD


async def test_a_sub_agent_and_its_parent_each_know_only_what_they_have_seen(tmp_path):
    write(tmp_path, {"f": "a"})
    told = []

    def read_after_the_refusal(request):
        told.append(request.messages[-1].text)
        return READ

    helper = WRITE, read_after_the_refusal, call("write", path="f", content="b"), "Done."
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
    texts = await answers(tmp_path, READ, call("agent", name="helper", task="t"), *helper, WRITE, agents=agents)
    assert told == [UNREAD] and texts[-1] == CHANGED.format(1)


async def test_a_file_that_may_not_be_read_is_replaced_only_if_a_person_agrees(tmp_path):
    write(tmp_path, {"f": "new\n"})
    hidden = deny("read", path="f")
    [refused] = await answers(tmp_path, WRITE, middleware=[Permissions(hidden)])
    assert refused == "f was not changed: it exists, and you may not read what you would replace."
    assert await answers(tmp_path, WRITE, middleware=[Permissions(hidden, ask("write"))]) == ["Replaced f."]


# A file's identity

EDIT = call("edit", path="link", old="old text", new="new")


@pytest.mark.parametrize("has_twin", [False, True])
async def test_a_file_keeps_its_owner_mode_attributes_and_names(tmp_path, anywhere, has_twin):
    write(tmp_path, {"f": "old text"})
    file = tmp_path / "f"
    (tmp_path / "link").symlink_to("f")
    if has_twin:
        os.link(file, tmp_path / "twin")
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    file.chmod(0o2751)
    os.setxattr(file, "user.origin", b"here")
    before, names = file.stat(), sorted(os.listdir(tmp_path))
    assert await answers(tmp_path, EDIT, tools=anywhere(tmp_path)) == ["Edited link at line 1."]
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert os.getxattr(file, "user.origin") == b"here" and os.readlink(tmp_path / "link") == "f"
    assert {name: (tmp_path / name).read_text() for name in os.listdir(tmp_path)} == dict.fromkeys(names, "new")


@pytest.mark.parametrize("other", ["outside", "work/AGENTS.md", "work/.git/config", "work/locked"])
async def test_a_hard_link_does_not_lead_a_change_past_the_gate(tmp_path, anywhere, other):
    write(tmp_path, {other: "old text", "work/.keep": ""})
    work = tmp_path / "work"
    os.link(tmp_path / other, work / "link")
    [text] = await answers(work, EDIT, tools=anywhere(work), middleware=[Permissions(deny("write", path="locked"))])
    assert text.endswith("It was a hard link to a file that you may not change, and that one is as it was.")
    assert [(tmp_path / name).read_text() for name in (other, "work/link")] == ["old text", "new"]


KILLED_IN_MID_SAVE = """
import os, sys
from harness.testing import call
from tests.support.calling import scripted

fsync = os.fsync
os.fsync = lambda fd: os.kill(os.getpid(), 9) if os.fstat(fd).st_nlink == 2 and not os.path.isdir(fd) else fsync(fd)
scripted(sys.argv[1], call("edit", path="f", old="old", new="new")).run("go").wait()
"""


async def test_a_kill_while_a_hard_link_is_overwritten_leaves_a_spare_that_the_next_save_names(tmp_path):
    write(tmp_path, {"f": "old text"})
    os.link(tmp_path / "f", tmp_path / "twin")
    assert subprocess.run([sys.executable, "-c", KILLED_IN_MID_SAVE, tmp_path], check=False).returncode == -9
    assert (tmp_path / "f.unsaved").read_text() == "new text"
    [text] = await answers(tmp_path, call("edit", path="f", old="text", new=""))
    assert text.startswith("f: a save was cut off. Compare the file with f.unsaved")
