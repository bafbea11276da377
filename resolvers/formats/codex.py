"""Codex's own files: an agent in TOML, and the settings that it keeps beside a skill."""

import json
import re

from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import frontmatter
from resolvers.formats.fields import Field, as_bool
from resolvers.formats.frontmatter import Parts

_SWITCH = "allow_implicit_invocation"
_LINE_IN_ERROR = re.compile(r"at line (\d+)")
_KEY_AT_START = re.compile(r"""[ \t]*\[*["']?([\w-]+)["']?[ \t]*[=.\]]""")


def parse_toml(text: str) -> Parts:
    """The top-level keys of a TOML file, as if they were frontmatter. Raises `BadFile`."""
    import tomllib

    try:
        table = json.loads(json.dumps(tomllib.loads(text), default=str))  # JSON has no dates.
    except (ValueError, RecursionError) as error:
        line = _LINE_IN_ERROR.search(str(error))
        raise BadFile("invalid-toml", f"correct it: {error}", int(line[1]) if line else 1) from None
    lines: dict[str, int] = {}
    for number, written in enumerate(text.split("\n"), start=1):
        if key := _KEY_AT_START.match(written):
            lines.setdefault(key[1], number)
    return Parts([Field(key, value, lines.get(key, 1)) for key, value in table.items()], body="")


def read_policy(text: str, source: str) -> tuple[bool, list[Diagnostic]]:
    """Whether `agents/openai.yaml` keeps the model from choosing the skill, and its warnings. In doubt, it does."""
    from resolvers.formats import strict

    try:
        fields = strict.read(text[: frontmatter.MAX_HEADER].split("\n"), first_line=1)
    except (strict.NotYaml, BadFile) as error:
        is_hidden = _SWITCH in text
        effect = "only a person can load the skill" if is_hidden else "it is not read"
        return is_hidden, [
            Diagnostic("invalid-yaml", source, error.line, f"correct it: until then {effect}", "warning")
        ]

    is_hidden = False
    warnings = []
    for field in fields:
        if field.key == "policy" and _SWITCH in str(field.value):
            is_hidden = not (isinstance(field.value, dict) and as_bool(field.value.get(_SWITCH)))
        elif field.key == "dependencies" and field.value:
            fix = '"dependencies" is not applied: give the harness the tools that the skill needs'
            warnings.append(Diagnostic("unsupported-field", source, field.line, fix, "warning"))
    return is_hidden, warnings
