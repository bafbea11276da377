import os
import shutil
import time

import pytest

from resolvers import Skill, bundle, fs, layer
from tests.resolvers.files import codes, document, skill, write


def load(repo, path="skills", **options):
    return layer([fs.skills(path, **options)], repo)


def test_folders_between_are_the_scope_and_a_skill_owns_its_folder(repo):
    for folder in "apps/web/deploy", ".curated/dry", "top", "top/examples/inner", "node_modules/x":
        skill(repo / "skills" / folder)
    write(repo / "skills/apps/single.md", document("single"))
    write(repo / "skills/notes.md", "# Notes")
    catalog = load(repo)
    assert (list(catalog), catalog.diagnostics) == (["dry", "apps:single", "apps/web:deploy", "top"], ())
    assert (catalog["apps:single"].dir, catalog["top"].dir) == (None, str(repo / "skills/top"))


def test_every_way_of_naming_a_local_source_agrees(repo, home):
    path = skill(home / "s/a")
    for where in "~/s", home / "s", f"file://{home}/s", "../home/s/", path.parent, path:
        assert load(repo, where)["a"].dir == str(path.parent)
    assert fs.skills("~/s").local_root(repo) == home / "s"
    assert fs.skills("memory://s").local_root(repo) is None
    assert (len(load(repo, "missing")), load(repo, "missing").diagnostics) == (0, ())


def test_loops_dangling_links_pipes_and_odd_names_cost_only_themselves(repo):
    skill(repo / "elsewhere/linked")
    skill(repo / "skills/good")
    (repo / "skills/linked").symlink_to("../elsewhere/linked")
    (repo / "skills/loop").symlink_to(".")
    (repo / "skills/self").symlink_to("self")
    (repo / "skills/dangling").symlink_to("gone")
    os.mkfifo(repo / "skills/pipe.md")
    write(repo / os.fsdecode(b"skills/z\xff\x1b.md"), document("z"))
    catalog = load(repo)
    assert list(catalog) == ["good", "linked"]
    assert codes(catalog.diagnostics) == ["dangling-link", "link-loop", "not-a-file", "dangling-link", "bad-file-name"]
    assert all(str(diagnostic).isprintable() for diagnostic in catalog.diagnostics)


@pytest.mark.parametrize("link", ["skills", "skills/a", "skills/a/SKILL.md"])
def test_a_repositorys_links_cannot_leave_it_but_the_users_may(repo, home, tmp_path, link):
    skill(tmp_path / "private/skills/a")
    (tmp_path / "alias").symlink_to(repo)
    for base in repo, home:
        (base / link).parent.mkdir(parents=True, exist_ok=True)
        (base / link).symlink_to(tmp_path / "private" / link)
    for where in "skills", repo / "skills", tmp_path / "alias/skills":
        catalog = load(repo, where)
        assert (list(catalog), codes(catalog.diagnostics)) == ([], ["outside-repository"])
    assert list(load(repo, "~/skills")) == list(load(home, "~/skills")) == ["a"]


def test_code_is_read_only_from_a_trusted_source_and_never_run(repo, home):
    skill(home / "s/a")
    write(home / "s/a/impl.py", "raise SystemExit")
    assert load(repo, "~/s", trusted=True)["a"].code == "raise SystemExit"
    untrusted = load(repo, "~/s")
    assert (untrusted["a"].code, codes(untrusted.diagnostics)) == (None, ["untrusted-code"])
    with pytest.raises(ValueError, match="any repository"):
        fs.skills("skills", trusted=True)


def test_an_oversized_source_says_where_it_stopped(repo):
    largest = write(repo / "largest.md", "---\ndescription: Large.\n---\n".ljust(4_000_000, "x"))
    names = [f"s{number:02}" for number in range(66)]
    for name in names:
        (repo / "skills" / name).mkdir(parents=True)
        os.link(largest, repo / "skills" / name / "SKILL.md")
    catalog = load(repo)
    stops = [item.source for item in catalog.diagnostics if item.code == "source-too-large"]
    assert (list(catalog), stops) == (names[:64], [str(repo / "skills/s64/SKILL.md")])


def test_a_source_that_is_too_deep_says_so_and_keeps_the_rest(repo):
    skill(repo / "skills/a")
    skill(repo / "skills" / ("d/" * 40))
    assert (list(load(repo)), codes(load(repo).diagnostics)) == (["a"], ["source-too-large"])


@pytest.fixture(params=["just written", "long settled"])
def settle(request):
    return lambda: time.sleep(0.06 if request.param == "long settled" else 0)


def test_a_rebuild_reparses_only_what_changed_and_misses_nothing(repo, settle):
    def rebuilt():
        settle()
        return load(repo, repo / "skills", trusted=True)

    assert list(rebuilt()) == []
    path, _ = skill(repo / "skills/a", "one"), skill(repo / "skills/b")
    first = rebuilt()
    assert rebuilt()["a"] is first["a"]
    before = path.stat()
    skill(repo / "skills/a", "two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (rebuilt()["a"].body, first["a"].body) == ("two", "one")
    assert rebuilt()["b"] is first["b"]
    for text in "x = 1", "x = 2":
        write(repo / "skills/a/impl.py", text)
        assert rebuilt()["a"].code == text
    shutil.rmtree(repo / "skills/b")
    for version in "12":
        skill(repo / version / "c", version)
        (repo / "skills/c").unlink(missing_ok=True)
        (repo / "skills/c").symlink_to(repo / version / "c")
        assert {key: item.body for key, item in rebuilt().items()} == {"a": "two", "c": version}


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(repo, monkeypatch):
    second = time.time_ns() // 10**9 * 10**9
    real = os.stat

    def stat(*arguments, **options):
        return os.stat_result(real(*arguments, **options), {"st_mtime_ns": second, "st_ctime_ns": second})

    monkeypatch.setattr(os, "stat", stat)
    monkeypatch.setattr(time, "time_ns", lambda: second + 900_000_000)
    for body in "one", "two":
        skill(repo / "skills/a", body)
        assert load(repo)["a"].body == body


def test_bundled_files_are_read_live_and_only_inside_the_skill(repo):
    folder = skill(repo / "skills/a").parent
    secret = write(repo / "skills/secret.txt", "no")
    item = Skill.model_validate_json(load(repo)["a"].model_dump_json())
    write(folder / "scripts/run.sh", "echo")
    (folder / "alias.sh").symlink_to("scripts/run.sh")
    (folder / "out").symlink_to("..")
    assert bundle.files(item) == ["alias.sh", "scripts/run.sh"]
    assert bundle.read(item, "./alias.sh") == bundle.read(item, f"{folder}/scripts/run.sh") == b"echo"
    assert bundle.local_dir(item) == folder
    for path in "../secret.txt", str(secret), "out/secret.txt", "scripts/../../secret.txt":
        with pytest.raises(PermissionError, match="outside skill 'a'"):
            bundle.read(item, path)
    for path in "missing", "scripts", "", "a\0b":
        with pytest.raises(FileNotFoundError):
            bundle.read(item, path)
    shutil.rmtree(folder)
    folder.symlink_to(".")
    assert bundle.files(item) == []
    with pytest.raises(PermissionError):
        bundle.read(item, "secret.txt")
