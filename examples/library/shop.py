"""The harness that the library is tested on. Its tools are stand-ins, since evals really run them."""

import json
import re
from pathlib import Path

import durable
from harness import Harness, ToolError, tool
from harness.testing import ScriptedModel, call
from resolvers import fs

ORDERS = {"A1": {"cents": 2400, "days_since_delivery": 12}, "B2": {"cents": 900, "days_since_delivery": 45}}


@tool(read_only=True)
def look_up(order: str) -> dict[str, int]:
    """An order's price, and the days since it was delivered."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool
def refund(order: str, cents: int) -> str:
    """Pay money back to the customer's card."""
    return f"Refunded {cents} cents of {order}."


@tool
def give_credit(order: str, cents: int) -> str:
    """Give the customer store credit."""
    return f"Gave {cents} cents of store credit for {order}."


def script(request: durable.Request):
    """Stands in for a model. It picks a skill by its description, and obeys the number of days in its text."""
    asked = [turn.text for turn in request.messages if isinstance(turn, durable.Message) and not turn.injection][-1]
    read = "\n".join(turn.text for turn in request.messages)
    results = {turn.name: turn.text for turn in request.messages if turn.role == "tool"}
    if "<skill " not in read:
        for name, description in re.findall(r"^- (\S+): (.*)", request.system, re.MULTILINE):
            if long_words(description) & long_words(asked):
                return call("skill", name=name)
        return "I cannot help with that."
    order = re.findall(r"\b[A-Z]\d\b", asked)[0]
    if "look_up" not in results:
        return call("look_up", order=order)
    if done := results.get("refund") or results.get("give_credit"):
        return done
    facts = json.loads(results["look_up"])
    window = re.search(r"at most (\d+) days", read)
    if window is None:
        return f"It was delivered {facts['days_since_delivery']} days ago."
    is_in_time = facts["days_since_delivery"] <= int(window[1])
    return call("refund" if is_in_time else "give_credit", order=order, cents=facts["cents"])


def long_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{6,}|money", text.lower()))


def build() -> Harness:
    try:
        model = durable.models.from_env()
    except durable.UsageError:
        model = ScriptedModel(script)
    skills = fs.skills(Path(__file__).resolve().parent / "skills")
    return Harness.new(model=model, skills=[skills], tools=[look_up, refund, give_credit])
