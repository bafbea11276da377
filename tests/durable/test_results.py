"""What the model is given of a tool's return value."""

import io
import re
import sqlite3
from array import array
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from types import MappingProxyType

import pytest
from pydantic import BaseModel, Field, SecretStr

from durable import File, ToolResult, Tuning, tool
from harness.testing import call
from tests.durable.kit import stored
from tests.support import provider as wire
from tests.support.provider_talk import PNG


def rows(query):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute(query)


class Port:
    def __init__(self, name, **more):
        self.name = name
        self._key = "private"
        vars(self).update(more)


class Slotted:
    __slots__ = ("depth", "unset")

    def __init__(self):
        self.depth = 4


class Worded(Port):
    def __str__(self):
        return f"Port of {self.name}"


class Addressed(Port):
    def __repr__(self):
        return f"Port({object()!r})"


class Frame:
    """Like a dataframe: its repr leaves rows out."""

    def __repr__(self):
        return "a b\n..."

    def to_csv(self):
        return "a,b\n1,2\n"


class QuerySet:
    def __repr__(self):
        return "<QuerySet [1, ...]>"

    def __iter__(self):
        return iter((1, 2))


class Colour(Enum):
    RED = "red"


class Account(BaseModel):
    opened: date = Field(date(2027, 1, 4), alias="since")
    key: SecretStr = SecretStr("private")
    hidden: str = Field("private", exclude=True)
    salt: bytes = b"a"


@dataclass
class Berth:
    port: Port
    fee: Decimal


def linked():
    port = Port("a")
    port.twin = Port("b", twin=port)
    return port


def closed():
    stream = io.StringIO("x")
    stream.close()
    return stream


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: rows("select 'Saltmere' as name, 4 as berths").fetchall(), '[{"name":"Saltmere","berths":4}]'),
        (lambda: {"rows": rows("select 1 as id, 2 as id")}, '{"rows":[[["id",1],["id",2]]]}'),
        (lambda: rows("create table t(a)"), "[]"),
        (Frame, "a,b\n1,2\n"),
        (QuerySet, "[1,2]"),
        (lambda: array("i", [1, 2]), "[1,2]"),
        (lambda: [{3, 1, 2}, deque([1]), range(2), {"a": 1}.keys()], '[[1,2,3],[1],[0,1],["a"]]'),
        (lambda: MappingProxyType({date(2027, 1, 4): Colour.RED, 1: None}), '{"2027-01-04":"red","1":null}'),
        (
            lambda: Port("a", feed=iter("ab"), act=closed),
            '{"name":"a","feed":"<str_ascii_iterator>","act":"<function>"}',
        ),
        (Slotted, '{"depth":4,"unset":null}'),
        (lambda: Worded("a"), '"Port of a"'),
        (lambda: Addressed("a"), '{"name":"a"}'),
        (linked, '{"name":"a","twin":{"name":"b","twin":"<Port>"}}'),
        (lambda: Berth(Port("a"), Decimal("1.50")), '{"port":{"name":"a"},"fee":"1.50"}'),
        (Account, '{"since":"2027-01-04","key":"**********","salt":"a"}'),
        (
            lambda: Account(salt=b"\xff"),
            '{"since":"2027-01-04","key":"**********","salt":"<binary data, in base64: /w==>"}',
        ),
        (object, '"<object>"'),
        (lambda: "é".encode(), '"é"'),
        (lambda: b"\xff" * 2000, '"<2000 bytes of binary data, which cannot be shown>"'),
        (lambda: io.BytesIO(b"one\ntwo"), "one\ntwo"),
        (closed, '"<StringIO>"'),
    ],
)
async def test_a_result_is_given_as_its_data_and_never_as_its_address(build, make, text):
    agent = build([call("it"), "Done."], tools=[tool(lambda: make(), name="it")]).agent("s")
    await agent.run("Go.")
    [result] = await stored(agent, ToolResult)
    assert (result.text, result.is_error) == (text, False)


@pytest.mark.postgres
async def test_a_statement_that_gives_no_rows_has_not_failed(build, postgres_url):
    import psycopg

    with psycopg.connect(postgres_url) as db:
        script = [call("sql", query="create temp table t(a int)"), call("sql", query="select 1"), "Done."]
        agent = build(script, tools=[tool(lambda query: db.execute(query), name="sql")]).agent("s")
        await agent.run("Go.")
    assert [result.text for result in await stored(agent, ToolResult)] == ["[]", "[[1]]"]


@pytest.mark.parametrize("value", [PNG.data, {"chart": PNG}, [1, PNG.data]])
async def test_an_image_reaches_the_model_wherever_it_is_in_the_result(build, provider, api, value):
    provider.script = [wire.call("it"), "Seen."]
    await build(provider.model(api), tools=[tool(lambda: value, name="it")]).agent("s").run("Go.")
    assert [kind for said in provider.requests[-1].messages for kind in said.files] == ["image/png"]


async def test_a_text_file_is_stored_as_a_file_and_read_in_pages_like_text(build, provider, api):
    table = "".join(f"{number},north\n" for number in range(300))
    returned = ["Tides:", File(table.encode(), "text/csv", "t.csv"), PNG]
    pages = []

    def script(request):
        if not request.results:
            return wire.call("export")
        page, _, rest = request.results[-1].partition("\n[Characters ")
        pages.append(page)
        more = re.search(r"result=(\d+), offset=(\d+)", rest)
        return wire.call("read_result", result=int(more[1]), offset=int(more[2])) if more else "Done."

    provider.script = script
    options = {"tools": [tool(lambda: returned, name="export")], "tuning": Tuning(result_chars=1000)}
    agent = build(provider.model(api), **options).agent("s")
    await agent.run("Go.")
    assert [len(page) for page in pages] == [1000, 1000, 925]
    assert "".join(pages) == f'Tides:\n<file name="t.csv">\n{table}\n</file>'
    assert (await stored(agent, ToolResult))[0].content == tuple(returned)
    assert [kind for said in provider.requests[-1].messages for kind in said.files] == ["image/png"]
