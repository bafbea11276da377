"""Recognising a skill or an agent in the name of a call."""

import re
from collections.abc import Iterable

from resolvers import AgentDef, Skill


def spelling(called: str, artifacts: Iterable[Skill | AgentDef]) -> str | None:
    """The key or name of the one artifact that is meant, if any. A model writes `cash-flow` as `cash_flow` too."""
    artifacts = list(artifacts)
    if any(artifact.key == called for artifact in artifacts):
        return called
    wanted = _as_identifier(called)
    found = []
    for artifact in artifacts:
        if _as_identifier(artifact.key) == wanted:
            found.append(artifact.key)
        elif _as_identifier(artifact.name) == wanted:
            found.append(artifact.name)
    return found[0] if len(found) == 1 else None


def _as_identifier(name: str) -> str:
    return re.sub(r"\W", "_", name).casefold()
