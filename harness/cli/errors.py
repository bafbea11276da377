"""An error as one line at a shell."""

import click

from durable import HarnessError, Remedy, SessionBusy, UsageError
from harness.cli.output import BUSY, FAILED, USAGE, line, note

# A remedy that is missing here is given in the library's words.
_AT_A_SHELL = {
    Remedy.LIST_SESSIONS: "`harness sessions` lists those in this store",
    Remedy.LIST_PENDING: "`harness show` lists those that do",
    Remedy.START_RUN: "start one with `harness run`",
    Remedy.SAY_OR_RESUME: "say something, or use `harness resume` to carry on without new input",
    Remedy.RESUME: "`harness resume` carries the run on",
    Remedy.ALLOW_CHANGES: "add what is missing, or pass --allow-changes",
    Remedy.SUPPLY: "put it back or name the --app that supplies it, or do without it by --allow-changes",
    Remedy.WITHHOLD: "`harness withhold ID ENTRY` hides an entry from the model",
    Remedy.NAME_WORKDIR: "pass that folder as --workdir to carry on there, or `--workdir .` to move the session here",
    Remedy.REPLACE_WORKDIR: "name another with --workdir",
    Remedy.CHOOSE_MODEL: "set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a model with --model or HARNESS_MODEL",
    Remedy.CHOOSE_ROLE: "--role takes the name of an agent definition",
}


def report(error: Exception) -> int:
    """Print the error, and give its exit code."""
    note(f"error: {line(_text(error))}")
    if isinstance(error, UsageError | click.UsageError):
        return USAGE
    if isinstance(error, SessionBusy):
        return BUSY
    return FAILED


def _text(error: Exception) -> str:
    match error:
        case click.ClickException():
            return error.format_message()
        case HarnessError(remedy=Remedy() as remedy) if remedy in _AT_A_SHELL:
            return f"{error.problem}: {_AT_A_SHELL[remedy]}"
        case HarnessError() | OSError() | ImportError():
            return str(error)
    return f"{type(error).__name__}: {error} (HARNESS_DEBUG=1 shows the traceback)"
