"""Steering, which lets a caller do no more than starting a run of their own would."""

from collections.abc import Mapping, Sequence

from durable import File, Log, Message, Middleware
from harness import Agent, viewer
from harness.server.errors import Forbidden, TooLarge
from harness.server.receipts import checksum


def check_tools(agent: Agent, log: Log) -> None:
    """The caller's words must not direct a tool that the caller's own agent lacks."""
    if log.unfinished and log.setup and any(map(agent.lacks_tool, log.setup.tools)):
        raise Forbidden("this caller may not steer a run that has more tools than their own would")


def check_middleware(agent: Agent, log: Log) -> None:
    """The caller's words must not reach a run that lacks one of the caller's own policies."""
    policies = {item.name for item in agent.middleware if item.required}
    if log.unfinished and log.setup and not policies <= set(log.setup.middleware):
        raise Forbidden("this caller may not steer a run that has less middleware than their own would")


def keyed_by_text(messages: Sequence[Message], scope: str) -> dict[str, Message]:
    """The messages under keys that make the same words a repeat within `scope`."""
    return {f"{scope}:{checksum(message)}": message for message in messages}


async def steer(agent: Agent, messages: Mapping[str, Message], max_bytes: int) -> None:
    """Queue each message under its key. The model reads all that waits at once, so together it has a limit."""
    queued = (await agent.state()).queued
    waiting = [message.content for message in queued]
    waiting += [message.content for message in messages.values() if message.content not in waiting]
    if sum(_size(part) for content in waiting for part in content) > max_bytes:
        raise TooLarge("too much steering waits for this session: send more once the model has read it")
    for key, message in messages.items():
        await agent.steer(message, key=key)


async def readable(agent: Agent, inspect: bool) -> list[str]:
    """The words of the steering that waits, or none if the agent has middleware that could rewrite or drop them."""
    if any(map(_may_screen_input, agent.middleware)):
        return []
    return [message.text for message in await viewer.queued(agent, inspect=inspect)]


def _may_screen_input(middleware: Middleware) -> bool:
    """Of the middleware that comes with the library, only that which runs hooks does."""
    module = getattr(middleware.wrap_run, "__module__", None) or ""
    return module.startswith("harness.policies.hooks") or not module.startswith(("durable.", "harness."))


def _size(part: str | File) -> int:
    return len(part.data if isinstance(part, File) else part.encode())
