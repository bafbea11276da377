"""A test suite or a linter as a gate."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from durable import RunContext, ToolError, UsageError, in_thread
from harness.gates.findings import KNOWN_FORMS, Scanner
from harness.gates.middleware import Gate
from harness.gates.report import Failure
from harness.tools.shell import Sandboxing, Shell

_FAILED = "command-failed"
_DEFAULT_FIX = "make it pass"
_FIX_CHARS = 300
_DETAIL_CHARS = 4000


def command(
    line: str | Sequence[str],
    *,
    timeout: float = 300,
    pattern: str | None = None,
    sandbox: Sandboxing | None = None,
    env: Iterable[str] | Mapping[str, str] = (),
) -> Gate:
    """Passes when the command exits with 0. It runs in the workdir, with the bounds and sandbox of the `shell` tool.

    Each line of output that matches `pattern`, with the groups `subject` and perhaps `code` and `fix`, is one failure.
    """
    script = line if isinstance(line, str) else shlex.join(line)
    shell = Shell(sandbox, timeout, env)
    forms = [pattern] if pattern else KNOWN_FORMS
    try:
        patterns = [re.compile(form, re.MULTILINE) for form in forms]
    except re.error as error:
        raise UsageError(f"command(pattern=) takes a regular expression, and {pattern!r} is none: {error}") from None
    if not script.strip() or "subject" not in patterns[0].groupindex:
        raise UsageError("command() takes a command line, and a pattern= needs the group (?P<subject>...)")

    async def gate(run: RunContext) -> list[Failure]:
        scanner = Scanner(patterns)
        try:
            code, output = await shell.run(run, script, timeout, scanner.feed)
        except ToolError as error:
            fix = f"make it run, and end within {timeout:g} seconds"
            return [Failure("command-unfinished", script, fix, detail=str(error)[-_DETAIL_CHARS:], count=None)]
        if code == 0:
            return []
        first, *rest = await in_thread(_failures, scanner, script)
        return [replace(first, detail=output[-_DETAIL_CHARS:]), *rest]

    return gate


def _failures(scanner: Scanner, script: str) -> list[Failure]:
    """Progress is measured by the count, so each failing test or finding is a failure of its own."""
    findings = scanner.finish()
    if findings is None:
        return [Failure(_FAILED, script, _DEFAULT_FIX, count=None)]
    failures = [_failure(groups, script) for groups in findings.kept]
    unlisted = findings.count - len(failures)
    if unlisted:
        failures.append(Failure(_FAILED, script, f"fix the {unlisted:,} further findings", count=unlisted))
    return failures


def _failure(groups: Mapping[str, str], script: str) -> Failure:
    code = groups.get("code") or _FAILED
    fix = groups.get("fix", "")[:_FIX_CHARS] or _DEFAULT_FIX
    if groups.get("unrun"):
        return Failure(code, groups["unrun"], fix, count=None)
    return Failure(code, groups["subject"] or script, fix)
