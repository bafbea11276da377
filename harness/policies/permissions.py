"""Allow, ask or deny each call, by rules that may differ between named modes."""

import os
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
)
from harness import Agent
from harness.policies import idle_rules
from harness.policies.bounds import clamped
from harness.policies.commands import plain_parts
from harness.policies.modes import Modes, is_switch
from harness.policies.rules import Effect, Rule, allow, ask, deny
from harness.policies.scope import log_idle_names
from harness.policies.unattended import Unattended
from harness.tools import ask_user
from harness.workdir import Places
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
        self._default = default
        self._common = _checked(rules)
        self._modes = Modes({name: _checked(own) for name, own in (modes or {}).items()}, mode)
        self._of_any_mode = [*self._common, *(rule for own in self._modes.rules.values() for rule in own)]
        self.tools = self._modes.tools()

    def mode(self, run: RunContext) -> str:
        """The mode that binds this run: for a sub-agent, the root's. Empty if there are no modes."""
        return self._modes.current(run)

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        for rule in self._of_any_mode:
            yield from idle_rules.diagnose(rule, tools)

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        for tool in run.agent.tools.values():
            _check_arguments(self._of_any_mode, tool)
        log_idle_names(self, run)
        self._modes.begin(run)
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        Places.of(run).hide(self._hides)
        rules = [rule for rule in self._rules(run) if rule.names(call.name)]
        _check_arguments(rules, call.tool)  # A skill's function is not among the agent's tools.
        call = clamped(run, call)
        rule = _deciding_rule(rules, run, call)
        if rule is None:
            if self._default == "allow" or _is_harmless(run, call.tool):
                return await next(call)
            self._enforce(run, call, self._default, reason="")
        else:
            self._enforce(run, call, rule.effect, rule.reason)
        return await next(replace(call, approved=True))

    def _enforce(self, run: RunContext, call: Call, effect: Effect, reason: str) -> None:
        """Return only if the call may go ahead."""
        if effect == "deny":
            mode = self.mode(run)
            where = f" in {mode} mode" if mode else ""
            raise ToolError(run.refusal(call.call_id, f"this call of {call.name} is not permitted{where}. {reason}"))
        if effect == "ask":
            question = reason or f"{call.name} needs approval"
            run.ask(call, question + _detours(call, _workdir(run)))

    def _hides(self, run: RunContext, search: Call, file: Path) -> bool:
        """Whether a search must leave out this file, as a rule on its path would stop `read`, or the search itself."""
        workdir = _workdir(run)
        return any(
            rule.effect != "allow"
            and "path" in rule.arguments
            and (rule.names("read") or rule.names(search.name))
            and rule.holds("path", file, workdir, is_path=True)
            and not rule.matches(search, workdir)  # Then a person has approved it.
            for rule in self._rules(run)
        )

    def _rules(self, run: RunContext) -> tuple[Rule, ...]:
        return (*self._common, *self._modes.rules.get(self.mode(run), ()))


def _deciding_rule(rules: Sequence[Rule], run: RunContext, call: Call) -> Rule | None:
    """The strictest rule that matches. If one of them fails, the call is refused."""
    if not rules:
        return None
    workdir = _workdir(run)
    try:
        for effect in ("deny", "ask", "allow"):
            for rule in rules:
                if rule.effect == effect and rule.matches(call, workdir):
                    return rule
        allows = [rule for rule in rules if rule.effect == "allow"]
        return allows[0] if _allow_each_command(allows, call, workdir) else None
    except Exception as error:
        logger.warning("a permission rule failed on %s in session %r", call.name, run.session_id, exc_info=True)
        why = f"the permissions could not judge this call ({type(error).__name__})."
        raise ToolError(run.refusal(call.call_id, why)) from error


def _allow_each_command(allows: Sequence[Rule], call: Call, workdir: Path) -> bool:
    """A chain is also allowed when each of its commands is, by different rules."""
    command = call.values.get("command")
    if not isinstance(command, str):
        return False
    parts = plain_parts(command)
    for part in parts:
        if not any(rule.matches(call, workdir, command=part) for rule in allows):
            return False
    return bool(parts)


def _is_harmless(run: RunContext, tool: AnyTool) -> bool:
    """Whether this is a built-in that only reads the session or its skills, or that asks a person by itself."""
    if tool.function is ask_user.function or is_switch(tool):
        return True
    if run.agent.tools.get(tool.name) is not tool:  # A skill's function may have any name.
        return False
    if isinstance(run.agent, Agent):  # A harness lets no other tool have these names.
        return tool.name in ("read_result", "skill", "skill_search")
    return tool.name == "read_result"


def _check_arguments(rules: Iterable[Rule], tool: AnyTool) -> None:
    """A misspelt argument would make a deny rule match nothing."""
    for rule in rules:
        misfit = rule.misfit(tool)
        if misfit:
            raise UsageError(misfit)


def _workdir(run: RunContext) -> Path:
    return Path(os.path.realpath(run.workdir))


def _detours(call: Call, workdir: Path) -> str:
    """Where links lead the call's paths, which the person who approves it must know."""
    notes = ""
    for name in call.tool.paths:
        path = call.values.get(name)
        if not isinstance(path, str | Path) or "\0" in str(path):
            continue
        real = os.path.realpath(workdir / path)
        if real != os.path.abspath(workdir / path):
            notes += f", and a link leads it to {os.path.relpath(real, workdir)!r}"
    return notes


def _checked(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    listed = (rules,) if isinstance(rules, Rule | str) else tuple(rules)
    for rule in listed:
        if not isinstance(rule, Rule):
            raise UsageError(f"a rule comes from allow(), ask() or deny(), not {rule!r}; spread a list with *")
    return listed
