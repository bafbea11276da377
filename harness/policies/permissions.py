"""Allow, ask or deny each call, by rules that may differ between named modes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field

from durable import (
    AnyTool,
    Call,
    Custom,
    Middleware,
    NextRun,
    NextTool,
    Result,
    RunContext,
    ToolContext,
    ToolError,
    ToolResult,
    UsageError,
    get_logger,
    text,
    tool,
)
from harness.policies.commands import plain_parts
from harness.policies.rules import Effect, Rule, allow, ask, deny
from harness.policies.unattended import Unattended
from harness.workdir import Places

__all__ = ["READ_ONLY", "Permissions", "Rule", "Unattended", "allow", "ask", "deny"]

logger = get_logger(__name__)
READ_ONLY = deny("*", when=lambda call: not call.tool.read_only, reason="Only tools that change nothing may be used.")
"""A rule that refuses every tool not declared `read_only`."""
_MODE = "mode"
_MODE_NOTE = "harness.mode"
_HARMLESS = ("read_result", "skill", "skill_search", "switch_mode", "ask_user")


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
        self._default, self._always = default, _checked(rules)
        self._modes = {name: _checked(own) for name, own in (modes or {}).items()}
        self._first = next(iter(self._modes), "") if mode is None else self._known(mode)
        self.tools = [self._switch()] if len(self._modes) > 1 else []

    def mode(self, run: RunContext) -> str:
        """The mode that binds this run: for a sub-agent, the root's. Empty if there are no modes."""
        return self._known(run.root.log.state(_MODE) or self._first) if self._modes else ""

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        for rule in chain(self._always, *self._modes.values()):
            for target in filter(None, map(run.agent.tools.get, rule.tools)):
                rule.check(target)
        if self._modes:
            chosen = run.settings.get(_MODE) if run is run.root and not run.entries else None
            self._enter(run, self.mode(run) if chosen is None else self._known(chosen))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        mode = self.mode(run)
        Places.of(run).hide(self._hides)
        for item in self._rules(run):  # A skill's function is not among the agent's tools.
            item.check(call.tool)
        try:
            rule = self._deciding(run, call)
        except Exception as error:
            logger.warning("a permission rule failed on %s in session %r", call.name, run.session_id, exc_info=True)
            raise ToolError(
                run.refusal(call.call_id, f"the permissions could not judge this call ({type(error).__name__}).")
            ) from error
        effect = rule.effect if rule else "allow" if call.name in _HARMLESS else self._default
        reason = rule.reason if rule else ""
        if effect == "deny":
            where = f" in {mode} mode" if mode else ""
            raise ToolError(run.refusal(call.call_id, f"this call of {call.name} is not permitted{where}. {reason}"))
        if effect == "ask":
            run.ask(call, (reason or f"{call.name} needs approval") + _detours(call, _workdir(run)))
        return await next(replace(call, approved=True) if rule or effect == "ask" else call)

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
        return (*self._always, *self._modes.get(self.mode(run), ()))

    def _deciding(self, run: RunContext, call: Call) -> Rule | None:
        if not (rules := [rule for rule in self._rules(run) if rule.names(call.name)]):
            return None
        workdir = _workdir(run)
        for effect in ("deny", "ask", "allow"):
            for rule in rules:
                if rule.effect == effect and rule.matches(call, workdir):
                    return rule
        # A chain is also allowed when each of its commands is, by different rules.
        allows = [rule for rule in rules if rule.effect == "allow"]
        parts = plain_parts(command) if isinstance(command := call.values.get("command"), str) else []
        if parts and all(any(rule.matches(call, workdir, command=part) for rule in allows) for part in parts):
            return allows[0]
        return None

    def _known(self, mode: object) -> str:
        if not isinstance(mode, str) or mode not in self._modes:
            raise UsageError(
                f'there is no mode {mode!r}: the modes are {[*self._modes]}, set by settings={{"mode": ...}}'
            )
        return mode

    def _enter(self, run: RunContext, mode: str) -> None:
        if run is run.root and run.log.state(_MODE) != mode:
            run.add(Custom(_MODE, mode))
        notes = [f"You are in {mode} mode.", *(rule.reason for rule in self._modes[mode] if rule.reason)]
        if run is run.root and "switch_mode" in run.agent.tools:
            notes.append("To work in another mode, call switch_mode with your plan.")
        if not (told := run.log.pins.get(_MODE_NOTE)) or told.text != " ".join(notes):
            run.add(text(" ".join(notes), injection="meta", pin=_MODE_NOTE))

    def _switch(self) -> AnyTool:
        @tool(idempotent=True, read_only=True)
        async def switch_mode(
            ctx: ToolContext, mode: Annotated[str, Field(json_schema_extra={"enum": [*self._modes]})], plan: str
        ) -> str:
            """Ask the user to change the mode, which decides the calls that you may make.

            Args:
                plan: What you will do in that mode, for the user to approve.
            """
            if ctx.run is not ctx.run.root:
                raise ToolError("A sub-agent cannot change the mode. Say in your answer what you could not do.")
            if mode not in self._modes:
                raise ToolError(f"There is no mode {mode!r}. The modes are: {', '.join(self._modes)}.")
            # Asked here, not by the `approval` flag, which an allow rule would waive.
            remark = ctx.ask(f"switch to {mode} mode") if mode != self.mode(ctx.run) else ""
            self._enter(ctx.run, mode)
            return f"The mode is now {mode}. {remark}".strip()

        return switch_mode


def _workdir(run: RunContext) -> Path:
    return Path(os.path.realpath(run.workdir))


def _detours(call: Call, workdir: Path) -> str:
    """One yes covers all that a call asks, a write to .git included, so the person must know where its links lead."""
    given = (call.values.get(name) for name in call.tool.paths)
    paths = (workdir / path for path in given if isinstance(path, str | Path) and "\0" not in str(path))
    reals = (real for path in paths if (real := os.path.realpath(path)) != os.path.abspath(path))
    return "".join(f", and a link leads it to {os.path.relpath(real, workdir)!r}" for real in reals)


def _checked(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    listed = (rules,) if isinstance(rules, Rule | str) else tuple(rules)
    if wrong := [rule for rule in listed if not isinstance(rule, Rule)]:
        raise UsageError(f"a rule comes from allow(), ask() or deny(), not {wrong[0]!r}; spread a list with *")
    return listed
