"""The options that commands share."""

import functools
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import click

from harness.cli import values

Command = Callable[..., None]
EFFORTS = ("default", "none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Flags:
    """Which harness to use, and what to lay over it."""

    app: str | None = None
    store: str | None = None
    workdir: str | None = None
    plugins: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    role: str | None = None
    model: str | None = None
    max_steps: int | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    effort: str | None = None
    plan: bool = False
    yes: bool = False
    unattended: bool = False
    sandbox: bool = False
    checkpoints: bool | None = None
    allow_changes: bool = False
    choose_skills: bool = False

    def to_find_a_session(self) -> str:
        """What a later command has to repeat. A store's URL is left out, as it may hold a password."""
        app = f" --app {shlex.quote(self.app)}" if self.app else ""
        return app + (" --store ..." if self.store else "")

    def to_run_a_session(self) -> str:
        """The same, with the rules that the session will not run without."""
        return self.to_find_a_session() + "".join(f" --deny {shlex.quote(rule)}" for rule in self.deny)


_FLAG_NAMES = {field.name for field in fields(Flags)}


def _sources(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_source, given))


def _source(value: str) -> str:
    """To the library a missing folder is an empty source. One that was typed is more likely a slip."""
    if "://" in value:
        return value
    path = os.path.abspath(os.path.expanduser(value))
    if not os.path.exists(path):
        raise click.BadParameter(f"{path} does not exist")
    return path


_SOURCE: dict[str, Any] = {"metavar": "PATH", "multiple": True, "callback": _sources}
APP = click.option("--app", metavar="MODULE:NAME", envvar="HARNESS_APP", help="Use your own Harness object.")
STORE = [
    APP,
    click.option("--store", metavar="URL", help="Where sessions live. Default: HARNESS_STORE, else your own SQLite."),
]
PROJECT = [
    click.option("--workdir", "-C", metavar="DIR", help="Work in this folder."),
    click.option(
        "--plugin",
        "plugins",
        metavar="PATH|URL[#REF]",
        multiple=True,
        help="A plugin or a marketplace, in a folder or a git repository. Repeatable.",
    ),
]
SKILLS = click.option("--skills", **_SOURCE, help="Another folder or URL of skills. Repeatable.")
SOURCES = [
    *PROJECT,
    SKILLS,
    click.option("--agents", **_SOURCE, help="Another folder or URL of agent definitions. Repeatable."),
    click.option("--role", metavar="NAME", help="Be this agent definition."),
]
BUILDING = [
    click.option("--model", "-m", metavar="API/ID", help="anthropic/ID, openai/ID or openai-chat/ID."),
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="Stop a run after N model calls."),
    click.option(
        "--allow",
        metavar="RULE",
        multiple=True,
        help="Do not ask about this: edit, fetch, 'shell:git status *'. Repeatable.",
    ),
    click.option("--deny", metavar="RULE", multiple=True, help="Refuse this: fetch, 'shell:git push *'. Repeatable."),
    click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="Give shell commands this variable. Repeatable."),
    click.option("--sandbox", is_flag=True, help="Run shell commands in bubblewrap, with no network."),
    click.option("--choose-skills", is_flag=True, help="First ask the model which skill it needs. For small models."),
    *SOURCES,
]
UNATTENDED = click.option("--unattended", is_flag=True, help="Refuse whatever would wait for a person.")
CHECKPOINTS = click.option("--checkpoints", is_flag=True, help="Record the files at each step, for `rewind --files`.")
RUNNING = [
    click.option("--yes", "-y", is_flag=True, help="Approve every call that asks for approval."),
    click.option("--allow-changes", is_flag=True, help="Go on without a tool, policy or key that the session had."),
    click.option("--effort", type=click.Choice(EFFORTS), envvar="HARNESS_EFFORT", help="How hard the model thinks."),
    click.option("--plan", is_flag=True, help="Change nothing until a person has accepted a plan."),
    UNATTENDED,
    *BUILDING,
    *STORE,
]
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
do_not_ask = click.option("--force", "-f", is_flag=True, help="Do not ask. Without a terminal, it never does.")
session_id = click.argument("session_id", metavar="ID")
by_prefix = click.option("--prefix", default="", help="Only sessions whose id starts with this.")
by_meta = values.pairs_option("--where", help="Only sessions that have this in their meta.")
by_age = values.time_option("--before", "Only sessions that last ran before this date or time.")


def with_flags(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Add these options to a command, which gets them as one `Flags`, first."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**given: Any) -> None:
            shared = {name: value for name, value in given.items() if name in _FLAG_NAMES}
            own = {name: value for name, value in given.items() if name not in _FLAG_NAMES}
            function(Flags(**shared), **own)

        decorated: Command = command
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
