"""Whatever a host passes as a tool works as its author meant, or is refused when the tool is made."""

import asyncio
import functools
import itertools
import json
import sqlite3
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Generic, TypeVar

import pytest
from fastapi import Depends
from mcp.server.mcpserver import Context as McpContext
from pydantic import BaseModel

from durable import ToolContext, ToolResult, UsageError, tool
from harness import Limits
from harness.policies.bounds import inject
from harness.testing import call
from tests.durable.kit import stored
from tests.support import provider as wire

SECRET = "tok-invented"


async def outcomes(build, function, *calls, **run):
    made = tool(function, name="it")
    agent = build([*(call("it", **arguments) for arguments in calls), "Done."], tools=[made]).agent("s")
    await agent.run("Go.", **run)
    return await stored(agent, ToolResult)


def search(token: "NotImportable", query: "str", tenant: str = "anyone") -> "NotImportable":  # noqa: F821
    """Search orders.

    Args:
        token: The shop's key.
        query: The words.
        tenant: Whose orders.
    """
    return f"{token}/{tenant}/{query}"


async def search_async(token, query: str, tenant: str = "anyone"):
    """Search orders.

    :param query: The words.
    """
    return search(token, query, tenant)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def logged_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def signed_in(function):
    @functools.wraps(function)
    def wrapper(query):
        return function(SECRET, query, "acme")

    return wrapper


@dataclass
class Shop:
    token: str = SECRET

    def find(self, query: str, tenant: str = "anyone"):
        """Search orders.

        Parameters
        ----------
        query : str
            The words.
        """
        return search(self.token, query, tenant)

    find_ours = functools.partialmethod(find, tenant="acme")

    @classmethod
    @logged
    def find_anywhere(cls, query: str):
        """Search orders.

        Args:
            query: The words.
        """
        return search(cls.token, query, "acme")

    def __call__(self, query: str):
        """Search orders.

        Args:
            query: The words.
        """
        return search(self.token, query, "acme")


class AsyncShop:
    """Search orders."""

    async def __call__(self, token, query: str):
        """
        Args:
            query: The words.
        """
        return search(token, query, "acme")


BOUND = partial(search, SECRET, tenant="acme")
FORMS = {
    "partial": BOUND,
    "nested partial": partial(partial(search, tenant="acme"), token=SECRET),
    "partial with update_wrapper": functools.update_wrapper(partial(search, SECRET, tenant="acme"), search),
    "decorated partial": logged(BOUND),
    "partial of a decorated function": partial(logged(search), SECRET, tenant="acme"),
    "cached partial": functools.lru_cache(BOUND),
    "async partial": partial(search_async, SECRET, tenant="acme"),
    "sync decorator on async": partial(logged(search_async), SECRET, tenant="acme"),
    "async decorator that does not await": partial(logged_async(search_async), SECRET, tenant="acme"),
    "decorator that fills in": signed_in(search),
    "partial of a method": partial(Shop().find, tenant="acme"),
    "partial that binds self": partial(Shop.find, Shop(), tenant="acme"),
    "partialmethod": Shop().find_ours,
    "classmethod": Shop.find_anywhere,
    "object": Shop(),
    "async object": partial(AsyncShop(), SECRET),
}


@pytest.mark.parametrize("function", FORMS.values(), ids=FORMS)
async def test_the_model_sees_and_sets_only_what_the_host_left_open(build, function):
    made = tool(function, name="it")
    assert made.description == "Search orders."
    assert made.parameters["properties"] == {"query": {"description": "The words.", "type": "string"}}
    good, *bad = await outcomes(build, function, {"query": "q"}, {"query": "q", "tenant": "x"}, {"token": "x"})
    assert good.text == f"{SECRET}/acme/q"
    assert [(result.is_error, SECRET in result.text) for result in bad] == [(True, False)] * 2


def test_a_partial_is_named_for_its_function_and_an_object_for_its_class():
    assert [tool(function).name for function in (BOUND, Shop().find, Shop())] == ["search", "find", "Shop"]


def test_an_async_object_is_an_async_tool():
    assert (tool(AsyncShop()).is_async, tool(Shop()).is_async) == (True, False)


def by_position(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


T = TypeVar("T")


class RunContextWrapper(BaseModel, Generic[T]):
    user: T


class InjectedToolArg: ...


class InjectedState(InjectedToolArg): ...


def wrapped_context(context: RunContextWrapper[str], query: str): ...
def mcp_context(query: str, context: McpContext): ...
def injected(state: Annotated[dict, InjectedState()]): ...
def depends(user: str = Depends(str)): ...
def bare_context(ctx, query: str): ...
def two_contexts(one: ToolContext, other: ToolContext): ...


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (Shop.find, r"`self`.*tool\(shop.find\)"),
        (vars(Shop)["find_anywhere"].__func__, "`cls`"),
        (partial(tool(Shop().find, approval=True), tenant="acme"), "lose its flags"),
        (logged(tool(Shop().find, approval=True)), "lose its flags"),
        (partial(search, SECRET, tennant="acme"), "do not fit what is bound"),
        (by_position(Shop().find), "its decorator"),
        (wrapped_context, "`context` is for a framework"),
        (mcp_context, "`context` is for a framework"),
        (injected, "`state` is for a framework"),
        (depends, "`user` is for a framework"),
        (bare_context, "`ctx` is for a framework"),
        (two_contexts, "keep one"),
    ],
)
def test_what_could_not_work_as_meant_is_refused_with_the_reason(function, why):
    with pytest.raises(UsageError, match=why) as error:
        tool(function)
    assert SECRET not in str(error.value)


async def test_an_optional_foreign_context_is_left_out_and_a_hosts_own_context_is_an_argument(build):
    class Context(BaseModel):
        topic: str

    def answer(context: Context, ours: Annotated[None | ToolContext, "doc"], theirs: McpContext | None = None):  # noqa: RUF036
        return [context.topic, ours.session_id, theirs]

    assert list(tool(answer).parameters["properties"]) == ["context"]
    [result] = await outcomes(build, answer, {"context": {"topic": "tides"}})
    assert result.text == '["tides","s",null]'


async def test_a_parameter_may_be_named_in_any_script(build):
    def wetter(größe: list[int], 都市: str = "東京"):
        """Weather.

        Args:
            都市: The city.
        """
        return [größe, 都市]

    assert tool(wetter).parameters["properties"]["都市"]["description"] == "The city."
    [result] = await outcomes(build, wetter, {"größe": "[3]", "都市": None})
    assert json.loads(result.text) == [[3], "東京"]


@pytest.mark.parametrize(
    "listing",
    [
        "Args:\n    a (int): One,\n        two.\n\n    b: Three.",
        "Parameters\n----------\nc: int\na : int\n    One,\n    two.\nb\n    Three.",
        ":param int a: One,\n    two.\n:type b: int\n:param b: Three.",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
@pytest.mark.parametrize(
    "rest",
    [
        "Call it once a turn.",
        "Note: be brief.",
        "Examples:\n    a:1\n\nRaises:\n    Stop: Never.",
        "Notes\n-----\nMind.",
    ],
)
def test_all_of_the_docstring_reaches_the_model(listing, rest):
    def add(a: int, b: int, c: int): ...

    add.__doc__ = f"Add.\n\nSlowly.\n\n{listing}\n\n{rest}"
    made = tool(add)
    assert made.description == f"Add.\n\nSlowly.\n\n{rest}"
    assert [field.get("description") for field in made.parameters["properties"].values()] == [
        "One,\ntwo.",
        "Three.",
        None,
    ]


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Add.\n\nArgs:\n    a: One.\nReturns:\n    The sum.", "Add.\n\nReturns: The sum."),
        ("Add.\n\n:param a: One.\n:returns: The sum.", "Add.\n\nReturns: The sum."),
        ("Add.\n\nArgs:\n    a is the first\n\nMore.", "Add.\n\nArgs:\n    a is the first\n\nMore."),
    ],
)
def test_what_is_returned_and_a_malformed_list_stay_in_the_description(docstring, description):
    def add(a: int): ...

    add.__doc__ = docstring
    assert tool(add).description == description


def thread():
    return threading.current_thread().name


def lazy_forms():
    def generator():
        yield thread()
        return thread()

    async def async_generator():
        yield thread()
        await asyncio.sleep(0)
        yield thread()

    def cursor():  # SQLite refuses to be read from any other thread.
        db = sqlite3.connect(":memory:")
        db.create_function("thread", 0, thread)
        return (name for (name,) in db.execute("select thread() union all select thread()"))

    async def async_with_iterator():
        return generator()

    sync = [generator, logged(generator), cursor, lambda: map(lambda _: thread(), "ab")]  # noqa: C417
    loop = [async_generator, logged(async_generator), async_with_iterator]
    return [(form, "durable-worker") for form in sync] + [(form, "MainThread") for form in loop]


@pytest.mark.parametrize(("function", "where"), lazy_forms())
async def test_a_lazy_body_runs_to_its_end_where_the_tools_own_body_runs(build, function, where):
    [result] = await outcomes(build, function, {})
    assert (json.loads(result.text), result.is_error) == ([where, where], False)


def failing():
    yield "sent 1"
    raise ConnectionError("no mail server")


async def failing_async():
    for item in failing():
        yield item


@pytest.mark.parametrize("function", [failing, failing_async])
async def test_a_generators_failure_is_a_failure_that_says_how_far_it_came(build, provider, api, function):
    provider.script = [wire.call("it"), "Done."]
    agent = build(provider.model(api), tools=[tool(function, name="it")]).agent("s")
    await agent.run("Go.")
    [result] = await stored(agent, ToolResult)
    assert (result.is_error, result.exception) == (True, "ConnectionError")
    assert result.text == 'ConnectionError: no mail server\nItems given before that: 1. The last: ["sent 1"]'


async def test_lazy_work_inside_a_result_fails_the_call_too(build):
    [result] = await outcomes(build, lambda: {"sent": failing()}, {})
    assert (result.is_error, result.text) == (True, "ConnectionError: no mail server")


async def test_async_work_inside_a_result_is_not_passed_off_as_done(build):
    [result] = await outcomes(build, lambda: {"sent": failing_async()}, {})
    assert result.is_error and "undone" in result.text


async def test_an_endless_iterator_is_stopped(build):
    [result] = await outcomes(build, lambda: itertools.repeat(0), {})
    assert result.is_error and "more than 1,000,000 items" in result.text


async def test_a_generator_can_ask_a_person_and_be_bound_to_a_setting(build):
    @inject("tenant")
    def wipe(ctx: ToolContext, tenant: str):
        yield ctx.ask("Sure?")
        yield tenant

    agent = build([call("wipe"), "Done."], tools=[wipe]).agent("s")
    [pending] = (await agent.run("Go.", settings={"tenant": "acme"})).pending
    await agent.approve(pending.call_id, "yes")
    await agent.resume()
    assert [result.text for result in await stored(agent, ToolResult)] == ['["yes","acme"]']


async def test_a_time_limit_ends_an_async_generator(build, skip_time):
    async def watch():
        yield "began"
        skip_time(1000)
        await asyncio.Event().wait()

    agent = build([call("watch"), "Done."], tools=[watch], middleware=[Limits(seconds=1000)]).agent("s")
    assert (await agent.run("Go.")).status == "limit"
    [result] = await stored(agent, ToolResult)
    assert result.is_error and "outcome is unknown" in result.text and "began" in result.text
