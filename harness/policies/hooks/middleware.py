"""Where in a run each event's hooks come in, and what their answers do."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from durable import (
    Call,
    Custom,
    Middleware,
    NextRun,
    NextTool,
    Reply,
    Result,
    RunContext,
    ToolError,
    ToolResult,
    UsageError,
    text,
)
from harness.policies.diagnosis import Origin
from harness.policies.hooks import calls
from harness.policies.hooks.answers import Answer
from harness.policies.hooks.firing import fire, role_names
from harness.policies.hooks.matchers import picks
from harness.policies.rules import Rule
from harness.policies.shared import Shared
from harness.policies.written_patterns import Anchor
from harness.policies.written_rules import rules_for
from harness.workdir import Places
from resolvers import Hook

_MOST_VETOES = 8
_VETO = "harness.hook:veto"


class PromptRefused(UsageError):
    """A `UserPromptSubmit` hook said no. Its reason is written for whoever sent the prompt."""


def middleware_for(hooks: Sequence[Hook], workdir: Path) -> list[Middleware]:
    """It goes outside the permission rules, which judge a call as the hooks have left it."""
    middleware: list[Middleware] = [_AtTheStart(hooks, workdir)]
    if of_tools := [hook for hook in hooks if "ToolUse" in hook.event]:
        middleware.append(_AroundCalls(of_tools, workdir))
    if of_stopping := [hook for hook in hooks if hook.event.endswith("Stop")]:
        middleware.append(_AtTheEnd(of_stopping, workdir))
    return middleware


class _Hooks(Middleware):
    required = False  # The build records each hook that can block, and refuses to resume without it.

    def __init__(self, hooks: Sequence[Hook], workdir: Path) -> None:
        self._hooks = hooks
        self._workdir = workdir

    def _of(self, event: str, names: Sequence[str] | None = None) -> list[Hook]:
        return [hook for hook in self._hooks if hook.event == event and (names is None or picks(hook.matcher, names))]


class _AtTheStart(_Hooks):
    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if run.log.started is None and self not in run.locals:  # Steering enters this hook again.
            run.locals[self] = True
            await self._start(run)
        if run.input and not run.caller:
            await self._submit(run)
        return await next()

    async def _start(self, run: RunContext) -> None:
        if run.caller:
            answers = await fire(run, self._of("SubagentStart", role_names(run)), None, {})
        else:
            fields = {"source": "startup", "model": run.agent.model.name}
            answers = await fire(run, self._of("SessionStart", ["startup"]), None, fields)
        if context := _context(answers):
            run.add(text(context, injection="meta", pin="harness.hook:start"))

    async def _submit(self, run: RunContext) -> None:
        typed = [message for message in run.input if message.injection is None] or run.input
        prompt = "\n\n".join(message.text for message in typed)
        answers = await fire(run, self._of("UserPromptSubmit"), [len(run.entries), prompt], {"prompt": prompt})
        if refusal := _refusal(answers):
            is_the_hosts_to_mend = any(answer.failure for answer in answers if answer.decision == "deny")
            raise (UsageError if is_the_hosts_to_mend else PromptRefused)(f"a hook refused the prompt: {refusal}")
        if context := _context(answers):
            run.add(text(context, injection="meta"))


class _AroundCalls(_Hooks):
    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        before = await self._fire(run, "PreToolUse", call)
        call = self._as_decided(run, call, [*before, *await self._second_thoughts(run, call)])
        result = await next(call)
        if result.is_error:
            after = await self._fire(run, "PostToolUseFailure", call, error=result.text)
        else:
            after = await self._fire(run, "PostToolUse", call, tool_response=calls.response_of(call, result))
        for answer in after:
            if answer.output is not None:
                result = replace(result, content=(answer.output,))
        notes = [_context([*before, *after]), _refusal(after), *(answer.failure for answer in after)]
        if note := "\n".join(filter(None, notes)):
            return replace(result, content=(*result.content, f"[From a hook: {note}]"))
        return result

    async def _second_thoughts(self, run: RunContext, call: Call) -> list[Answer]:
        """Much may have changed while a call waited for a person, so the guards see it again, and can only block."""
        decisions = [item for item in run.log.decisions(call.call_id) if item.pending.kind == "approval"]
        if not decisions or not decisions[-1].approved:
            return []
        if decisions[-1].arguments:  # An edited call is a new one, which they have only just seen.
            return []
        guards = [hook for hook in await self._picked(run, "PreToolUse", call) if hook.is_guard]
        occasion = [call.call_id, call.arguments, len(decisions)]
        answers = await fire(run, guards, occasion, {}, call)
        return [answer for answer in answers if answer.decision == "deny" or answer.stop]

    async def _fire(self, run: RunContext, event: str, call: Call, **more: object) -> list[Answer]:
        hooks = await self._picked(run, event, call)
        if not hooks:
            return []
        return await fire(run, hooks, [call.call_id, call.arguments], more, call)

    async def _picked(self, run: RunContext, event: str, call: Call) -> list[Hook]:
        hooks = self._of(event, calls.names_of(call.tool))
        if any(hook.condition for hook in hooks):
            places = Places.of(run)
            hooks = await places.off_loop(lambda: [hook for hook in hooks if self._applies(hook, call, places.workdir)])
        return hooks

    def _applies(self, hook: Hook, call: Call, workdir: Path) -> bool:
        """In doubt, the hook runs."""
        if not hook.condition:
            return True
        rule, *_ = rules_for("deny", hook.condition, Anchor.of(hook, self._workdir), Origin(hook.source, 1))
        try:
            return rule.matches(call, workdir)
        except ValueError:
            return True

    def _as_decided(self, run: RunContext, call: Call, answers: Sequence[Answer]) -> Call:
        """An "ask" or an "allow" becomes a rule for this call, so that no hook overrules a `deny` or an `ask`."""
        if refusal := _refusal(answers) or "\n".join(answer.stop for answer in answers if answer.stop):
            raise ToolError(run.refusal(call.call_id, f"a hook blocked this call. {refusal}"))
        by_call = Shared.of(run).by_call
        by_call.pop(call.call_id, None)  # A skill's inline commands share its call's id.
        if questions := [answer.reason for answer in answers if answer.decision == "ask"]:
            by_call[call.call_id] = Rule("ask", (call.name,), {}, reason=", and ".join(questions))
        elif any(answer.decision == "allow" for answer in answers):
            by_call[call.call_id] = Rule("allow", (call.name,), {})
        for answer in answers:
            if answer.input is not None:
                call = calls.with_input(call, answer.input)
        return call


class _AtTheEnd(_Hooks):
    async def veto_stop(self, run: RunContext) -> str | None:
        hooks = self._of("SubagentStop", role_names(run)) if run.caller else self._of("Stop")
        vetoes = sum(isinstance(entry, Custom) and entry.kind == _VETO for entry in run.entries)
        replies = sum(isinstance(entry, Reply) for entry in run.entries)
        fields = {"stop_hook_active": vetoes > 0, "last_assistant_message": run.text}
        answers = await fire(run, hooks, replies, fields)
        reason = "\n".join(filter(None, (_refusal(answers), _context(answers))))
        if not reason or run.log.limit:
            return None
        if vetoes >= _MOST_VETOES:
            run.stop(f"a hook has kept the run from ending {vetoes} times")
            return None
        run.add(Custom(_VETO))
        return reason


def _refusal(answers: Sequence[Answer]) -> str:
    return "\n".join(answer.reason for answer in answers if answer.decision == "deny")


def _context(answers: Sequence[Answer]) -> str:
    return "\n".join(answer.context for answer in answers if answer.context)
