"""One field of frontmatter, and what both of its readers need to know about keys and values."""

import re
from typing import Any, NamedTuple

from resolvers.diagnostics import BadFile

# The values of these keys are text, whatever they look like.
NAME_KEYS = ("name", "id")
DESCRIPTION_KEYS = ("description", "when")
TEXT_KEYS = (*NAME_KEYS, *DESCRIPTION_KEYS, "argument-hint")

# Patterns for each spelling of the keys that list an agent's tools.
GRANTING_KEY = r"(?:allow(?:ed)?[-_ ]?)?tools"
FORBIDDING_KEY = r"(?:disallow(?:ed)?|deny|denied|disabled|excluded?|blocked|forbidden)[-_ ]?tools"

# `key: ` at the start of a field. The key may be quoted.
KEY = re.compile(r"""(?P<quote>["']?)(?P<key>[A-Za-z_][\w.-]*)(?P=quote)[ \t]*:(?:\s+|$)""")

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SWITCHES = {**BOOLEANS, "1": True, "0": False}


class Field(NamedTuple):
    """The key is as written, the value is fit for JSON, and the line counts from the top of the file."""

    key: str
    value: Any
    line: int


def as_bool(value: object) -> bool | None:
    """A YAML boolean, quoted or not. None for anything else."""
    return _SWITCHES.get(str(value).strip().lower())


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def unclosed(line: int = 1) -> BadFile:
    return BadFile("unclosed-frontmatter", 'end the frontmatter with a "---" line', line)
