import copy
import functools
import http.server
import importlib.resources
import pickle
import socket
import subprocess
import sys
import threading
import traceback
import uuid
import zipfile

import fsspec
import pytest

from harness import Harness
from resolvers import Skill, SourceError, bundle, code, fs, gather, layer
from tests.resolvers.files import codes, document, write

FILES = {
    "skills/web/a/SKILL.md": document("a"),
    "skills/web/a/scripts/[id].sh": "#!/bin/sh\necho ran",
    "skills/web/a/empty": "",
    "skills/bad/SKILL.md": "",
    "AGENTS.md": "See @docs/more.md and @nobody",
    "docs/more.md": "More",
}


@pytest.fixture(scope="module")
def endpoint():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch):
    """A bucket's URL, its options, and a writer that shares no cache with the reader."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"key": "dummy", "secret": "hunter2", "endpoint_url": endpoint}
    writer, bucket = fsspec.filesystem("s3", skip_instance_cache=True, **options), uuid.uuid4().hex
    writer.mkdir(bucket)
    return f"s3://{bucket}", options, lambda path, text: writer.pipe_file(f"{bucket}/{path}", text.encode())


@pytest.fixture(params=["memory", "s3", "zip", "zipped package", "namespace package"])
def source(request, tmp_path, monkeypatch):
    """A function from a path in FILES to its location, and the storage options."""
    name = "p" + uuid.uuid4().hex
    if request.param == "s3":
        url, options, put = request.getfixturevalue("s3")
        for path, text in FILES.items():
            put(path, text)
        return lambda path: f"{url}/{path}", options
    if request.param == "memory":
        fsspec.filesystem("memory").pipe({f"/{name}/{path}": text.encode() for path, text in FILES.items()})
        return lambda path: f"memory://{name}/{path}", None
    if request.param == "namespace package":
        for path, text in FILES.items():
            write(tmp_path / name / path, text)
        monkeypatch.syspath_prepend(tmp_path)
        return lambda path: importlib.resources.files(name), None
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as file:
        for path, text in {**FILES, "__init__.py": ""}.items():
            file.writestr(f"{name}/{path}", text)
    if request.param == "zip":
        return lambda path: f"zip://{name}/{path}::{archive}", None
    monkeypatch.syspath_prepend(archive)
    request.addfinalizer(lambda: sys.modules.pop(name))
    return lambda path: importlib.resources.files(name) / path, None


def test_skills_bundles_and_instructions_read_alike_on_any_filesystem(source, repo, home):
    at, options = source
    catalog = layer([fs.skills(at("skills"), storage_options=options)], repo)
    assert bundle.read(catalog.find("a"), "empty") == b""
    item = Skill.model_validate_json(catalog.find("a").model_dump_json())
    bundle.reconnect([item], [fs.skills(at("skills"), storage_options=options), fs.skills("memory://other")])
    assert (item.scope.endswith("web"), item.body, codes(catalog.diagnostics)) == (True, "Body.", ["no-frontmatter"])
    assert bundle.files(item) == ["empty", "scripts/[id].sh"]
    assert (bundle.read(item, "empty"), bundle.read(item, "scripts/[id].sh")[-3:]) == (b"", b"ran")
    with pytest.raises(PermissionError):
        bundle.read(item, "../../bad/SKILL.md")
    with pytest.raises(FileNotFoundError):
        bundle.read(item, "missing")
    folder = bundle.local_dir(item)
    assert subprocess.check_output([folder / "scripts/[id].sh"]) == b"ran\n"
    assert folder == bundle.local_dir(item) and folder.is_relative_to(home) and not folder.stat().st_mode & 0o077
    assert "hunter2" not in f"{item!r} {vars(item)} {item.model_dump_json()} {catalog.diagnostics}"
    found, diagnostics = gather([fs.instructions(at("AGENTS.md"), storage_options=options)], repo)
    assert ([item.content for item in found], diagnostics) == ([FILES["AGENTS.md"], "More"], ())


def test_the_top_of_an_archive_is_a_source(repo):
    with zipfile.ZipFile(archive := repo / "a.zip", "w") as file:
        file.writestr("a/SKILL.md", document("a"))
        file.writestr("a/x", "x")
        file.writestr("a/../../escape", "x")
    item = layer([fs.skills(f"zip://::{archive}")], repo)["a"]
    assert (item.source, bundle.files(item)) == (f"zip://a/SKILL.md::{archive}", ["x"])


def test_s3_is_listed_once_read_only_where_changed_and_never_stale(s3, repo, monkeypatch):
    url, options, put = s3
    assert len(layer([fs.skills(url, storage_options=options)], repo)) == 0
    with pytest.raises(SourceError, match=r"there is nothing at s3://.*/skills: correct the URL"):
        layer([fs.skills(f"{url}/skills", storage_options=options)], repo)
    for n in range(12):
        put(f"s{n}/SKILL.md", document(f"s{n}", "one"))
    resolver = fs.skills(url, storage_options=options)
    first = layer([resolver], repo)
    put("s1/SKILL.md", document("s1", "two"))
    put("new/SKILL.md", document("new"))
    client, calls = fsspec.filesystem("s3", **options).s3, []
    client.meta.events.register("before-call.s3.*", lambda model, **_: calls.append(model.name))
    second = layer([resolver], repo)
    assert (len(second), second["s1"].body, second["s2"] is first["s2"]) == (13, "two", True)
    assert calls.count("GetObject") == 2 and len(calls) <= 5
    with pytest.raises(SourceError, match="reconnect"):
        bundle.files(Skill.model_validate_json(second["new"].model_dump_json()))


@pytest.fixture
def web(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    for path, text in FILES.items():
        write(tmp_path / "www" / path, text)
    handler = functools.partial(Handler, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_server_is_a_source_and_its_credentials_are_not_kept(web, repo):
    found, _ = gather([fs.instructions(f"http://me:hunter2@{web}/AGENTS.md?token=hunter2")], repo)
    assert [item.source for item in found] == [f"http://{web}/AGENTS.md", f"http://{web}/docs/more.md"]
    with pytest.raises(SourceError, match=f"there is nothing at http://{web}/missing.md: correct"):
        gather([fs.instructions(f"http://me:hunter2@{web}/missing.md")], repo)
    for path in "skills", "skills/":
        assert layer([fs.skills(f"http://{web}/{path}")], repo).find("a").dir == f"http://{web}/skills/web/a"
    assert list(layer([fs.skills(f"http://{web}/skills/web/a/SKILL.md")], repo)) == ["a"]


@pytest.mark.parametrize("url", ["http://me:hunter2@{}/s?sig=hunter2", "nosuch://me:hun/ter2@{}/s"])
def test_an_unreachable_source_raises_without_its_credentials(repo, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        resolver = fs.skills(url.format(f"127.0.0.1:{closed.getsockname()[1]}"))
        with pytest.raises(SourceError, match=r"cannot read \w+://127.0.0.1:\d+/s ") as raised:
            layer([resolver], repo)
    assert "ter2" not in "".join(traceback.format_exception(raised.value)) + repr(resolver)
    assert b"ter2" not in pickle.dumps(raised.value)


def test_no_pickle_of_a_remote_skill_holds_its_storage_options(s3, repo):
    url, options, put = s3
    put("a/SKILL.md", document("a"))
    put("a/notes.txt", "notes")
    source = fs.skills(url, storage_options=options)
    snapshot = Harness.new(skills=[source]).snapshot(repo)
    item = snapshot.skills["a"]
    for holder in item, item.model_copy(), snapshot.skills, snapshot.env, snapshot.library, ValueError(item):
        assert b"hunter2" not in pickle.dumps(holder)
    assert bundle.read(item, "notes.txt") == bundle.read(copy.deepcopy(item), "notes.txt") == b"notes"

    restored = pickle.loads(pickle.dumps(item))
    assert (restored, restored.digest) == (item, item.digest)
    with pytest.raises(SourceError, match="reconnect"):
        bundle.files(restored)
    bundle.reconnect([restored], [source])
    assert bundle.files(restored) == ["notes.txt"]


def test_a_urls_credentials_are_used_but_never_pickled_or_dumped(web, repo):
    url = f"http://me:hunter2@{web}/skills/web/a"
    in_code = Skill(name="a", description="d", body="b", dir=url)
    for source in fs.skills(f"{url}/SKILL.md"), code.skills(in_code):
        (item,) = layer([source], repo).values()
        assert b"hunter2" not in pickle.dumps(item) + item.model_dump_json().encode() + repr(item).encode()
    restored = Skill.model_validate_json(in_code.model_dump_json())
    bundle.reconnect([restored], [code.skills(in_code)])
    assert (restored.dir, restored.access.source) == (f"http://{web}/skills/web/a", url)
    assert bundle.read(restored, "SKILL.md").decode() == document("a")


def test_two_tenants_at_one_url_never_share_credentials(repo):
    class Masked(str):
        def __repr__(self):
            return "***"

    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(f"{url}/a/SKILL.md", document("a").encode())
    for token in "first", "second":
        item = layer([fs.skills(url, storage_options={"token": Masked(token)})], repo)["a"]
        assert item.access.options == {"token": token}
