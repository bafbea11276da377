"""The requests that an author has given as examples of what a skill or an agent is for."""

from collections.abc import Iterator
from functools import lru_cache

import resolvers
from resolvers import AgentDef, Skill, bundle

_FIELDS = ("examples", "triggers")
_MOST = 50


def examples_of(artifact: Skill | AgentDef) -> tuple[str, ...]:
    """Those in its frontmatter, and in a skill's `evals` folder unless that is remote. This may read files."""
    found = in_frontmatter(artifact)
    if isinstance(artifact, Skill) and "://" not in (artifact.dir or ""):
        cases_digest = bundle.cases_digest(artifact)
        if cases_digest or artifact.files:
            found += _in_evals(artifact, cases_digest + bundle.digest(artifact))
    return found[:_MOST]


def in_frontmatter(artifact: Skill | AgentDef) -> tuple[str, ...]:
    places = [artifact.extra, artifact.metadata] if isinstance(artifact, Skill) else [artifact.extra]
    return tuple(query for fields in places for name in _FIELDS for query in _queries(fields.get(name)))


@lru_cache(maxsize=4096)
def _in_evals(skill: Skill, files_digest: str) -> tuple[str, ...]:
    """A file that cannot be read costs the search only its examples."""
    cases, _ = resolvers.evals.read(skill)
    return tuple(case.prompt for case in cases if case.should_trigger is not False)


def _queries(cases: object) -> Iterator[str]:
    for case in cases if isinstance(cases, list) else [cases]:
        match case:
            case {"should_trigger": False}:
                continue
            case str(query) | {"query": str(query)} | {"prompt": str(query)}:
                yield query
