"""The `harness` command. The modules that declare commands import the library only once one runs."""

import io
import logging
import os
import signal
import sys
from typing import Any

import click

from harness.cli import project, records, services, talk
from harness.cli.output import BUSY, CANCELLED, FAILED, USAGE, SafeFormatter, line, note

# The library's errors speak to programmers. These are the same remedies at a shell.
_REMEDIES = {
    "sessions() lists": "`harness sessions` lists",
    "wait for a decision": "wait for a decision, which `harness show` lists",
    "resume(allow_changes=True)": "pass --allow-changes",
    "start one with run()": "start one with `harness run`",
    "call resume()": "use `harness resume`",
    "withhold() it": "hide it with `harness withhold ID ENTRY`",
    "you can withhold()": "`harness withhold ID ENTRY` can hide",
    "role=:": "--role:",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, BrokenPipeError):  # Click ends both quietly.
            raise
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(CANCELLED)
        except Exception as error:
            if os.environ.get("HARNESS_DEBUG"):
                raise
            ctx.exit(report(error))


def report(error: Exception) -> int:
    """Print an error as one line, and give its exit code."""
    from durable import HarnessError, SessionBusy, UsageError

    text = error.format_message() if isinstance(error, click.ClickException) else str(error)
    if not isinstance(error, click.ClickException | HarnessError | OSError | ImportError):
        text = f"{type(error).__name__}: {text} (HARNESS_DEBUG=1 shows the traceback)"
    for ours, theirs in _REMEDIES.items():
        text = text.replace(ours, theirs)
    note(f"error: {line(text)}")
    if isinstance(error, UsageError | click.UsageError):
        return USAGE
    return BUSY if isinstance(error, SessionBusy) else FAILED


@click.group(
    cls=_Commands,
    commands=[*talk.COMMANDS, *project.COMMANDS, *records.COMMANDS, *services.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="pigo-harness")
def main() -> None:
    """Run durable agents, compiled from your skills, agent definitions and AGENTS.md."""
    # An exit that unwinds closes the harness, which lets a tool finish and leaves the run resumable.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if logging.lastResort:  # Other libraries' warnings quote what they were given, such as a fetched PDF.
        logging.lastResort.setFormatter(SafeFormatter())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
