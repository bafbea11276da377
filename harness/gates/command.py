"""A test suite or a linter as a gate."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from durable import RunContext, ToolError, UsageError
from harness.gates.middleware import Gate
from harness.gates.report import Failure
from harness.tools.shell import Sandboxing, Shell

# Progress is measured by the count, so each failing test or finding has to be a failure of its own.
_FINDINGS = (
    r"^(?:FAILED|ERROR) (?P<subject>[^\s(].*?)(?: - (?P<fix>.*))?$",  # pytest
    r"^(?:FAIL|ERROR): (?P<subject>\w+ \(.*\))$",  # unittest
    r"^(?: *--> )?(?P<subject>[^\s:]+\.\w+):(?P<fix>\d+:(?! note:).*)$",  # compilers and linters
)
_DETAIL_CHARS = 4000


def command(
    line: str | Sequence[str],
    *,
    timeout: float = 300,
    pattern: str | None = None,
    sandbox: Sandboxing = False,
    env: Iterable[str] | Mapping[str, str] = (),
) -> Gate:
    """Passes when the command exits with 0. It runs in the workdir, with the bounds of the `shell` tool.

    Each line of output that matches `pattern`, with the groups `subject` and perhaps `code` and `fix`, is one failure.
    """
    script, runner = line if isinstance(line, str) else shlex.join(line), Shell(sandbox, timeout, env)
    patterns = [re.compile(item, re.MULTILINE) for item in ([pattern] if pattern else _FINDINGS)]
    if not script.strip() or "subject" not in patterns[0].groupindex:
        raise UsageError("command() takes a command line, and a pattern= needs the group (?P<subject>...)")

    async def gate(run: RunContext) -> list[Failure]:
        try:
            code, output = await runner.run(run, script, timeout)
        except ToolError as error:
            fix = f"make it run, and end within {timeout:g} seconds"
            return [Failure("command-unfinished", script, fix, detail=str(error)[-_DETAIL_CHARS:])]
        if code == 0:
            return []
        readings = ([match.groupdict() for match in pattern.finditer(output)] for pattern in patterns)
        found = next(filter(None, readings), [dict[str, str]()])
        return [
            Failure(
                item.get("code") or "command-failed",
                item.get("subject") or script,
                (item.get("fix") or "make it pass")[:300],
                detail=output[-_DETAIL_CHARS:] if item is found[0] else "",
            )
            for item in found
        ]

    return gate
