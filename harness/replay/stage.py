"""The agents of a replay. Nothing real can happen in one, and this file alone sees to that.

Such an agent writes to a store in memory. It has only the middleware that is listed here, so no hook, gate, checkpoint
or observer. Every call passes `_Seal` last, however it was routed, and that lets only our own inert tools run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from durable import (
    AnyTool,
    Call,
    Middleware,
    NextModel,
    NextRun,
    NextTool,
    Pause,
    Reply,
    Request,
    Result,
    RunContext,
    Store,
    ToolContext,
    ToolError,
    ToolResult,
    tool,
    toolbox,
)
from harness.agent import Agent, Session
from harness.build import settings
from harness.builtin.delegation import delegate, hand_over
from harness.builtin.nested import NestedInstructions
from harness.builtin.skills.middleware import skills_middleware
from harness.factory import Harness
from harness.index.search import SearchTool
from harness.options import RESERVED_TOOLS, Overlay
from harness.policies.limits import Limits
from harness.policies.skill_rules import SkillRules
from harness.policies.written import WrittenRules
from harness.replay.builds import Build, not_in_a_replay
from harness.roles import budget_of, max_steps_of
from harness.workdir import Places
from harness.workdir.checkpoints.sessions import SessionFiles
from harness.workdir.screen import PathPolicy, policies_among


@tool(idempotent=True, delegates=True, preview=False)
async def delegate_as_before(ctx: ToolContext, task: str, role: str | None, allow_tools: list[str] | None) -> str:
    """Stands in for a host's tool that delegates, so that its sub-agent can run although the tool does not."""
    return await hand_over(ctx, task, role or "", Overlay(role=role, allow_tools=allow_tools))


def sealed_agent(
    session_id: str,
    build: Build,
    scratch: Store,
    *,
    opener: Harness,
    caller: RunContext | None,
    outermost: Middleware,
    innermost: Middleware,
) -> Agent:
    """`opener` is asked for its sub-agents. `innermost` has to answer each call that the seal would refuse."""
    hosts_own = toolbox(build.options.tools, build.options.middleware)
    inert = {
        name: item
        for name, item in build.snapshot.tools.items()
        if name in RESERVED_TOOLS or (isinstance(item, SearchTool) and name not in hosts_own)
    }
    tools = {name: inert.get(name) or _described_only(item) for name, item in build.snapshot.tools.items()}
    snapshot = replace(build.snapshot, tools=tools)
    options = replace(build.options, store=scratch, tools=(), middleware=(), configure=None)
    policies = policies_among(settings.around(list(build.options.middleware), snapshot, build.options))
    seal = _Seal([*inert.values(), delegate, delegate_as_before], policies)
    return Agent(
        Session(session_id, scratch),
        harness=opener,
        options=options,
        snapshot=snapshot,
        middleware=[outermost, *_shaping_requests(build), innermost, seal],
        max_steps=max_steps_of(snapshot.env.role, options.max_steps),
        recipe={},
        lacks=lambda recorded: [],
        meta={},
        may_move=True,
        caller=caller,
        files=SessionFiles(options),
    )


async def refusal_of(run: RunContext, call: Call, build: Build) -> str | None:
    """What the rules that are written in skills, agents and settings have against a call. They only judge it."""

    async def let_through(call: Call) -> ToolResult:
        return ToolResult(())

    judge: NextTool = let_through
    for item in reversed(settings.around([], build.snapshot, build.options)):
        if isinstance(item, SkillRules | WrittenRules):
            judge = partial(item.wrap_tool, run, next=judge)
    try:
        await judge(call)
    except Pause:  # Whoever is asked has decided already.
        pass
    except ToolError as error:
        return str(error)
    return None


def _described_only(real: AnyTool) -> AnyTool:
    """A workspace's backend is a mark on its tools' functions, so that goes too."""
    return replace(real, function=not_in_a_replay, resumable=False)


def _shaping_requests(build: Build) -> Iterator[Middleware]:
    """What decides how the model is asked. The effects of all other middleware are in the log."""
    snapshot = build.snapshot
    yield from skills_middleware(snapshot)
    if amounts := budget_of(snapshot.env.role):
        yield Limits(**amounts)
    for item in build.options.middleware:
        yield item if type(item) is Limits else _OnlyItsModelHook(item)
    if below := [item for item in snapshot.instructions if item.nested]:
        yield NestedInstructions(below)


class _OnlyItsModelHook(Middleware):
    """A host's `wrap_model` may keep something from the provider, so no request goes out without it."""

    def __init__(self, original: Middleware) -> None:
        self._original = original

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        return await self._original.wrap_model(run, request, next)


class _Seal(Middleware):
    """The `inert` tools only read the log and the skills, under the host's rules for files, or start a sealed agent."""

    def __init__(self, inert: Sequence[AnyTool], policies: Sequence[PathPolicy]) -> None:
        self._inert = inert
        self._policies = policies

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        for policy in self._policies:
            Places.of(run).obey(policy)
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.tool not in self._inert:
            not_in_a_replay()
        return await next(call)
