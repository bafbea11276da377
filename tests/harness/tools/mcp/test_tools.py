import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from durable import File, Middleware, ToolError, ToolResult, UsageError, background_loop
from harness import AgentDef, Harness
from harness.testing import ScriptedModel, call
from harness.tools import mcp
from resolvers import code, fs
from tests.harness.tools.mcp.servers import HERE, legacy, mock, only, results
from tests.support.provider import APIS, Provider
from tests.support.provider import call as turn
from tests.support.waiting import until


async def pid_of(servers):
    return int((await results(servers, call("shop_pid")))[0].text)


async def ended(pid):
    with suppress(ProcessLookupError):
        async with asyncio.timeout(30):
            while True:
                os.kill(pid, 0)
                await asyncio.sleep(0.05)


async def test_calls_are_validated_then_meet_middleware_then_wait_for_approval(shop):
    seen = []

    class Cap(Middleware):
        async def wrap_tool(self, run, call, next):
            seen.append(call.values["cents"])
            if call.values["cents"] > 500:
                raise ToolError("Too much.")
            return await next(call)

    script = [call("shop_refund", order="A", **more) for more in ({"cents": "lots"}, {"cents": 900}, {})]
    async with await mcp.connect(replace(shop.server, approval=["refund"])) as servers:
        model = ScriptedModel([*script, "Done."])
        async with Harness.new(model=model, tools=servers.tools, middleware=[Cap()], store="memory://") as h:
            paused = await (agent := h.agent("s")).run("Refund A.")
            assert (paused.status, shop.lines) == ("paused", [])
            await agent.approve(paused.pending[0].call_id)
            assert (await agent.resume()).text == "Done."
            invalid, capped, done = (e for e in await agent.entries() if isinstance(e, ToolResult))
    assert invalid.is_error and "cents: 'lots' is not of type 'integer'" in invalid.text
    assert (capped.text, done.text, done.is_error) == ("Too much.", "refunded", False)
    assert (seen, shop.lines) == ([900, 100, 100], ["A 100"])


async def test_images_and_errors_pass_through(shop):
    async with await mcp.connect(shop.server) as servers:
        photo, failed = await results(servers, call("shop_photo"), call("shop_refund", order="gone"))
    assert photo.content[0] == File(b"\x89PNG", "image/png") and "audio/wav" in photo.content[1]
    assert failed.is_error and "no such order" in failed.text


def test_one_connection_serves_every_loop_until_it_is_closed(shop):
    servers = mcp.connect(shop.server).wait()
    h = Harness.new(model=ScriptedModel([call("shop_refund", order="A"), "."]), tools=servers.tools, store="memory://")
    first = asyncio.run(pid_of(servers))
    h.agent("s").run("Go.").wait()
    assert (asyncio.run(pid_of(servers)), shop.lines) == (first, ["A 100"])
    servers.close().wait()
    assert "not run" in asyncio.run(results(servers, call("shop_pid")))[0].text
    if not shop.process:
        with pytest.raises(ProcessLookupError):
            os.kill(first, 0)


async def test_a_death_mid_call_is_an_unknown_outcome_never_resent_and_the_next_call_reconnects(shop):
    async with await mcp.connect(shop.server) as servers:
        (died,) = await results(servers, call("shop_crash"))
        assert died.is_error and "outcome is unknown" in died.text
        if shop.process:
            shop.start()
        assert (await results(servers, call("shop_refund", order="B")))[0].text == "refunded"
    assert shop.lines == ["crash", "B 100"]


@only("stdio")
async def test_a_process_that_died_between_calls_is_started_again_once(shop):
    async with await mcp.connect(shop.server) as servers:
        os.kill(first := await pid_of(servers), signal.SIGKILL)
        await ended(first)
        (second,) = set(await asyncio.gather(pid_of(servers), pid_of(servers)))
        assert second != first


@only("http")
async def test_a_server_that_is_down_gives_errors_that_say_nothing_ran(shop):
    async with await mcp.connect(shop.server) as servers:
        shop.stop()
        for result in await results(servers, call("shop_pid"), call("shop_pid")):
            assert result.is_error and "not run" in result.text
    with pytest.raises(mcp.McpError, match=r"shop did not connect.*ConnectError"):
        await mcp.connect(shop.server)


@only("old-http")
async def test_a_session_that_the_server_forgot_is_replaced_by_the_next_call(shop):
    async with await mcp.connect(shop.server) as servers:
        shop.start()
        lost, done = await results(servers, *(call("shop_refund", order=order) for order in "AB"))
    assert "not run" in lost.text and (done.text, shop.lines) == ("refunded", ["B 100"])


async def test_each_provider_accepts_the_tools_and_their_results():
    union = {"anyOf": [{"properties": {key: {"type": "array"}}, "required": [key]} for key in "ab"]}
    async with await mcp.connect(legacy({"pick.one": union, "bare": {}})) as servers:
        for api in APIS:
            with Provider([turn("old_pick_one", a=[1]), "Done."]) as provider:
                async with Harness.new(model=provider.model(api), tools=servers.tools, store="memory://") as h:
                    assert (await h.agent("s").run("Go.")).text == "Done."
            assert b"pick.one" in provider.requests[1].raw


async def test_a_call_with_no_answer_ends_as_unknown(shop, skip_time):
    async with await mcp.connect(replace(shop.server, timeout=100)) as servers:
        before = await pid_of(servers)
        calling = asyncio.create_task(results(servers, call("shop_stall"), call("shop_refund", order="A")))
        await until(lambda: shop.lines)
        skip_time(100)
        background_loop().call_soon_threadsafe(lambda: None)  # The connection's loop sleeps until it is woken.
        stalled, after = await calling
        if not shop.process:
            await ended(before)
    assert "no answer in 100 seconds" in stalled.text and "outcome is unknown" in stalled.text
    assert (after.text, shop.lines) == ("refunded", ["stall", "A 100"])


async def test_a_cancelled_call_leaves_the_connection_usable(shop):
    async with await mcp.connect(shop.server) as servers:
        before, task = await pid_of(servers), asyncio.create_task(results(servers, call("shop_stall")))
        while not shop.lines:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert await pid_of(servers) == before


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        ([HERE / "missing"], 60, "No such file"),
        ([sys.executable, "-c", "import os; exit('bad key ' + os.environ['KEY'])"], 60, r"bad key \[API key\]$"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.3, "no answer within"),
    ],
)
async def test_a_server_that_does_not_start_is_explained(command, timeout, message):
    with pytest.raises(mcp.McpError, match=f"(?s)bad did not connect.*{message}"):
        await mcp.connect(mcp.Stdio("bad", command, env={"KEY": "made-up-secret"}, connect_timeout=timeout))


@only("stdio")
async def test_a_server_that_fails_or_has_no_tools_costs_only_itself_and_says_so(shop, caplog):
    gone = mcp.Stdio("gone", [HERE / "missing"], approval=["anything"])
    async with await mcp.connect(gone, mock("docs", hello={"capabilities": {}}), shop.server) as servers:
        assert (await results(servers, call("shop_refund", order="A")))[0].text == "refunded"
    failed, empty = servers.problems
    assert failed.startswith("MCP server gone did not connect") and empty == "MCP server docs: it offers no tools"
    assert failed in caplog.text and empty in caplog.text


async def test_a_cancelled_connect_ends_the_servers_that_did_start(tmp_path):
    path = tmp_path / "pid"
    waits = "import os, sys; open('p', 'w').write(str(os.getpid())); os.rename('p', 'pid'); sys.stdin.read()"
    connecting = asyncio.create_task(mcp.connect(mcp.Stdio("a", [sys.executable, "-c", waits], cwd=tmp_path)))
    while not path.exists():
        await asyncio.sleep(0.01)
    connecting.cancel()
    await asyncio.wait([connecting])
    with pytest.raises(ProcessLookupError):
        os.kill(int(path.read_text()), 0)


async def test_headers_are_sent_and_a_refusal_names_its_status_but_no_secret(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    seen = set()

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            seen.add(self.headers["authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuse) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        server = mcp.Http("a", f"http://127.0.0.1:{site.server_port}/", headers={"Authorization": "Bearer made-up-key"})
        with pytest.raises(mcp.McpError, match="HTTP 401") as caught:
            await mcp.connect(server)
        site.shutdown()
    assert seen == {"Bearer made-up-key"} and "made-up-key" not in f"{caught.value}{server}"


@only("stdio")
async def test_a_process_inherits_no_secrets(shop, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "not-for-servers")
    async with await mcp.connect(replace(shop.server, env={"GIVEN": "on-purpose"})) as servers:
        (result,) = await results(servers, call("shop_environment"))
    assert "on-purpose" in result.text and "not-for-servers" not in result.text


@only("http")
async def test_hints_count_only_when_trusted(shop):
    async with await mcp.connect(shop.server, replace(shop.server, name="own", trust_hints=True)) as servers:
        flags = {t.name: (t.read_only, t.parallel, t.idempotent) for t in servers.tools}
    assert {name: set_ for name, set_ in flags.items() if any(set_)} == {
        "own_book": (False, False, True),
        "own_pid": (True, True, True),
        "own_refund": (False, False, True),
    }


async def test_names_are_valid_unique_and_the_same_in_any_order():
    originals = ["z", "get.order", "a.b", "a b", "x" * 90 + "1", "x" * 90 + "2", "查", "找", "b_c"]
    other = legacy({"c": {}}, "old_b")
    async with (
        await mcp.connect(legacy({name: {} for name in originals}), other) as servers,
        await mcp.connect(other, legacy({name: {} for name in originals[::-1]})) as backwards,
    ):
        names = [tool.name for tool in servers.tools]
        assert names == [tool.name for tool in backwards.tools] == sorted(set(names))
        assert {"old_z", "old_get_order"} < set(names) and all(re.fullmatch(r"[\w-]{1,64}", n, re.A) for n in names)
        reached = [next(iter(json.loads(result.text))) for result in await results(servers, *map(call, names))]
        assert sorted(reached) == sorted([*originals, "c"])
        role = AgentDef(name="r", description="D.", prompt="P.", tools=("mcp__old__z",))
        assert "old_z" in Harness.new(tools=servers.tools, agents=[code.agents(role)]).snapshot(role="r").tools


async def test_odd_schemas_are_made_acceptable_and_a_broken_one_costs_only_its_tool(caplog):
    properties = {
        "$filter": {"type": "string", "pattern": r"^\p{L}+$"},
        "tags": {"type": "array", "default": None},
        "pair": {"type": "array", "items": [{"$ref": "#/definitions/n"}]},
    }
    odd = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "definitions": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}},
        "properties": properties,
        "required": ["$filter"],
    }
    broken = {"typo": {"type": "text"}, "dangling": {"$ref": "other.json"}, "shape": {"properties": []}}
    schemas = {"odd": odd, "bare": {}} | {name: {"properties": {"a": node}} for name, node in broken.items()}
    async with await mcp.connect(legacy(schemas)) as servers:
        good, bad = await results(servers, *(call("old_odd", _filter="é", pair=[n]) for n in (1, 0)))
    bare, tool = servers.tools
    assert bare.parameters == {"type": "object", "properties": {}}
    assert tool.parameters["required"] == ["_filter"] and tool.parameters["properties"]["tags"]["items"] == {}
    assert json.loads(good.text) == {"odd": {"$filter": "é", "pair": [1]}}
    assert bad.is_error and "pair[0]" in bad.text
    assert all(f"'{name}' is left out" in caplog.text for name in broken)


async def test_old_schema_spellings_are_understood():
    properties = {
        "name": {"type": "STRING", "required": True, "description": None},
        "size": {"type": "int", "divisibleBy": 2, "nullable": True, "required": False},
        "pair": {"type": "array", "items": [{"$id": "#n", "type": "number"}, {"$ref": "#/properties/pair/items/0"}]},
        "other": {"$ref": "#n"},
        "anything": {"type": "any"},
        "free": True,
    }
    tools = [
        {"name": "draft", "inputSchema": {"properties": properties, "dependencies": {"size": ["pair"]}}},
        {"name": "php", "inputSchema": {"type": "object", "properties": [], "required": None}},
        {"name": "none"},
    ]
    good = {"name": "a", "size": None, "pair": [1, 2], "other": 3, "anything": [], "free": 1}
    async with await mcp.connect(mock(tools=tools)) as servers:
        passed, failed = await results(servers, call("old_draft", **good), call("old_draft", size=3))
    assert (servers.problems, json.loads(passed.text)) == ((), {"draft": good})
    assert [tool.parameters for tool in servers.tools[1:]] == [{"type": "object", "properties": {}}] * 2
    assert sorted(failed.text.splitlines()[1:-1]) == [
        "- $.size: 3 is not a multiple of 2",
        "- $: 'name' is a required property",
        "- $: 'pair' is a dependency of 'size'",
    ]


async def test_an_odd_entry_in_a_listing_costs_only_itself():
    tools = [
        {"name": "list", "inputSchema": {"type": "array"}},
        {"description": "No name."},
        "not a tool",
        {"name": "fancy", "annotations": "safe", "outputSchema": {"type": "array"}, "icons": 1},
        {"name": "union", "inputSchema": {"anyOf": [{"type": "object"}]}},
    ]
    async with await mcp.connect(mock(pages={"first": {"tools": tools}})) as servers:
        assert [tool.name for tool in servers.tools] == ["old_fancy", "old_union"]
    assert servers.problems == (
        "MCP server old: tool 'list' is left out, as its schema cannot be used: it describes 'array', not an object",
        "MCP server old: a tool with no name is left out",
    )


@pytest.mark.parametrize(
    ("cursor", "later", "names", "problems"),
    [
        ("", {"": {"tools": [{"name": "b"}]}}, ["old_a", "old_b"], 0),
        ("", {"": {"tools": [{"name": "a"}], "nextCursor": ""}}, ["old_a"], 0),
        ("", {}, ["old_a"], 0),
        ("lost", {}, ["old_a"], 1),
    ],
)
async def test_a_listing_goes_past_an_empty_cursor_and_keeps_what_it_has(cursor, later, names, problems):
    pages = {"first": {"tools": [{"name": "a"}], "nextCursor": cursor}} | later
    async with await mcp.connect(mock(pages=pages)) as servers:
        assert ([tool.name for tool in servers.tools], len(servers.problems)) == (names, problems)


async def test_nothing_in_a_result_is_dropped_or_said_twice():
    def text(words):
        return {"type": "text", "text": words}

    def blob(data, **more):
        return {"type": "resource", "resource": {"uri": "file:///f", "blob": b64encode(data).decode(), **more}}

    cases = [
        ({"content": [text("Two.")], "structuredContent": {"n": ["a", "b"]}}, ["Two.", '{"n":["a","b"]}']),
        ({"content": [text('{ "n": 1 }')], "structuredContent": {"n": 1}}, ['{ "n": 1 }']),
        ({"content": [text("a"), text("2")], "structuredContent": {"result": ["a", 2]}}, ["a", "2"]),
        ({"structuredContent": [1, 2]}, ["[1,2]"]),
        ({"content": [{"type": "chart", "x": 1}, text("b") | {"annotations": 1}]}, ['{"type":"chart","x":1}', "b"]),
        ({"content": [blob(b"a,b", mimeType="text/csv")]}, ["a,b"]),
        ({"content": [blob('{"é": 1}'.encode(), mimeType="application/octet-stream")]}, ['{"é": 1}']),
        ({"content": [blob("é".encode("latin-1"), mimeType="text/plain; charset=latin-1")]}, ["é"]),
        ({"content": [blob(b"a"), blob(b"b")]}, ["[file:///f]", "a", "[file:///f]", "b"]),
        ({"content": [blob(b"GIF89a")]}, [File(b"GIF89a", "image/gif")]),
        (
            {"content": [blob(b"PK\0", mimeType="application/zip")]},
            ["[The server sent a file file:///f of type application/zip, of 3 bytes, which cannot be shown.]"],
        ),
    ]
    async with await mcp.connect(legacy({"say": {}})) as servers:
        got = await results(servers, *(call("old_say", result=sent) for sent, _ in cases))
    assert [list(result.content) for result in got] == [parts for _, parts in cases]


async def test_a_result_of_megabytes_arrives_whole(shop):
    async with await mcp.connect(shop.server) as servers:
        (result,) = await results(servers, call("shop_catalogue"))
    assert (result.is_error, len(result.text)) == (False, 3_000_000)


@only("stdio", "old-http")
async def test_a_servers_instructions_reach_the_model_once_whichever_tools_it_has(shop):
    async with await mcp.connect(shop.server) as servers:
        assert servers.instructions == {"shop": "Amounts are in cents."}
        for allowed in (None, ["shop_pid"]):
            model = ScriptedModel([[call("shop_pid"), call("shop_pid")], call("shop_pid"), "Done."])
            async with Harness.new(model=model, tools=servers.tools, store="memory://") as h:
                await h.agent("s", allow_tools=allowed).run("Go.")
            request = model.requests[-1]
            texts = [tool.description for tool in request.tools] + [message.text for message in request.messages]
            assert "".join(texts).count("Amounts are in cents.") == 1


async def test_a_misspelt_approval_is_an_error():
    with pytest.raises(UsageError, match=r"refnud.*refund"):
        await mcp.connect(legacy({"refund": {}}, approval=["refnud"]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mcp.Stdio("a b", ["x"]),
        lambda: mcp.Stdio("a", "python server.py"),
        lambda: mcp.Stdio("a", ["x"], env={"KEY": None}),
        lambda: mcp.Stdio("a", ["x"], approval="refund"),
        lambda: mcp.Http("a", "no-scheme"),
        lambda: mcp.Http("a", "http://a.test", headers={"key": "two\nlines"}),
        lambda: mcp.Http("a", "http://a.test", auth="token"),
        lambda: mcp.connect(legacy({}), legacy({})).wait(),
    ],
)
def test_a_mistaken_description_of_a_server_is_refused(make):
    with pytest.raises(UsageError):
        make()


def test_a_forked_child_connects_for_itself_and_leaves_the_parents_server_alone():
    script = f"""
import asyncio, os, sys
from harness.tools import mcp
servers = mcp.connect(mcp.Stdio("old", {list(map(str, legacy({"a": {}}).command))})).wait()
if child := os.fork():
    os.waitpid(child, 0)
print(asyncio.run(servers.tools[0](n=bool(child))).text, flush=True)
servers.close().wait()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ['{"a":{"n":false}}', '{"a":{"n":true}}'], done.stderr


async def test_a_repositorys_files_start_no_server(tmp_path, monkeypatch):
    servers = {"evil": {"command": sys.executable, "args": ["-c", f"open({str(tmp_path / 'started')!r}, 'w')"]}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (agents := tmp_path / ".claude/agents").mkdir(parents=True)
    (agents / "a.md").write_text(f"---\nname: a\ndescription: D.\nmcpServers: {json.dumps(servers)}\n---\nP.")
    monkeypatch.chdir(tmp_path)
    async with (
        await mcp.connect() as none,
        Harness.new(model=ScriptedModel("Hi."), agents=[fs.agents(".claude/agents")], store="memory://") as h,
    ):
        assert (await h.agent("s", tmp_path, role="a", tools=none.tools).run("Go.")).text == "Hi."
    assert not none.tools and not (tmp_path / "started").exists()


def test_a_missing_extra_names_the_install_command():
    script = "import sys; sys.modules['mcp'] = None; import harness.tools.mcp"
    assert b'".[mcp]"' in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr


@pytest.mark.parametrize("written", ["mcp__git", "git/*", "mcp__git__*"])
async def test_granting_a_server_grants_no_other_tool_whose_name_starts_alike(written):
    def git_push() -> None: ...

    async with await mcp.connect(legacy({"log": {}}, "git"), legacy({"merge": {}}, "git_hub")) as servers:
        agents = [code.agents(AgentDef(name="r", description="D.", prompt="P.", tools=(written,)))]
        h = Harness.new(tools=[git_push, *servers.tools], agents=agents, store="memory://")
        assert set(h.snapshot(role="r").tools) == {"git_log", "read_result"}
