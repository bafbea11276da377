"""A session's first entries: what is true of this session, and so cannot be in a shared system prompt."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import TypeAlias

from durable import Entry, Message, text
from prompt.env import Env

Seeder: TypeAlias = Callable[[Env], Iterable[Entry]]


def default_seed(env: Env) -> list[Message]:
    """The workdir, the day and the platform, hidden from the transcript."""
    return [text(f"<environment>{surroundings(env)}</environment>", injection="meta", pin="harness.environment")]


def no_seed(env: Env) -> list[Message]:
    """Nothing."""
    return []


def surroundings(env: Env) -> str:
    """The facts in the default seed, as of now."""
    platform = f" The platform is {env.platform}." if env.platform else ""
    return f"The working directory is {env.workdir}. Today is {date.today()}.{platform}"
