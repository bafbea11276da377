"""The commands that run an agent."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import click

from harness.cli import stdin, values
from harness.cli.flags import CHECKPOINTS, RUNNING, Flags, as_json, session_id, with_flags
from harness.cli.output import note

_session = click.option("--session", "-s", metavar="ID", help="Start or continue this session. Default: a new one.")
_continue = click.option("--continue", "-c", "latest", is_flag=True, help="Continue this folder's latest session.")
_meta = values.pairs_option("--meta", help="Say whose session this is.")
_stream = click.option("--stream", is_flag=True, help="Write all the model's text to a pipe too, as it arrives.")


@click.command()
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@_session
@_continue
@_meta
@_stream
@as_json
@with_flags(CHECKPOINTS, *RUNNING)
def run(
    flags: Flags,
    words: tuple[str, ...],
    session: str | None,
    latest: bool,
    meta: dict[str, str],
    stream: bool,
    as_json: bool,
) -> None:
    """Do one task: the answer goes to stdout, and the rest to stderr.

    Piped input follows the prompt. Start the prompt with /NAME to load that skill.

    Exit codes: 0 completed, 1 failed, 2 bad usage, 3 waiting, 4 at a limit, 5 busy, 130 cancelled.
    """
    typed = " ".join(word for word in words if word != "-")
    piped = stdin.read(asked="-" in words, optional=bool(typed))
    prompt = "\n\n".join(part for part in (typed, piped) if part)
    if not prompt.strip():
        raise click.UsageError('there is no prompt: write harness run "what to do", or pipe it in')
    from durable import File, Message
    from harness.cli import attachments, host, turns

    agent = host.Opener(flags).start(session, latest, values.parsed(meta))
    input: list[str | File | Message] = [prompt]
    skill = turns.skill(agent, typed)  # Only typed words can name a skill or a file: piped text is data.
    if skill:
        input = list(skill)
        if piped.strip():
            input.append(piped)
    input += attachments.named_in(typed, agent)
    state = agent.state().wait()
    waits = [item for item in state.pending if not item.needs_person]
    if state.status in ("paused", "interrupted", "failed"):
        spared = ", except those that wait for a signal or a time" if waits else ""
        note(f"this prompt closes the session's {state.status} run, and any call that it had left{spared}")
    sys.exit(turns.once(agent, lambda: agent.run(input), flags, stream, as_json))


@click.command()
@_session
@_continue
@_meta
@with_flags(
    click.option(
        "--checkpoints/--no-checkpoints",
        default=None,
        help="Record the files at each step, for /rewind. Default: only in a git repository.",
    ),
    *RUNNING,
)
def chat(flags: Flags, session: str | None, latest: bool, meta: dict[str, str]) -> None:
    """Talk with an agent in the terminal."""
    if not (stdin.interactive() and sys.stdout.isatty()):
        raise click.UsageError("chat needs a terminal: in a script or a pipe, use `harness run`")
    from harness.cli import chatting, host, repl

    if flags.checkpoints is None and not flags.app:
        flags = replace(flags, checkpoints=_is_in_a_project(flags.workdir or "."))
    opener = host.Opener(flags)
    repl.converse(chatting.Chat(opener, opener.start(session, latest, values.parsed(meta))))


def _is_in_a_project(workdir: str) -> bool:
    """Any other folder, such as a home, may hold far too much to record unasked."""
    from resolvers import repository

    top = repository(Path(os.path.realpath(os.path.expanduser(workdir))))
    return (top / ".git").exists() and top != Path.home().resolve() and shutil.which("git") is not None


@click.command()
@session_id
@_stream
@as_json
@with_flags(CHECKPOINTS, *RUNNING)
def resume(flags: Flags, session_id: str, stream: bool, as_json: bool) -> None:
    """Carry on a paused, failed or interrupted run, or a call whose wait is over."""
    from harness.cli import host, turns

    agent = host.Opener(flags).open(session_id, create=False)
    sys.exit(turns.once(agent, lambda: agent.resume(allow_changes=flags.allow_changes), flags, stream, as_json))


COMMANDS = [chat, run, resume]
