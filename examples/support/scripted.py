"""A stand-in for a model, for when the environment names none."""

import re

import durable
from harness.testing import ScriptedModel, call


def model() -> str | ScriptedModel:
    try:
        return durable.models.from_env()
    except durable.UsageError:
        return ScriptedModel(script)


def script(request: durable.Request) -> str | durable.ToolCall:
    """It keeps no state, so a restarted server gets the same answers."""
    if any("collect" in turn.text for turn in request.messages if turn.role == "user" and not turn.injection):
        return about_a_pickup(request)
    results = [turn for turn in request.messages if turn.role == "tool"]
    if not results:
        return call("skill", name="refunds")
    if len(results) == 1:
        return call("refund", order="A1", cents=4800 if "full price" in results[0].text else 2400)
    if results[-1].is_error:
        return "Sorry, I cannot refund that much."
    return "Sorry about that. Your refund is on its way."


def about_a_pickup(request: durable.Request) -> str | durable.ToolCall:
    if tracking := re.search(r"tracking number is (\w+)", request.messages[-1].text):
        return f"The courier has your parcel, under {tracking[1]}."
    if any(turn.role == "tool" for turn in request.messages):
        return "The courier is booked, and I will tell you when they have been."
    return call("collect", order="A1")
