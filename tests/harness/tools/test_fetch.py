"""Every connection here goes to a server that the test started on loopback, and no name is ever looked up."""

import asyncio
import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from durable import UsageError
from harness import Harness
from harness.testing import ScriptedModel, call
from harness.tools.fetch import FetchError, fetch, fetch_tool, is_public, pages_read
from resolvers import Permission, code
from tests.support.calling import answer
from tests.support.tls import self_signed

PROSE = "The ferry crosses the sound twice a day in winter, and carries forty cars when the tide is high enough."
ARTICLE = f"""<!doctype html><html><head><title>Ferry &amp; tide</title><link rel="canonical" href="/ferry"></head>
<body><nav><a href="/">Site menu</a></nav><script>var hidden = 1</script>
<article><h1>Ferries</h1>{"".join(f"<p>{n}. {PROSE}</p>" for n in range(5))}</article>
<footer>Small print</footer></body></html>"""


USED_PORTS = set()


class Site(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        while self.server_port in USED_PORTS:  # The process may still have an earlier test's pages under that URL.
            self.server_close()
            super().__init__(("127.0.0.1", 0), Handler)
        USED_PORTS.add(self.server_port)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.seen, self.release = {}, [], threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, body="", status=200, **headers):
        self.pages[path] = (status, {"content_type": "text/html; charset=utf-8"} | headers, body)
        return f"http://{self.host}{path}"

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        while body is None and not self.server.release.wait(0.02):
            self.wfile.write(b" ")
        self.wfile.write(body.encode() if isinstance(body, str) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    with Site() as server:
        yield server


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """A mock resolver, for which every name is loopback."""
    asked = []

    def getaddrinfo(host, port, *_, **__):
        asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return asked


def pdf(text):
    stream = f"BT /F1 12 Tf 10 10 Td ({text}) Tj ET"
    font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R/Resources{font}>>",
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, item in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{item}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF"


async def test_the_model_reads_main_or_whole_text_and_the_host_reads_the_same_cached_page(site, other, tmp_path):
    url, private = site.add("/a?ref=1", ARTICLE), other.add("/", "secret")
    model = ScriptedModel(
        [call("fetch", url=url), [call("fetch", url=url, full=True), call("fetch", url=private)], "."]
    )
    async with Harness.new(model=model, tools=[fetch_tool(approval=False, allow=[site.host])], store="memory://") as h:
        await h.agent("s", tmp_path).run("Read it.")
    main, *rest = (m for m in model.requests[-1].messages if m.role == "tool")
    whole, refused = sorted(rest, key=lambda result: result.is_error)
    main, whole = json.loads(main.text), json.loads(whole.text)
    assert (main["title"], main["url"], main["canonical_url"]) == ("Ferry & tide", url, f"http://{site.host}/ferry")
    assert PROSE in main["text"] and "Site menu" not in main["text"]
    assert "Site menu" in whole["text"] and "Small print" in whole["text"] and "hidden" not in whole["text"]
    assert refused.is_error and "private or local" in refused.text and not other.seen
    assert (await fetch(url + "#part", allow=[site.host])).text == main["text"]
    assert len(site.seen) == 1


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (pdf("Forty cars"), "text/html", "Forty cars"),
        (pdf("Forty cars"), "application/octet-stream", "Forty cars"),
        ("<html><body><p>Not a PDF</p></body></html>", "application/pdf", "Not a PDF"),
        ("<html><body><p>Паром</p></body></html>".encode("koi8-r"), "text/html; charset=koi8-r", "Паром"),
        ('<html><meta charset="shift_jis"><body><p>渡し船</p></body></html>'.encode("sjis"), "text/html", "渡し船"),
        (
            '<html><meta charset="windows-1252"><body><p>Café £5</p></body></html>'.encode("cp1252"),
            "text/html",
            "Café £5",
        ),
        ("<p>Café</p>", "text/html", "Café"),
        ("Just words", "text/html", "Just words"),
        ("", "text/html", ""),
        ('{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        ("café", "text/plain; charset=nonsense", "café"),
    ],
)
async def test_each_kind_of_content_gives_its_text(site, body, content_type, text):
    assert (await fetch(site.add("/", body, content_type=content_type), allow=[site.host])).text == text


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"status": 403}, "403 Forbidden"),
        ({"status": 302, "location": "/"}, "redirects more than"),
        ({"status": 302, "location": "file:///nothing"}, "not a web address"),
        ({"body": b"\x89PNG", "content_type": "image/png"}, "image/png"),
        ({"body": "%PDF-1.4 torn"}, "PDF that cannot be read"),
        ({"body": "plain", "content_encoding": "gzip"}, "could not be fetched"),
        ({"body": "cut", "content_length": "99"}, "could not be fetched"),
    ],
)
async def test_a_bad_response_is_named_and_not_cached(site, tmp_path, response, message):
    with pytest.raises(FetchError, match=message):
        await fetch(site.add("/", **response), allow=[site.host], cache=tmp_path)
    assert not list(tmp_path.iterdir())


async def test_pages_fetched_together_each_get_their_own_text(site):
    site.socket.listen(64)
    urls = [site.add(f"/{n}", ARTICLE.replace("forty", f"[{n}]")) for n in range(30)]
    pages = await asyncio.gather(*(fetch(url, allow=[site.host]) for url in urls))
    assert [page.text.count(f"[{n}]") for n, page in enumerate(pages)] == [5] * 30


async def test_a_page_cannot_claim_another_sites_url(site):
    url = site.add("/", ARTICLE.replace("/ferry", "https://elsewhere.test/"))
    assert (await fetch(url, allow=[site.host])).canonical_url == url


@pytest.mark.parametrize(
    "address",
    """127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255
    198.18.0.1 168.63.129.16 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::ffff:a00:1 ::127.0.0.1
    ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::8.8.8.8 2002:7f00:1:: 2001:0:808:808::80ff:fffe 2600::5efe:10.0.0.1
    2001:db8::1 192.0.0.192 2130706433 0x7f.1 0177.0.0.1 localhost""".split(),  # noqa: SIM905
)
def test_private_addresses_in_any_form_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_public_addresses_are(address):
    assert is_public(address)


@pytest.mark.parametrize("host", ["127.0.0.1", "wiki.test"])
async def test_loopback_is_refused_by_default_before_any_request(site, host):
    with pytest.raises(FetchError, match="private or local"):
        await fetch(f"http://{host}:{site.server_port}/")
    assert not site.seen


async def test_every_redirect_is_checked(site, other):
    target = other.add("/", ARTICLE)
    site.add("/b", status=307, location=target)
    url = site.add("/a", status=301, location="b")
    with pytest.raises(FetchError, match="private or local"):
        await fetch(url, allow=[site.host])
    assert not other.seen
    assert (await fetch(url, allow=["127.0.0.1"])).url == target


async def test_a_name_is_looked_up_once_and_no_proxy_is_used(site, other, lookups, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://{other.host}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    site.add("/", ARTICLE)
    await fetch(f"http://wiki.test:{site.server_port}", allow=["Wiki.Test"])
    assert [name for name in lookups if name != "127.0.0.1"] == ["wiki.test"]
    assert site.seen[0]["host"] == f"wiki.test:{site.server_port}" and not other.seen


async def test_the_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    tls = self_signed(tmp_path / "site.pem", "wiki.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
    with Site(tls) as site:
        site.add("/", ARTICLE)
        assert PROSE in (await fetch(f"https://wiki.test:{site.server_port}/", allow=["wiki.test"])).text
        with pytest.raises(FetchError, match="certificate"):
            await fetch(f"https://blog.test:{site.server_port}/", allow=["blog.test"])


@pytest.mark.parametrize("url", ["", "wiki.test", "file:///x", "http://", "http://[", "http://a.test:99999", "h\0"])
async def test_what_is_not_a_web_address_is_refused(url, lookups):
    with pytest.raises(FetchError, match="not a web address"):
        await fetch(url)
    assert not lookups


@pytest.mark.parametrize(
    "options", [{"allow": "a.test"}, {"allow": ["http://a.test"]}, {"allow": ["*"]}, {"allow": ["::1"]}, {"timeout": 0}]
)
def test_a_mistaken_option_is_refused_at_once(options):
    with pytest.raises(UsageError):
        fetch_tool(**options)


async def test_the_size_limit_holds_after_decompression(site):
    url = site.add("/", gzip.compress(gzip.compress(bytes(50_000_000), 1)), content_encoding="gzip, gzip")
    tracemalloc.start()
    try:
        with pytest.raises(FetchError, match="larger than the limit of 100,000"):
            await fetch(url, allow=[site.host], max_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < 25_000_000
    finally:
        tracemalloc.stop()


async def test_the_time_limit_ends_a_page_that_trickles(site, slow_clock):
    slow_clock(unless=lambda: bool(site.seen))
    with pytest.raises(FetchError, match=r"more than 0\.2 seconds"):
        await fetch(site.add("/", None), allow=[site.host], timeout=0.2)


async def test_parsing_leaves_the_loop_free(site, monkeypatch):
    loop = asyncio.get_running_loop()

    def extract(*_, **__):
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "the loop ran"), loop).result(10)

    monkeypatch.setattr("trafilatura.extract", extract)
    assert (await fetch(site.add("/", ARTICLE), allow=[site.host])).text == "the loop ran"


async def test_a_stricter_reader_never_gets_what_a_laxer_one_cached(site):
    await fetch(url := site.add("/", ARTICLE), allow=[site.host])
    with pytest.raises(FetchError, match="private or local"):
        await fetch(url)
    with pytest.raises(FetchError, match="larger"):
        await fetch(url, allow=[site.host], max_bytes=10)


async def test_an_old_or_damaged_page_is_fetched_again(site, tmp_path):
    url, options = site.add("/", ARTICLE), {"allow": [site.host], "cache": tmp_path}
    await fetch(url, **options)
    await fetch(url, **options, lifetime=1e-9)
    next(tmp_path.iterdir()).write_text("{")
    assert PROSE in (await fetch(url, **options)).text
    assert len(site.seen) == 3


async def test_the_cache_is_private_and_bounded_and_removes_only_its_own_files(site, tmp_path):
    folder = tmp_path / "pages"
    await fetch(site.add("/first", ARTICLE), allow=[site.host], cache=folder)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    for age, name in enumerate([*(f"{number}.fetched" for number in range(1999)), "notes.txt"]):
        (folder / name).touch()
        os.utime(folder / name, (0, 10_000 - age))
    before = set(os.listdir(folder))
    await fetch(site.add("/second", ARTICLE), allow=[site.host], cache=folder)
    after = set(os.listdir(folder))
    assert (before - after, len(after - before)) == ({"1998.fetched"}, 1)


def reader(url, store="memory://", **options):
    """A harness whose scripted model fetches the URL, and answers with the page's text."""

    def turn(request):
        last = request.messages[-1]
        return json.loads(last.text)["text"] if last.role == "tool" else call("fetch", url=url)

    return Harness.new(model=ScriptedModel(turn), tools=[fetch_tool(approval=False, **options)], store=store)


async def read_by(h, session_id):
    return (await h.agent(session_id).run("Read it.")).text


async def test_a_session_is_given_only_the_cached_pages_that_it_fetched_itself(site):
    url = site.add("/", "first")
    async with reader(url, allow=[site.host]) as h, reader(url, allow=[site.host]) as another_store:
        assert await read_by(h, "a") == "first"
        site.add("/", "second")
        assert [await read_by(h, "a"), await read_by(h, "b")] == ["first", "second"]
        assert await read_by(another_store, "a") == "second"
        await h.agent("a").delete()
        assert await read_by(h, "a") == "second"


async def test_sessions_share_the_pages_in_a_folder_that_the_host_names(site, tmp_path):
    async with reader(site.add("/", "first"), allow=[site.host], cache=tmp_path) as h:
        await read_by(h, "a")
        site.add("/", "second")
        assert await read_by(h, "b") == "first"


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("control", ["private", "max-age=60, No-Store", 'private="x-user"'])
async def test_a_private_page_or_redirect_is_never_cached(site, tmp_path, in_folder, control):
    options = {"allow": [site.host], "cache": tmp_path if in_folder else None}
    page = site.add("/page", "code", cache_control=control)
    redirect = site.add("/redirect", status=302, location=site.add("/open", "code"), cache_control=control)
    for url in (page, page, redirect, redirect):
        await fetch(url, **options)
    assert (len(site.seen), list(tmp_path.iterdir())) == (6, [])


async def test_a_deleted_session_leaves_no_page_on_disk(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    async with reader(site.add("/", PROSE), f"sqlite:///{tmp_path}/sessions.db", allow=[site.host]) as h:
        assert await read_by(h, "a") == PROSE
        await h.agent("a").delete()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and PROSE.encode() in path.read_bytes()] == []


async def test_the_host_reads_each_sessions_own_pages_from_its_log(site, tmp_path):
    url = site.add("/", "code 1", cache_control="no-store")
    store = f"sqlite:///{tmp_path}/sessions.db"
    async with reader(url, store, allow=[site.host]) as h:
        for session_id, next_code in [("a", "code 2"), ("b", "code 3"), ("a", "code 4")]:
            await read_by(h, session_id)
            site.add("/", next_code, cache_control="no-store")
    async with Harness.new(store=store) as later:
        pages = pages_read(await (await later.session("a")).log())
    assert [(page.url, page.text) for page in pages] == [(url, "code 1"), (url, "code 3")]


async def test_the_oldest_pages_leave_memory_first(site):
    """Memory holds 30 million characters, and so all but one of these pages."""
    urls = [site.add(f"/{number}", "old!" * 500_000, content_type="text/plain") for number in range(8)]
    for number, url in enumerate(urls):
        await fetch(url, allow=[site.host])
        site.add(f"/{number}", "new!")
    assert [(await fetch(url, allow=[site.host])).text[:4] for url in reversed(urls)] == ["old!"] * 7 + ["new!"]


async def test_no_cookie_is_ever_sent_back(site):
    url = site.add("/", status=302, location=site.add("/b", "text", set_cookie="b=2"), set_cookie="a=1")
    async with reader(url, allow=[site.host]) as h:
        assert [await read_by(h, "a"), await read_by(h, "b")] == ["text", "text"]
    assert [headers["cookie"] for headers in site.seen] == [None] * 4


async def test_a_fetch_needs_no_place_in_the_loops_thread_pool(site):
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    filler = loop.run_in_executor(None, site.release.wait)
    site.add("/", "text")
    try:
        assert (await fetch(f"http://wiki.test:{site.server_port}/", allow=["wiki.test"])).text == "text"
    finally:
        site.release.set()
        await filler


def test_a_cache_that_cannot_be_written_costs_no_page(site, tmp_path):
    (tmp_path / "file").touch()
    assert PROSE in fetch(site.add("/", ARTICLE), allow=[site.host], cache=tmp_path / "file").wait().text


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['pypdf'] = None; import harness.tools.fetch"
    assert b'pip install ".[fetch]"' in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr


@pytest.mark.parametrize(
    ("rules", "is_followed"),
    [
        ({"deny": "*/barred"}, False),
        ({"ask": "*/barred"}, False),
        ({"allow": "*/start"}, False),
        ({"allow": "*"}, True),
        ({"ask": "*"}, True),
        ({"deny": "*/other"}, True),
    ],
)
async def test_a_redirect_is_not_followed_to_a_url_that_the_rules_judge_more_strictly(tmp_path, rules, is_followed):
    with Site() as site:
        start = site.add("/start", status=302, location=site.add("/barred", ARTICLE))
        written = [
            Permission(effect=effect, rule=f"WebFetch(http://{site.host}/{glob.removeprefix('*/')})")
            for effect, glob in rules.items()
        ]
        options = {"tools": [fetch_tool(allow=[site.host])], "sources": [code.source(*written)]}
        result = await answer(tmp_path, call("fetch", url=start), **options)
        assert (PROSE in result.text, len(site.seen)) == (is_followed, 1 + is_followed)
        assert is_followed or f"It redirects to http://{site.host}/barred" in result.text
