"""What `read` makes of long lines, large files, notebooks and PDFs, and where the file tools may read."""

import io
import json
import subprocess

import pytest
from pypdf import PdfReader, PdfWriter

from durable import UsageError
from harness import Harness
from harness.policies.permissions import Permissions, allow, deny
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from tests.harness.tools.test_fetch import pdf
from tests.support.calling import answer, answers, fate, scripted
from tests.support.files import write


def read(path="f", **arguments):
    return call("read", path=path, **arguments)


async def test_a_long_line_is_read_on_by_column(tmp_path, anywhere):
    line = "".join(f"{number:09} " for number in range(4000))
    write(tmp_path, {"f": f"{line}\nlast"})
    turns = read(), read(column=30_001), read(offset=2, column=9)
    assert await answers(tmp_path, *turns, tools=anywhere(tmp_path)) == [
        f"1\t{line[:30_000]}\n[Line 1 goes on for 10,000 characters. Read on with offset=1, column=30001.]",
        f"1\t{line[30_000:]}\n2\tlast",
        "Line 2 has only 4 characters.",
    ]


async def test_no_column_shows_half_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-proj-0123456789abcdefghijklmnopqrstuvwxyz")
    write(tmp_path, {"f": key})
    assert await answers(tmp_path, read(column=2)) == ["1\tAPI key]"]


class Metered:
    def __init__(self, root):
        self.root = str(root)
        self.bytes = 0

    def run(self, script):
        output = subprocess.run(["sh", "-c", script], capture_output=True, check=False).stdout
        self.bytes += len(output)
        return output


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_page_of_a_large_remote_file_is_the_local_one_and_is_fetched_alone(tmp_path, end):
    write(tmp_path, {"f": end.join(f"{number} é {'.' * 90}" for number in range(100_000))})
    turns = [read(offset=offset) for offset in (1, 50_000, 99_999, 100_001)]
    box = Metered(tmp_path)
    assert await answers(tmp_path, *turns, tools=workspace(backend=box)) == await answers(tmp_path, *turns)
    assert end == "\r" or box.bytes < (tmp_path / "f").stat().st_size / 3


async def test_a_notebook_comes_without_its_pictures_and_can_be_edited_as_it_reads(tmp_path, anywhere):
    data = {"image/png": "QUJD" * 9000, "image/svg+xml": ["<path/>\n"] * 50, "text/plain": ["<Figure>"]}
    data["text/html"] = f'<img src="data:image/png;base64,{"QUJD" * 50}">'
    cell = {"cell_type": "code", "outputs": [{"data": data}], "source": ["plot(1)"]}
    write(tmp_path, {"n.ipynb": json.dumps({"cells": [cell]}, indent=1)})
    changes = call("write", path="n.ipynb", content="{}"), call("edit", path="n.ipynb", old="plot(1)", new="plot(2)")
    page, written, edited = await answers(tmp_path, read("n.ipynb"), *changes, tools=anywhere(tmp_path))
    assert "QUJD" not in page and "<path" not in page and "<Figure>" in page and len(page) < 600
    assert '8\t      "image/png": [36,002 characters of data left out],' in page.split("\n")
    assert '69\t    "plot(1)"' in page.split("\n") and edited == "Edited n.ipynb at line 69."
    assert written == "n.ipynb was not changed: it holds data that read leaves out. Use edit."


async def test_a_pdf_is_read_by_pages_and_one_without_text_is_attached(tmp_path, anywhere):
    writer = PdfWriter()
    for text in ("One", "Two", ""):
        writer.append(io.BytesIO(pdf(text).encode()))
    writer.write(tmp_path / "f")
    writer.encrypt("word")
    writer.write(tmp_path / "locked")
    write(tmp_path, {"torn": "%PDF-1.4 torn"})
    first, locked, torn = await answers(tmp_path, read(limit=1), read("locked"), read("torn"), tools=anywhere(tmp_path))
    assert first == "[Page 1]\nOne\n[Pages 1-1 of 3. Read on with offset=2.]"
    assert locked == "locked is a PDF that needs a password." and torn.startswith("torn is a PDF that cannot be read")
    text, scan = (await answer(tmp_path, read(offset=2), tools=anywhere(tmp_path))).content
    assert text == "[Page 2]\nTwo\n[Page 3 has no text.]" and len(PdfReader(io.BytesIO(scan.data)).pages) == 1


async def test_a_missing_file_brings_near_names_that_may_be_read(tmp_path, anywhere):
    write(tmp_path, dict.fromkeys(["src/app/Utils.py", "private/utils.py", "src/parser.py"], ""))
    options = {"tools": anywhere(tmp_path), "middleware": [Permissions(deny("read", path="private"))]}
    turns = read("src/utils.py"), call("edit", path="src/parse.py", old="a", new=""), read("unlike")
    assert await answers(tmp_path, *turns, **options) == [
        "src/utils.py: No such file or directory. Did you mean src/app/Utils.py?",
        "src/parse.py: No such file or directory. Did you mean src/parser.py?",
        "unlike: No such file or directory.",
    ]
    [folder] = await answers(tmp_path, call("list", path="apps"), **options)
    assert folder == "apps: No such file or directory. Did you mean src/app/?"


# Outside the workdir


@pytest.fixture
def work(tmp_path):
    write(
        tmp_path, {"repo/.git/HEAD": "", "repo/app/a": "", "repo/lib/b": "word", "repo/.env": "word", "docs/c": "word"}
    )
    return tmp_path / "repo/app"


async def test_from_a_subfolder_the_repository_is_read_under_the_same_rules(work, anywhere):
    write(work.parent, {"lib/x.db": "word"})
    options = {"tools": anywhere(work), "middleware": [Permissions(deny("read", path="*.db"))]}
    [found] = await answers(work, call("grep", pattern="word", path=".."), **options)
    assert found.split("\n") == [
        f"{work.parent}/lib/b:1:word",
        f"[Not searched, as such files usually hold secrets: {work.parent}/.env.]",
    ]
    fates = {"../lib/b": "ran", "../.env": "asked", "../lib/x.db": "refused", "../../docs/c": "refused"}
    assert {path: await fate(work, read(path), **options) for path in fates} == fates
    assert await fate(work, call("write", path="../lib/new", content=""), **options) == "refused"


async def test_the_repository_stays_shut_to_an_owners_session_to_an_ignored_workdir_and_on_request(work):
    assert await fate(work, read("../lib/b"), tools=workspace(outside="deny")) == "refused"
    h = Harness.new(
        model=ScriptedModel([read("../lib/b"), lambda request: request.messages[-1].text]), store="memory://"
    )
    owned = h.agent("s", work, tools=workspace(), meta={"tenant": "a"})
    assert "leads outside the workdir" in (await owned.run("go")).text
    write(work.parent, {".gitignore": "app/"})
    assert await fate(work, read("../lib/b")) == "refused"


async def test_a_host_can_name_more_folders_or_have_a_person_asked(work, anywhere):
    docs = work.parent.parent / "docs"
    (docs / "out").symlink_to("..")
    named = anywhere(work, readable=[docs])
    assert await answers(work, read(f"{docs}/c"), tools=named) == ["1\tword"]
    assert await fate(work, call("list", path=f"{docs}/out"), tools=named) == "refused"
    asking = {"tools": anywhere(work, outside="ask"), "middleware": [Permissions(allow("*"))]}
    (pending,) = (await scripted(work, read("../../docs/c"), **asking).run("go")).pending
    assert pending.reason == f"'{docs}/c' is outside the workdir"
    assert await answers(work, read("../../docs/c"), **asking) == ["1\tword"]
    for tools in (named, asking["tools"]):
        assert await fate(work, call("edit", path=f"{docs}/c", old="w", new=""), tools=tools) == "refused"


@pytest.mark.parametrize("options", [{"readable": "docs"}, {"outside": True}])
def test_a_misused_option_is_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}= takes"):
        workspace(**options)
