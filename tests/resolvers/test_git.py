import base64
import http.server
import os
import shutil
import subprocess
import sys
import threading

import pytest

from harness import Harness
from harness.testing import ScriptedModel
from resolvers import SourceError, bundle, fs
from resolvers import git as from_git
from tests.resolvers.files import codes, git, skill, write


@pytest.fixture
def origin(tmp_path):
    origin = tmp_path / "review.git"
    skill(origin / "skills/audit", "one")
    skill(origin / "skills/same")
    write(origin / "skills/audit/run.sh", "echo one").chmod(0o755)
    git(origin, "init -b main", "add .", "commit -m one", "tag -a v1 -m v1")
    skill(origin / "skills/audit", "two")
    git(origin, "commit -am two", "tag v2")
    return origin


@pytest.fixture
def build(repo):
    return lambda url, **options: Harness.new(sources=[from_git.plugin(url, **options)]).snapshot(repo)


def body(snap):
    return snap.skills["review:audit"].body


def test_a_team_pins_and_rolls_back_and_the_snapshot_has_the_commit(origin, build):
    first = git(origin, "rev-parse v1^{commit}")
    assert [body(build(origin, ref=ref)) for ref in ("v2", "v1", first, "main", None)] == [
        "two",
        "one",
        "one",
        "two",
        "two",
    ]
    snap = build(f"file://{origin}", ref="v1")
    plugin = snap.plugins["review"]
    assert (plugin.url, plugin.ref, plugin.commit) == (f"file://{origin}", "v1", first)
    assert os.access(bundle.local_dir(snap.skills["review:audit"]) / "run.sh", os.X_OK)


def test_a_branch_is_followed_and_a_tag_stays_where_it_was(origin, build):
    assert (body(build(origin, ref="main")), body(build(origin, ref="v2"))) == ("two", "two")
    skill(origin / "skills/audit", "three")
    git(origin, "commit -am three", "tag -f v2")
    assert (body(build(origin, ref="main")), body(build(origin, ref="v2"))) == ("three", "two")


def test_offline_a_tag_works_and_a_branch_says_that_it_may_be_stale(origin, build):
    for ref in "v1", "main":
        build(origin, ref=ref)
    shutil.rmtree(origin)
    tag, branch = build(origin, ref="v1"), build(origin, ref="main")
    assert (body(tag), tag.diagnostics, body(branch), codes(branch.diagnostics)) == ("one", (), "two", ["stale-source"])
    with pytest.raises(SourceError, match=r"cannot fetch .*review\.git at v2"):
        build(origin, ref="v2")


def test_what_is_missing_is_an_error(origin, build):
    git(origin, "branch gone")
    build(origin, ref="gone")
    git(origin, "branch -D gone")
    for options, message in [
        ({"ref": "v9"}, "has no 'v9'"),
        ({"ref": "gone"}, "has no 'gone'"),
        ({"ref": "0" * 39 + "1"}, "cannot fetch"),
        ({"path": "plugins/x"}, "has no folder 'plugins/x'"),
        ({"only": ["other"]}, r"review\.git has no plugin 'other'"),
    ]:
        with pytest.raises(SourceError, match=message):
            build(origin, **options)


@pytest.mark.parametrize(
    "given",
    [
        {"url": "--upload-pack=x"},
        {"url": "ext::sh -c x"},
        {"url": "ssh://-oProxyCommand=x/a"},
        {"url": "a", "ref": "--upload-pack=x"},
        {"url": "a", "ref": "main:refs/heads/x"},
        {"url": "a", "ref": "v*"},
        {"url": "a", "path": "../x"},
    ],
)
def test_a_url_or_ref_that_git_would_take_for_more_is_refused(given):
    with pytest.raises(ValueError, match=r"takes an https|is not the name|must be a folder"):
        from_git.plugin(**given)


def test_fetching_runs_no_filter_or_hook_and_no_link_leaves_the_plugin(origin, build, home, tmp_path, monkeypatch):
    write(origin / ".gitattributes", "* filter=mine export-ignore\n")
    write(origin / ".gitmodules", "")
    (origin / "skills/out").symlink_to(skill(home / "private").parent)
    git(origin, "add .", "commit -m more")
    ran = tmp_path / "ran"
    for name in "post-checkout", "post-index-change", "reference-transaction":
        write(home / "hooks" / name, f"#!/bin/sh\ntouch {ran}").chmod(0o755)
    write(home / ".gitconfig", f'[filter "mine"]\nsmudge = touch {ran}\n[core]\nhooksPath = {home}/hooks\n')
    monkeypatch.setenv("GIT_INDEX_FILE", str(ran))
    snap = build(origin)
    assert (list(snap.skills), body(snap), ran.exists()) == (["review:audit", "review:same"], "two", False)
    assert codes(snap.diagnostics) == ["outside-repository", "unsupported"]


def test_builds_in_many_processes_share_one_checkout(origin, repo, home):
    program = (
        "import pathlib, sys; from resolvers import git; "
        "items = git.plugin(sys.argv[1], ref='v1').resolve(pathlib.Path()); "
        "print(*(item.body for item in items if item.name == 'audit'))"
    )
    command = [sys.executable, "-c", program, origin]
    builds = [subprocess.Popen(command, cwd=repo, stdout=subprocess.PIPE, text=True) for _ in range(6)]
    assert [process.communicate()[0] for process in builds] == ["one\n"] * 6
    assert len([path for path in home.glob(".cache/pigo-harness/git/*/*") if path.is_dir()]) == 1


@pytest.fixture
def private(origin):
    """The repository on a web server that asks for a password."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
                self.answer(401, b"WWW-Authenticate: Basic\r\n\r\n")
                return
            path, _, query = self.path.partition("?")
            env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(origin.parent), "GIT_HTTP_EXPORT_ALL": "1"}
            env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            env["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.answer(200, subprocess.run(["git", "http-backend"], env=env, input=sent, capture_output=True).stdout)

        def do_POST(self):
            self.do_GET()

        def answer(self, status, rest):
            self.wfile.write(b"HTTP/1.0 %d .\r\n%s" % (status, rest))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}/review.git"
        server.shutdown()


def test_credentials_are_kept_nowhere_and_the_cache_does_not_stand_in_for_them(private, build, home):
    write(home / ".gitconfig", "[credential]\nhelper = store\n")
    url = f"http://me:hunter2@{private}"
    snap = build(url, ref="v1")
    assert (body(snap), snap.plugins["review"].url) == ("one", f"http://{private}")
    assert (fs.describe(from_git.plugin(url)), "hunter2" in repr(from_git.plugin(url))) == (None, False)
    assert [path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
    for other in f"http://{private}", f"http://me:hunter3@{private}":
        with pytest.raises(SourceError, match=f"cannot fetch http://{private} at v1") as raised:
            build(other, ref="v1")
        assert "hunter" not in str(raised.value)


def test_an_ssh_user_is_no_credential():
    for url in "git@example.com:acme/review.git", "ssh://git@example.com/acme/review":
        source = from_git.plugin(url, ref="v1", path="a", only=["b"], trusted=True)
        assert fs.restore(fs.describe(source)) == source


async def test_a_session_keeps_its_plugin_and_tells_what_another_ref_changes(origin, repo, tmp_path, home):
    def new():
        return Harness.new(model=ScriptedModel(["Done."]), store=f"sqlite:///{tmp_path}/store.db")

    async with new() as h:
        await h.agent("s", repo, sources=[from_git.plugin(origin, ref="v1")]).run("Go.")
    shutil.rmtree(home / ".cache")
    async with new() as h:
        assert body((await h.open("s")).snapshot) == "one"
        moved = await h.open("s", sources=[from_git.plugin(origin, ref="v2")])
        assert sorted(map(str, await moved.changes())) == ["changed plugin review", "changed skill review:audit"]
