"""The command that shows what a project's files would run, and records that a person accepts it."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli import stdin
from harness.cli.flags import APP, PROJECT, Flags, with_flags
from harness.cli.output import finding, note, say, table

if TYPE_CHECKING:
    from harness.trust import Request
    from resolvers import Artifact


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Accept without being asked.")
@click.option("--revoke", is_flag=True, help="Withdraw the trust in these files.")
@with_flags(*PROJECT, APP)
def trust(flags: Flags, revoke: bool) -> None:
    """Review the hooks, MCP servers, allow rules and skill code here, and let them run until they change."""
    from harness.cli import host
    from harness.trust import TrustFile

    options = host.for_project(flags).options
    if options.trust_file is None:
        raise click.UsageError("this harness decides by itself what it trusts: give it a trust_file=, or trusted=True")
    record = TrustFile(options.trust_file)
    workdir = options.sources_in or os.path.abspath(os.path.expanduser(flags.workdir or options.workdir or "."))
    requests = record.requests(options.sources, Path(workdir))
    if revoke:
        known = list(filter(record.knows, requests))
        record.revoke(known)
        say(f"Files that are no longer trusted: {len(known)}")
        return
    for request in requests:
        _show(request, "trusted" if record.accepts(request) else "changed" if record.knows(request) else "new")
    waiting = [request for request in requests if not record.accepts(request)]
    if faults := record.faults(options.sources, Path(workdir)):
        for fault in faults:
            note(finding(fault))
        raise click.ClickException("nothing was trusted: a rule or guard cannot be read, so mend it first")
    if not waiting:
        say("All of this is trusted." if requests else "Nothing here needs trust.")
        return
    if not flags.yes and not stdin.interactive():
        raise click.UsageError("nothing was trusted: run this in a terminal, or pass --yes")
    if flags.yes or click.confirm("These will run with your own rights. Trust them?"):
        record.accept(waiting)
        say(f"Files that are now trusted, until they change: {len(waiting)}")


def _show(request: "Request", state: str) -> None:
    table([(request.source, f"({state})")])
    rows = [row for item in request.items for row in _rows(item)]
    table([*rows, *(("script", path) for path in request.scripts)], "  ")


def _rows(item: "Artifact") -> Iterator[tuple[str, str]]:
    from resolvers import Hook, Permission, Server, Skill

    match item:
        case Hook():
            yield item.title, item.command if item.args is None else shlex.join([item.command, *item.args])
        case Server():
            yield item.title, item.url or shlex.join(item.command)
            yield from (("  with", f"{name}={value}") for name, value in (item.env | item.headers).items())
            if item.cwd:
                yield "  in", item.cwd
        case Permission():
            yield "allow", item.rule
        case Skill():
            if item.code is not None:
                yield f"code of {item.key}", f"{item.dir}/impl.py"
            yield from ((f"shell in {item.key}", command) for command in item.commands)


COMMANDS = [trust]
