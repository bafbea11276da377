import os
import shutil
import subprocess

import pytest

from harness.policies.permissions import Permissions, deny
from harness.testing import call
from tests.support.calling import answer
from tests.support.files import write
from tests.support.servers import require


@pytest.fixture(autouse=True, params=["ripgrep", "no ripgrep"])
def either_way(request, monkeypatch, tmp_path_factory):
    if request.param == "ripgrep":
        require("rg")
    else:
        programs = tmp_path_factory.mktemp("bin")
        (programs / "git").symlink_to(shutil.which("git"))
        monkeypatch.setenv("PATH", str(programs))


async def lines(workdir, name, **arguments):
    return (await answer(workdir, call(name, **arguments))).text.split("\n")


async def test_list_and_grep_see_what_git_sees(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    names = (
        "a.log keep.log build/x src/build src/top top src/a.log src/b.tmp b.tmp gen/a gen/keep doc/x/y.md mine a.pyc"
    )
    write(tmp_path, dict.fromkeys(names.split(), "x"))
    rules = "*.log\r\n!keep.log\nbuild/\n/top\ngen/*\n!gen/keep\ndoc/**/*.md\n*.py[cod]\n"
    write(tmp_path, {".gitignore": rules, "src/.gitignore": "*.tmp\n!a.log", ".git/info/exclude": "mine"})
    git = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path, text=True).split()
    assert await lines(tmp_path, "list", glob="*") == git
    assert await lines(tmp_path, "grep", pattern="^x$") == [f"{name}:1:x" for name in git if "ignore" not in name]
    assert await lines(tmp_path / "gen", "list") == ["keep"]
    assert await lines(tmp_path, "list", path="build") == ["build/x"]


async def test_list_shows_one_level_or_finds_by_glob(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "src/b.py", "src/c.ts", "src/x/d.py"], ""))
    assert await lines(tmp_path, "list") == ["a.py", "src/"]
    assert await lines(tmp_path, "list", glob="*.py") == ["a.py", "src/b.py", "src/x/d.py"]
    assert await lines(tmp_path, "list", glob="src/*.{py,ts}") == ["src/b.py", "src/c.ts"]
    assert await lines(tmp_path, "list", path="src", glob="x/**") == ["src/x/d.py"]


async def test_grep_matches_line_by_line_whatever_the_line_ends(tmp_path):
    write(tmp_path, {"a": "\ufeffone\r\ntwo\r\n\r\nOne two\r\n", "b": b"caf\xe9 one", "bin": b"one\0"})
    assert await lines(tmp_path, "grep", pattern="one$") == ["a:1:one", "b:1:caf\ufffd one"]
    assert await lines(tmp_path, "grep", pattern=r"^one\s+two", ignore_case=True) == ["a:4:One two"]
    assert await lines(tmp_path, "grep", pattern="^$", path="a") == ["a:3:"]
    assert "Not searched: bin" in (await lines(tmp_path, "grep", pattern="one", path="bin"))[1]


async def test_grep_follows_no_link_and_opens_no_pipe(tmp_path):
    write(tmp_path, {"out/f": "secret", "work/a": ""})
    for name, target in {"file": "../out/f", "folder": "../out"}.items():
        (tmp_path / "work" / name).symlink_to(target)
    os.mkfifo(tmp_path / "work/.gitignore")
    assert await lines(tmp_path / "work", "grep", pattern="secret") == [
        "No matches.",
        "[Links and special files, which are not searched: .gitignore, file, folder.]",
    ]


async def test_results_are_bounded_and_say_so(tmp_path):
    write(tmp_path, {f"f{n}": "hit" for n in range(1100)} | {"long": "x" * 10**6 + "needle" + "x" * 10**6})
    more = "[There is more. Narrow the search, or go on with offset={}.]"
    names = sorted(f"f{n}" for n in range(1100))
    assert await lines(tmp_path, "list") == [*names[:500], more.format(500)]
    assert await lines(tmp_path, "list", glob="f*", offset=1000) == names[1000:]
    hits = [f"{name}:1:hit" for name in names]
    assert await lines(tmp_path, "grep", pattern="hit", offset=200) == [*hits[200:400], more.format(400)]
    (found,) = await lines(tmp_path, "grep", pattern="needle")
    assert "needle" in found and len(found) < 400


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"^(a|aa)+\1$", "takes too long"),
        ("((a{999}){999}){999}", "repeats too much"),
        ("f(", "not a regular expression"),
    ],
)
async def test_a_bad_pattern_is_an_error_for_the_model(tmp_path, pattern, cause):
    write(tmp_path, {"f": "a" * 200 + "!"})
    result = await answer(tmp_path, call("grep", pattern=pattern))
    assert result.is_error and cause in result.text


async def test_a_pattern_that_could_span_lines_is_matched_within_them_in_a_long_file(tmp_path):
    write(tmp_path, {"f": "some words\n" * 5000 + "and 1\n\n"})
    assert await lines(tmp_path, "grep", pattern=r"[\w\s]+\d|^$") == ["f:5001:and 1", "f:5002:"]


async def test_grep_gives_context_files_or_counts(tmp_path):
    write(tmp_path, {"a/x": "1\nhit\nhit\n4\n5\n6\nhit\n", "a.b": "hit\n2\n3", "c": "none"})
    assert await lines(tmp_path, "grep", pattern="hit", context=1) == [
        *("a/x-1-1", "a/x:2:hit", "a/x:3:hit", "a/x-4-4", "--", "a/x-6-6", "a/x:7:hit"),
        *("--", "a.b:1:hit", "a.b-2-2"),
    ]
    assert await lines(tmp_path, "grep", pattern="hit", output="files") == ["a/x", "a.b"]
    assert await lines(tmp_path, "grep", pattern="hit", output="counts") == ["a/x:3", "a.b:1"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_anchors_and_patterns_across_lines_take_any_line_end(tmp_path, end):
    write(tmp_path, {"f": "x\nf(\n  a,\n)\ny\nf()".replace("\n", end)})
    assert await lines(tmp_path, "grep", pattern="^y$") == ["f:5:y"]
    spanning = await lines(tmp_path, "grep", pattern=r"f\(.*?\)", multiline=True)
    assert spanning == ["f:2:f(", "f:3:  a,", "f:4:)", "f:6:f()"]
    assert await lines(tmp_path, "grep", pattern=r",\n\)\n", multiline=True) == ["f:3:  a,", "f:4:)"]
    hint = "[A match stays within one line unless multiline=true.]"
    assert await lines(tmp_path, "grep", pattern=r",\n\)") == ["No matches.", hint]


@pytest.mark.parametrize("pattern", [r"(?<=a )\<b\>", r"\<b\>", r"[$^]5", r"\$5$", "--x", r"[^$]\$", "(?i)A <"])
async def test_a_pattern_means_the_same_either_way(tmp_path, pattern):
    write(tmp_path, {"f": "a <b> --x $5"})
    assert await lines(tmp_path, "grep", pattern=pattern) == ["f:1:a <b> --x $5"]


async def test_finding_nothing_names_what_git_ignores(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "local.md\nbuild/\n/web/*.log", "web/a.py": ""})
    write(tmp_path, dict.fromkeys(["web/local.md", "web/build/b.md", "web/c.log"], "word"))
    note = "[Left out as git ignores them, unless ignored=true: {}.]".format
    for path in (".", "web"):
        expected = note("web/build, web/local.md")
        listed = await lines(tmp_path, "list", path=path, glob="local.md")
        assert listed == ["No files.", expected]
        assert await lines(tmp_path, "grep", path=path, pattern="word", glob="*.md") == ["No matches.", expected]
        everything = await lines(tmp_path, "grep", path=path, pattern="word")
        assert everything == ["No matches.", note("web/build, web/c.log, web/local.md")]
    assert await lines(tmp_path, "list", glob="*.md", ignored=True) == ["web/build/b.md", "web/local.md"]
    assert await lines(tmp_path, "grep", pattern="word", glob="*.log", ignored=True) == ["web/c.log:1:word"]


async def test_ignore_files_above_the_project_do_not_apply(tmp_path):
    write(tmp_path, {".gitignore": "*", "work/f": "word"})
    assert await lines(tmp_path / "work", "grep", pattern="word") == ["f:1:word"]


@pytest.mark.parametrize("path", [".", "src"])
async def test_what_is_said_of_a_kept_back_file_does_not_depend_on_what_it_holds(tmp_path, path):
    write(
        tmp_path, {".gitignore": ".env", "src/a": "", "src/.env.prod": "word", "src/no/b": "word", "src/c.db": "word"}
    )
    write(tmp_path, {".env": "word"})
    os.link(tmp_path / ".env", tmp_path / "src/twin")
    rules = [Permissions(deny("*", path=["src/no", "*.db"]))]
    right, wrong = [
        await answer(tmp_path, call("grep", pattern=p, path=path), middleware=rules) for p in ("word", "zz")
    ]
    assert right.text == wrong.text
    assert right.text.startswith("No matches.") and "this search: 2.]" in right.text and "src/.env.prod" in right.text


async def test_a_search_runs_no_program_that_is_in_the_workdir(tmp_path, monkeypatch):
    write(tmp_path, {"f": "word"})
    for program in ("bin/rg", "bin/cat", "bin/rm", "bin/mktemp", "bin/sleep", "bin/ps", "bin/sh"):
        write(tmp_path, {program: f"#!/bin/sh\n: >{tmp_path}/ran"})
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"bin:{tmp_path}/bin:{os.environ['PATH']}")
    assert await lines(tmp_path, "grep", pattern="word") == ["f:1:word"]
    assert not (tmp_path / "ran").exists()


async def test_a_search_does_not_enter_the_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    write(tmp_path, {"pigo-harness/checkpoints/a/b": "word", "f": "word"})
    assert await lines(tmp_path, "grep", pattern="word") == ["f:1:word"]


async def test_odd_names_are_found(tmp_path):
    write(tmp_path, dict.fromkeys(["-v", "a\n./b", "c:1"], "word"))
    assert await lines(tmp_path, "grep", pattern="word", output="files") == ["-v", r"'a\n./b'", "c:1"]
    assert await lines(tmp_path, "list", glob="*") == ["-v", r"'a\n./b'", "c:1"]


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        (r"\Ab", [2, 4]),
        (r"a\Z", [1, 4]),
        (r"a(?!\s)", [1, 4]),
        (r"(?<!\s)b", [2, 4]),
        (r"a\s*+$", [1, 4]),
        (r"a\sb", []),
    ],
)
async def test_grep_judges_each_line_by_itself(tmp_path, pattern, numbers):
    write(tmp_path, {"f": "a\nb\n\nb a\nc\n"})
    found = await lines(tmp_path, "grep", pattern=pattern)
    assert [int(line.split(":")[1]) for line in found if line.startswith("f:")] == numbers
