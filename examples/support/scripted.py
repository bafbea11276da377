"""A stand-in for a model, for when the environment names none."""

import durable
from harness.testing import ScriptedModel, call


def model() -> str | ScriptedModel:
    try:
        return durable.models.from_env()
    except durable.UsageError:
        return ScriptedModel(script)


def script(request: durable.Request) -> str | durable.ToolCall:
    """It keeps no state, so a restarted server gets the same answers."""
    results = [turn for turn in request.messages if turn.role == "tool"]
    if not results:
        return call("skill", name="refunds")
    if len(results) == 1:
        return call("refund", order="A1", cents=4800 if "full price" in results[0].text else 2400)
    if results[-1].is_error:
        return "Sorry, I cannot refund that much."
    return "Sorry about that. Your refund is on its way."
