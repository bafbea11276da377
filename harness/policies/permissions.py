"""Allow, ask or deny each call, by rules that may differ between named modes."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from durable import (
    AnyTool,
    Call,
    Middleware,
    NextRun,
    NextTool,
    Result,
    RunContext,
    ToolError,
    ToolResult,
    UsageError,
    get_logger,
    in_thread,
)
from harness import Agent, SearchTool, detours
from harness.policies import idle_rules
from harness.policies.bounds import clamped
from harness.policies.files import InEveryMode
from harness.policies.modes import Modes, is_switch
from harness.policies.rules import Effect, Rule, allow, allow_each_command, ask, deny
from harness.policies.scope import log_idle_names
from harness.policies.shared import Shared
from harness.policies.sieve import Sieve, file_judge
from harness.policies.unattended import Unattended
from harness.tools import ask_user
from harness.workdir import Judge, Places
from resolvers import Diagnostic

__all__ = ["READ_ONLY", "Permissions", "Rule", "Unattended", "allow", "ask", "deny"]

logger = get_logger(__name__)
READ_ONLY = deny("*", when=lambda call: not call.tool.read_only, reason="Only tools that change nothing may be used.")
"""A rule that refuses every tool not declared `read_only`."""


class Permissions(Middleware):
    """Deny beats ask, which beats allow; a call that no rule matches gets `default`, and its tool's own `approval`.

    `modes` adds rules by name. A session starts in `mode` (else the first) and keeps its mode in the log.
    """

    def __init__(
        self,
        *rules: Rule,
        default: Effect = "allow",
        modes: Mapping[str, Iterable[Rule]] | None = None,
        mode: str | None = None,
    ) -> None:
        if default not in get_args(Effect):
            raise UsageError(f'default= is "allow", "ask" or "deny", not {default!r}')
        self._default = Rule(default, ("*",), {})
        self._common = _checked(rules)
        self._modes = Modes({name: _checked(own) for name, own in (modes or {}).items()}, mode)
        self._of_any_mode = [*self._common, *(rule for own in self._modes.rules.values() for rule in own)]
        self._of_mode = {name: Sieve((*self._common, *own)) for name, own in (self._modes.rules or {"": ()}).items()}
        self.tools = self._modes.tools()

    def mode(self, run: RunContext) -> str:
        """The mode that binds this run: for a sub-agent, the root's. Empty if there are no modes."""
        return self._modes.current(run)

    def rules_in_force(self, run: RunContext, call: Call | None) -> list[Sieve]:
        """This policy's own rules, and then those of the run's settings files, skills and hooks."""
        shared: Shared | None = run.locals.get(Shared)
        others = shared.sieves(call) if shared else []
        if self._default.effect == "deny":  # Neither an allow nor an ask may open what the host keeps shut.
            others = [sieve.of_denials for sieve in others]
        return [self._of_mode.get(self.mode(run)) or Sieve(self._common), *others]

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        for rule in self._of_any_mode:
            yield from idle_rules.diagnose(rule, tools)

    def judge_files(self, workdir: Path, run: RunContext | None, call: Call | None) -> Judge | None:
        """With no run, a file is judged by the rules of every mode, since the session may come to be in any."""
        if run is not None:
            return file_judge(self.rules_in_force(run, call), self._default, workdir, call)
        judges = [file_judge([sieve], self._default, workdir, None) for sieve in self._of_mode.values()]
        return InEveryMode(judges) if any(judge.limits_reading for judge in judges) else None

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        for tool in run.agent.tools.values():
            _check_arguments(self._of_mode.values(), tool)
        log_idle_names(self, run)
        self._modes.begin(run)
        places = Places.of(run)
        await places.off_loop(lambda: places.obey(self))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        with Places.of(run).judging(self, call):
            return await next(await self._permitted(run, call))

    async def _permitted(self, run: RunContext, call: Call) -> Call:
        """The call as it may go ahead. Raises if it may not, or not yet."""
        detours.watch(run, self._objects_to)
        mode = self.mode(run)
        sieves = self.rules_in_force(run, call)
        _check_arguments(sieves[:1], call.tool)  # A skill's function is not among the agent's tools.
        call = clamped(run, call)
        deciding = await Places.of(run).off_loop(lambda: _deciding_rules(sieves, run, call))
        if not deciding:
            if self._default.effect == "allow" or _is_harmless(run, call.tool):
                return call
            deciding = [self._default]
        first = deciding[0]
        if first.effect == "deny":
            where = f" in {mode} mode" if mode else ""
            why = f"this call of {call.name} is not permitted{where}. {first.reason}"
            raise ToolError(run.refusal(call.call_id, why))
        if first.effect == "ask":
            async with run.locals.setdefault(Permissions, asyncio.Lock()):  # So that calls pause in their own order.
                await in_thread(Places.of(run).ask, call, [rule.question(call.name) for rule in deciding])
        return replace(call, approved=True)

    async def _objects_to(self, run: RunContext, call: Call, detour: Call) -> bool:
        """Whether the rules are stricter about the detour than about the call that they let through.

        A detour is the call as it turns out, such as a fetch with the URL to which it was redirected.
        """
        sieves = self.rules_in_force(run, call)
        before, after = await Places.of(run).off_loop(
            lambda: [_deciding_rules(sieves, run, each) for each in (call, detour)]
        )
        if after:
            return after[0].effect != "allow" and any(rule not in before for rule in after)
        needs_a_yes = self._default.effect != "allow" or bool(call.tool.approval)
        return needs_a_yes and bool(before) and (before[0].effect == "allow" or self._default.effect == "deny")


def _deciding_rules(sieves: Sequence[Sieve], run: RunContext, call: Call) -> list[Rule]:
    """The strictest rule that matches, or if that asks, all that ask. If one of them fails, the call is refused."""
    workdir = Places.of(run).workdir
    rules = [rule for sieve in sieves for rule in sieve.for_call(call, workdir)]
    if not rules:
        return []

    def matching(effect: Effect) -> Iterator[Rule]:
        return (rule for rule in rules if rule.effect == effect and rule.matches(call, workdir))

    try:
        for rule in matching("deny"):
            return [rule]
        if asking := list(matching("ask")):
            return asking
        for rule in matching("allow"):
            return [rule]
        allows = [rule for rule in rules if rule.effect == "allow"]
        return allows if allow_each_command(allows, call, workdir) else []
    except Exception as error:
        logger.warning("a permission rule failed on %s in session %r", call.name, run.session_id, exc_info=True)
        why = f"the permissions could not judge this call ({type(error).__name__})."
        raise ToolError(run.refusal(call.call_id, why)) from error


def _is_harmless(run: RunContext, tool: AnyTool) -> bool:
    """Whether this is a built-in that only reads the session or its skills, or that asks a person by itself."""
    if tool.function is ask_user.function or is_switch(tool) or isinstance(tool, SearchTool):
        return True
    if tool.name == "shell_job":  # It only follows a job whose command the rules have judged already.
        from harness.tools.shell import shell_job

        return tool.function is shell_job.function
    if run.agent.tools.get(tool.name) is not tool:  # A skill's function may have any name.
        return False
    if isinstance(run.agent, Agent):  # A harness lets no other tool have these names.
        return tool.name in ("read_result", "skill")
    return tool.name == "read_result"


def _check_arguments(sieves: Iterable[Sieve], tool: AnyTool) -> None:
    """A misspelt argument would make a deny rule match nothing."""
    for sieve in sieves:
        misfit = sieve.misfit(tool)
        if misfit:
            raise UsageError(misfit)


def _checked(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    listed = (rules,) if isinstance(rules, Rule | str) else tuple(rules)
    for rule in listed:
        if not isinstance(rule, Rule):
            raise UsageError(f"a rule comes from allow(), ask() or deny(), not {rule!r}; spread a list with *")
    return listed
