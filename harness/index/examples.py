"""The requests that an author has given as examples of what a skill or an agent is for."""

import json
from collections.abc import Iterator
from functools import lru_cache

from resolvers import AgentDef, Skill, bundle

_FIELDS = ("examples", "triggers")
_MOST = 50


def examples_of(artifact: Skill | AgentDef) -> tuple[str, ...]:
    """Those in its frontmatter, and in a skill's `evals` folder unless that is remote. This may read files."""
    places = [artifact.extra, artifact.metadata] if isinstance(artifact, Skill) else [artifact.extra]
    found = [query for fields in places for name in _FIELDS for query in _queries(fields.get(name))]
    if isinstance(artifact, Skill) and "://" not in (artifact.dir or ""):
        files_digest = bundle.digest(artifact)
        if files_digest or artifact.files:
            found += _in_evals(artifact, files_digest)
    return tuple(found[:_MOST])


@lru_cache(maxsize=4096)
def _in_evals(skill: Skill, files_digest: str) -> list[str]:
    """A file that cannot be read costs the search only its examples."""
    try:
        paths = [path for path in bundle.files(skill) if path.rpartition("/")[0] == "evals" and path.endswith(".json")]
    except OSError:
        return []
    found: list[str] = []
    for path in paths:
        try:
            cases = json.loads(bundle.read(skill, path))
        except (OSError, ValueError, RecursionError):
            continue
        if isinstance(cases, dict):
            cases = cases.get("evals")
        if isinstance(cases, list):
            found += _queries([case for case in cases if isinstance(case, dict)])
    return found


def _queries(cases: object) -> Iterator[str]:
    for case in cases if isinstance(cases, list) else [cases]:
        match case:
            case {"should_trigger": False}:
                continue
            case str(query) | {"query": str(query)} | {"prompt": str(query)}:
                yield query
