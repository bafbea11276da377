"""The `harness` command. The modules that declare commands import the library only once one runs."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

import click

from harness.cli import evaluating, listings, project, records, replaying, services, talk, trusting
from harness.cli.output import CANCELLED, SafeFormatter

__all__ = ["main"]
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # At Python's default, collecting takes a seventh of the time to start.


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
            from harness.cli.errors import report

            ctx.exit(report(error))


@click.group(
    cls=_Commands,
    commands=[
        *talk.COMMANDS,
        *project.COMMANDS,
        *evaluating.COMMANDS,
        *trusting.COMMANDS,
        *replaying.COMMANDS,
        *listings.COMMANDS,
        *records.COMMANDS,
        *services.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="pigo-harness")
def main() -> None:
    """Run durable agents, compiled from your skills, agent definitions and AGENTS.md."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # An exit that unwinds closes the harness, which lets a tool finish and leaves the run resumable.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if logging.lastResort:  # Other libraries' warnings quote what they were given, such as a fetched PDF.
        logging.lastResort.setFormatter(SafeFormatter())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
