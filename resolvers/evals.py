"""A skill's test cases, which are in the JSON files of its `evals` folder."""

import posixpath
from collections.abc import Iterator, Sequence

from resolvers import bundle
from resolvers.artifacts import Skill
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.cases import FOLDER, Case, parse_cases
from resolvers.formats.checks import Check
from resolvers.formats.text import decode

__all__ = ["FOLDER", "Case", "Check", "read"]

_OTHER_FORMATS = (".yaml", ".yml", ".jsonl", ".toml", ".csv")


def read(skill: Skill) -> tuple[list[Case], list[Diagnostic]]:
    """The cases, in the order of their files, and a diagnostic for each file or case that is left out."""
    try:
        bundled = bundle.files(skill)
    except OSError as error:
        return [], [Diagnostic("unreadable", skill.source, 1, f"its {FOLDER} cannot be looked for: {error}")]
    by_file = {path: list(_in_file(skill, path, bundled)) for path in bundled if posixpath.dirname(path) == FOLDER}
    cases = [item for items in by_file.values() for item in items if isinstance(item, Case)]
    inputs = {path for case in cases for path in case.files.values()}
    found = [item for path, items in by_file.items() if path not in inputs for item in items]
    return [item for item in found if isinstance(item, Case)], [item for item in found if isinstance(item, Diagnostic)]


def _in_file(skill: Skill, path: str, bundled: Sequence[str]) -> Iterator[Case | Diagnostic]:
    source = f"{skill.dir or skill.key}/{path}"
    if path.lower().endswith(_OTHER_FORMATS):
        yield Diagnostic("no-cases", source, 1, "cases are read only from .json files: convert it", "warning")
    if not path.lower().endswith(".json"):
        return
    try:
        yield from parse_cases(decode(bundle.read(skill, path)), source, bundled)
    except OSError as error:
        yield Diagnostic("unreadable", source, 1, str(error))
    except BadFile as fault:
        may_be_another_tools = fault.code == "no-cases" and path != f"{FOLDER}/evals.json"
        yield fault.warning_at(source) if may_be_another_tools else fault.at(source)
