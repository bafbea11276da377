import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel

from durable import Middleware, Reply, ToolContext, ToolError, ToolResult, Tuning, UsageError, tool
from harness.testing import call
from tests.durable.kit import Desk, results, seen, stored
from tests.support import provider as wire
from tests.support.provider_talk import PNG


class Line(BaseModel):
    sku: str
    count: int = 1


@tool
def order(lines: list[Line], due: date, note: str = "none") -> dict:
    """Place an order.

    Args:
        due: When it must arrive.
    """
    return {"count": lines[0].count, "weekday": due.weekday(), "note": note}


def test_the_schema_comes_from_the_signature_and_docstring():
    assert (order.name, order.description) == ("order", "Place an order.")
    assert order.parameters["required"] == ["lines", "due"]
    assert order.parameters["properties"]["due"]["description"] == "When it must arrive."
    assert not (order.idempotent or order.approval or order.parallel)
    assert order([Line(sku="a")], date(2027, 1, 4))["weekday"] == 0


@pytest.mark.parametrize("function", [lambda x: x, dict.fromkeys])
def test_a_function_that_cannot_be_a_tool_is_refused(function):
    with pytest.raises(UsageError):
        tool(function)


async def test_every_bad_call_becomes_a_result_that_the_model_can_correct(build, provider, api):
    def broken():
        raise RuntimeError("no stock")

    def leaves():
        raise SystemExit(3)

    good = {"lines": [{"sku": "a", "count": "2"}], "due": "2027-01-04"}
    calls = [("order", {**good, "due": "soon"}), ("order", {**good, "rush": 1}), ("order", '{"lines": [')]
    calls += [("no such", {}), ("broken", {}), ("leaves", {}), ("order", good)]
    provider.script = [wire.Turn(calls=tuple(wire.Call(*c) for c in calls), think="hm"), "Done."]
    result = await build(provider.model(api), tools=[order, broken, leaves]).agent("s").run("Go.")
    assert result.text == "Done."
    *errors, answer = provider.requests[-1].results
    hints = ["- due:", "- rush:", "valid JSON", "The tools are: order", "RuntimeError: no stock", "SystemExit"]
    for hint, error in zip(hints, errors, strict=True):
        assert hint in error
    assert json.loads(answer) == {"count": 2, "weekday": 0, "note": "none"}


@pytest.mark.parametrize("depth", [99, 100, 195, 198, 199, 200, 3000])
async def test_deep_arguments_cost_at_most_their_call(build, provider, api, depth):
    def take(value):
        return "took"

    arguments = '{"value": ' + "[" * depth + "]" * depth + "}"
    provider.script = [wire.Turn(calls=(wire.Call("take", arguments),), think="hm"), "Done.", "Again."]
    assert (await build(provider.model(api), tools=[take]).agent("s").run("Go.")).text == "Done."
    assert (provider.requests[-1].results == ["took"]) == (depth < 100)
    assert (await build(provider.model(api), tools=[take]).agent("s").run("More.")).text == "Again."


async def test_huge_and_odd_arguments_reach_the_tool_as_they_are_stored(build, provider, api):
    def take(text: str, big: int, far: float | None):
        return [len(text), big, far]

    arguments = f'{{"text": "{"x" * 100_000}", "big": {10**40}, "far": 1e999}}'
    provider.script = [wire.Turn(calls=(wire.Call("take", arguments),)), "Done."]
    await build(provider.model(api), tools=[take]).agent("s").run("Go.")
    assert json.loads(provider.requests[-1].results[0]) == [100_000, 10**40, None]


def circle():
    loop = []
    loop.append(loop)
    return loop


def nested():
    value = []
    for _ in range(5000):
        value = [value]
    return value


class Mute:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "make", [circle, nested, Mute, object, lambda: b"\xff", lambda: float("nan"), lambda: {(1, 2): "\ud800"}, set]
)
async def test_a_tool_that_did_its_work_is_not_reported_as_failed_whatever_it_returns(build, make):
    agent = build([call("odd"), "Done."], tools=[tool(lambda: make(), name="odd")]).agent("s")
    assert (await agent.run("Go.")).text == "Done."
    [result] = await stored(agent, ToolResult)
    assert result.text and not result.is_error


async def test_files_go_in_with_input_and_come_back_from_tools(build, provider, api):
    provider.script = [wire.call("shot"), "Seen."]
    agent = build(provider.model(api), tools=[tool(lambda: ["Here.", PNG], name="shot")]).agent("s")
    await agent.run(["Compare.", PNG])
    assert sum(len(said.files) for said in provider.requests[-1].messages) == 2
    assert (await agent.transcript())[0].content == ("Compare.", PNG)


async def test_parallel_neighbours_overlap_and_other_calls_keep_their_order(build):
    desk, barrier = Desk(), threading.Barrier(40, timeout=20)

    @tool(parallel=True)
    def meet():
        barrier.wait()
        desk.done.append("met")

    calls = [call("send", label="a"), *[call("meet")] * 40, call("send", label="b")]
    await build([calls, "Done."], tools=[*desk.tools, meet]).agent("s").run("Go.")
    assert desk.done == ["a", *["met"] * 40, "b"]


async def test_each_parallel_result_is_committed_as_it_finishes(build):
    @tool(parallel=True)
    async def job(ctx: ToolContext, slow: bool):
        while slow and not await results(ctx.run.agent):
            await asyncio.sleep(0.001)
        return f"slow={slow}"

    agent = build([[call("job", slow=True), call("job", slow=False)], "Done."], tools=[job]).agent("s")
    await asyncio.wait_for(agent.run("Go."), 20)
    assert await results(agent) == ["slow=False", "slow=True"]


def test_a_sync_tool_has_the_callers_context_and_needs_no_executor(build):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    harness = build(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else call("who"))
    who = tool(lambda: tenant.get(), name="who")

    async def without_executor():
        executor = ThreadPoolExecutor(1)
        executor.shutdown()
        asyncio.get_running_loop().set_default_executor(executor)
        return await harness.agent("b", tools=[who]).run("Go.")

    assert harness.agent("a", tools=[who]).run("Go.").wait().text == "acme"
    assert asyncio.run(without_executor()).text == "acme"


async def test_the_context_has_our_own_call_id_where_a_provider_reuses_its_own(build, provider, api, tmp_path):
    got = []

    def where(ctx: ToolContext):
        got.append((ctx.session_id, ctx.workdir, ctx.deps, ctx.call_id))

    provider.script = [*[wire.Turn(calls=(wire.Call("where", id="call_0"),))] * 2, "Done."]
    await build(provider.model(api), tools=[where], deps="db").agent("s").run("Go.")
    assert [item[:3] for item in got] == [("s", tmp_path, "db")] * 2
    assert got[0][3] != got[1][3]


async def test_an_oversized_result_is_stored_whole_and_read_in_pages(build):
    whole = "".join(map(str, range(100)))

    def script(request):
        last = request.messages[-1]
        if last.role != "tool":
            return call("dump")
        pages.append(last.text.partition("\n")[0])
        _, more, rest = last.text.partition("read_result(result=")
        result, _, offset = rest.rstrip(").]").partition(", offset=")
        return call("read_result", result=int(result), offset=int(offset)) if more else "Done."

    pages = []
    agent = build(script, tools=[tool(lambda: whole, name="dump")], tuning=Tuning(result_chars=80)).agent("s")
    await agent.run("Go.")
    assert [len(page) for page in pages] == [80, 80, 30]
    assert "".join(pages) == whole == (await results(agent))[0]


class Trace(Middleware):
    def __init__(self, label, trace):
        self.label, self.trace = label, trace

    async def _around(self, what, inner):
        self.trace.append(f"{self.label}>{what}")
        result = await inner
        self.trace.append(f"{self.label}<{what}")
        return result

    async def wrap_run(self, run, next):
        return await self._around("run", next())

    async def wrap_model(self, run, request, next):
        return await self._around("model", next(request))

    async def wrap_tool(self, run, call, next):
        return await self._around("tool", next(call))


async def test_the_first_middleware_is_outermost(build):
    trace = []
    harness = build([call("send"), "Done."], tools=Desk().tools, middleware=[Trace("a", trace)])
    await harness.agent("s", middleware=[Trace("b", trace)]).run("Go.")
    inner = [f"{edge}{what}" for what in ("model", "tool", "model") for edge in ("a>", "b>", "b<", "a<")]
    assert trace == ["a>run", "b>run", *inner, "b<run", "a<run"]


async def test_middleware_can_refuse_a_call_and_veto_a_stop(build):
    class Strict(Middleware):
        async def wrap_tool(self, run, call, next):
            raise ToolError("Not today.")

        async def veto_stop(self, run):
            return None if "please" in run.text else "Be polite."

    desk = Desk()
    agent = build([call("send"), "No.", "No, please."], tools=desk.tools, middleware=[Strict()]).agent("s")
    assert (await agent.run("Go.")).text == "No, please."
    assert (desk.done, await results(agent)) == ([], ["Not today."])
    assert seen(agent.model.requests[-1]).endswith("Be polite.")


async def test_middleware_can_stop_a_run_before_its_first_step(build):
    class Closed(Middleware):
        async def wrap_run(self, run, next):
            run.stop("closed today")
            return await next()

    agent = build(["Hello."], middleware=[Closed()]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.reason, agent.model.requests) == ("limit", "closed today", [])


async def test_max_steps_ends_a_run_and_takes_no_tool_away(build, provider, api):
    provider.script = lambda _: wire.Turn(calls=(wire.Call("send"),), think="more", usage=(10, 1))
    agent = build(provider.model(api), tools=Desk().tools, max_steps=3).agent("s")
    for runs in (1, 2):
        result = await agent.run("Go.")
        assert (result.status, result.usage.total_tokens, len(provider.requests)) == ("limit", 33, 3 * runs)
    assert all(request.tools == provider.requests[0].tools for request in provider.requests)


async def test_a_run_takes_100_steps_by_default(build):
    agent = build(lambda _: call("send"), tools=Desk().tools, store="memory://").agent("s")
    assert (await agent.run("Go.")).status == "limit"
    assert len(await stored(agent, Reply)) == 100
