"""The shell commands that a skill's body holds, whose output is to take their place."""

import re
from typing import NamedTuple

_COMMAND = re.compile(r"```!(?P<block>[^`]*+(?:`(?!``)[^`]*+)*+)```|(?<!\S)!`(?P<line>[^`\n]+)`")


class Command(NamedTuple):
    """`` !`script` `` or a fenced block that opens with `!`, and where in the body it starts and ends."""

    script: str
    start: int
    end: int


def commands_in(body: str) -> tuple[Command, ...]:
    if "!" not in body or ("!`" not in body and "```!" not in body):  # The first test is by far the quickest.
        return ()
    found = [
        Command((match["block"] or match["line"] or "").strip(), *match.span()) for match in _COMMAND.finditer(body)
    ]
    return tuple(command for command in found if command.script)
