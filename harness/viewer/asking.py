"""What the page is given of the calls that wait."""

from dataclasses import dataclass

from pydantic_core import to_json

from durable import Handle, Json, Log, Pending, verb
from harness.viewer.audience import questions, waits


@dataclass(frozen=True)
class Question:
    """A pending call. `id` is what a decision on it names.

    `in_json` names the arguments that are not text. `agents` leads from the session to the sub-agent that asks.
    """

    id: str
    call_id: str
    name: str
    arguments: dict[str, str]
    reason: str
    kind: str
    in_json: list[str]
    agents: list[str]


@dataclass(frozen=True)
class Wait:
    """A call that waits for a time, or for the signal that is named."""

    call_id: str
    name: str
    signal: str
    until: float | None


async def undecided(session: Handle, log: Log) -> list[Question]:
    pending = log.pending
    found = []
    for name, item in questions(log).items():
        if item in pending:
            in_json = [key for key, value in item.arguments.items() if not isinstance(value, str)]
            agents = await askers(session, log, item)
            arguments = as_text(item.arguments)
            found.append(Question(name, item.call_id, item.name, arguments, item.reason, item.kind, in_json, agents))
    return found


def waiting(log: Log) -> list[Wait]:
    return [Wait(item.call_id, item.name, item.reason, item.until) for item in waits(log)]


def as_text(arguments: dict[str, Json]) -> dict[str, str]:
    """JavaScript would round a long number, and a person must see exactly what they approve."""
    return {name: item if isinstance(item, str) else to_json(item).decode() for name, item in arguments.items()}


@verb
async def askers(session: Handle, log: Log, asked: Pending) -> list[str]:
    """The names of the sub-agents from the session down to the one that made this call. Empty for its own call."""
    for call_id, paused in log.paused.items():
        if call_id != asked.call_id and any(item.call_id == asked.call_id for item in paused):
            call = log.unanswered[call_id]
            name = call.arguments.get("name") if call.name in ("agent", "skill") else None
            child = session.subagent(call_id)
            below = []
            if child.session_id != asked.session_id:
                below = await askers(child, await child.log(lazy=True), asked)
            return [str(name or call.name), *below]
    return []
