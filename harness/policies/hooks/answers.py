"""What a hook's exit code and output mean."""

import json
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ValidationError

from durable import Json
from resolvers import Hook

_MOST_CHARS = 10_000
_SPEAK_PLAINLY = ("SessionStart", "UserPromptSubmit")  # Their plain output is for the model.
_Decision = Literal["allow", "ask", "deny"]
_DECISIONS: dict[str | None, _Decision] = {
    **dict.fromkeys(("allow", "approve"), "allow"),
    **dict.fromkeys(("ask", "defer"), "ask"),
    **dict.fromkeys(("deny", "block"), "deny"),
}


@dataclass(frozen=True)
class Answer:
    """One hook's answer. "deny" blocks whatever its event is about."""

    decision: _Decision | None = None
    reason: str = ""
    context: str = ""
    """For the model."""
    message: str = ""
    """For the host's log."""
    stop: str | None = None
    """Why the whole run must stop."""
    input: dict[str, Json] | None = None
    output: str | None = None
    failure: str = ""


class _Specific(BaseModel):
    permissionDecision: Literal["allow", "ask", "deny", "defer"] | None = None
    permissionDecisionReason: str | None = None
    additionalContext: str | None = None
    updatedInput: dict[str, Json] | None = None
    updatedToolOutput: Json = None
    updatedMCPToolOutput: Json = None


class _Printed(BaseModel):
    decision: Literal["approve", "allow", "ask", "block", "deny"] | None = None
    reason: str | None = None
    stopReason: str | None = None
    systemMessage: str | None = None
    hookSpecificOutput: _Specific | None = None


def failed(hook: Hook, why: str) -> Answer:
    """A guard that fails, blocks."""
    failure = f"The {hook.title} failed: {why[:_MOST_CHARS]}"
    return Answer("deny", failure, failure=failure) if hook.is_guard else Answer(failure=failure)


def answer_of(hook: Hook, code: int, stdout: str, stderr: str) -> Answer:
    """Exit code 2 blocks, 0 lets the output decide, and any other is a failure."""
    stdout, stderr = stdout.strip(), stderr.strip()
    try:
        answer = _printed(hook, stdout)
    except ValidationError as error:
        fault = error.errors()[0]
        answer = failed(hook, f"its JSON has a wrong {fault['loc'][-1]}: {fault['msg']}")
    except (ValueError, RecursionError) as error:
        answer = failed(hook, f"what it printed is not JSON: {error}")
    is_a_refusal = answer.decision == "deny" and not answer.failure
    if code == 2:
        reason = answer.reason if is_a_refusal and answer.reason else stderr[:_MOST_CHARS]
        answer = Answer("deny", reason, stop=answer.stop)
    elif code and not is_a_refusal:
        answer = failed(hook, f"it exited with {code}. {stderr}".strip())
    if hook.is_advisory:
        return Answer(context=answer.context or answer.reason, message=answer.message, failure=answer.failure)
    if answer.decision in ("deny", "ask") and not answer.reason:
        return replace(answer, reason=f"The {hook.title} gave no reason.")
    return answer


def _printed(hook: Hook, stdout: str) -> Answer:
    if not (stdout.startswith("{") and stdout.endswith("}")):
        return Answer(context=stdout[:_MOST_CHARS] if hook.event in _SPEAK_PLAINLY else "")
    data = json.loads(stdout)
    printed = _Printed.model_validate(data)
    specific = printed.hookSpecificOutput or _Specific.model_validate(data)
    output = specific.updatedMCPToolOutput if specific.updatedToolOutput is None else specific.updatedToolOutput
    return Answer(
        decision=_DECISIONS.get(specific.permissionDecision or printed.decision),
        reason=(specific.permissionDecisionReason or printed.reason or "")[:_MOST_CHARS],
        context=(specific.additionalContext or "")[:_MOST_CHARS],
        message=(printed.systemMessage or "")[:_MOST_CHARS],
        stop=(printed.stopReason or f"a {hook.title} stopped the run") if data.get("continue") is False else None,
        input=specific.updatedInput,
        output=None if output is None else _text_of(output),
    )


def _text_of(output: Json) -> str:
    match output:
        case str(text) | {"stdout": str(text)} | {"content": str(text)}:
            return text
    return json.dumps(output, ensure_ascii=False)
