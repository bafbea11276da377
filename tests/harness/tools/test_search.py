import os
import subprocess

import pytest

from harness.testing import call
from tests.support.calling import answer
from tests.support.files import write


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
    assert await lines(tmp_path / "work", "grep", pattern="secret") == ["No matches."]


async def test_results_are_bounded_and_say_so(tmp_path):
    write(tmp_path, {f"f{n}": "hit" for n in range(1100)} | {"long": "x" * 10**6 + "needle" + "x" * 10**6})
    assert "first 1000" in (await lines(tmp_path, "list"))[1000]
    assert "first 200" in (await lines(tmp_path, "grep", pattern="hit"))[200]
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
