"""One search for skills, agents and tools: by words, or by the host's ranker."""

import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from durable import AnyTool, Tool, get_logger, in_thread, tool
from harness.index import words
from harness.index.candidates import Candidate, Ranker
from harness.index.examples import examples_of
from harness.index.listing import entry_line
from resolvers import AgentDef, Skill

logger = get_logger(__name__)
_RESULTS = 8


@dataclass(frozen=True, eq=False)
class SearchTool(Tool[..., Any]):
    """`skill_search`, `agent_search` or `tool_search`, under whatever name it has."""


@dataclass(frozen=True)
class Search:
    """`gather` is called at the first search, and may block. `show` words the keys that were found, if any."""

    gather: Callable[[], Iterable[Candidate]]
    show: Callable[[list[str]], str]
    ranker: Ranker | None

    def as_tool(self, name: str, description: str) -> AnyTool:
        function = self._answer_by_ranker if self.ranker else self._answer
        schema = _template()
        return SearchTool(
            name,
            description,
            schema.parameters,
            function,
            schema.validate,
            idempotent=True,
            read_only=True,
            preview=False,
        )

    def by_words(self, query: str) -> list[str]:
        return self._keys(query, words.rank(self._candidates, query, _RESULTS))

    def _answer(self, query: str) -> str:
        return self.show(self.by_words(query))

    async def _answer_by_ranker(self, query: str) -> str:
        try:
            ranked = await in_thread(self._start_ranking, query)
            if inspect.isawaitable(ranked):
                ranked = await ranked
            return self.show(await in_thread(self._keys, query, ranked))
        except Exception:  # Its outage must not put most of the agent's tools out of reach.
            logger.warning("ranker= failed, so this search goes by words", exc_info=True)
            return await in_thread(self._answer, query)

    def _start_ranking(self, query: str) -> Any:
        assert self.ranker
        return self.ranker(query, self._candidates)

    def _keys(self, query: str, ranked: Iterable[Candidate]) -> list[str]:
        """Names that the model has read in a list give just those entries, whatever else matches."""
        known = {candidate.key for candidate in self._candidates}
        asked = [name.strip() for name in query.split(",")]
        if known.issuperset(asked) and not query.isalpha():  # A plain word may as well be meant as a subject.
            return list(dict.fromkeys(asked))
        meant = _spelling(query)  # "get me" means get_me, whichever of its words a ranking skips.
        named = [candidate.key for candidate in self._candidates if meant and _spelling(candidate.key) == meant]
        keys = dict.fromkeys([query, *named, *(candidate.key for candidate in ranked)])
        return [key for key in keys if key in known][:_RESULTS]

    @cached_property
    def _candidates(self) -> tuple[Candidate, ...]:
        return tuple(self.gather())


def search_among(artifacts: Iterable[Skill | AgentDef], ranker: Ranker | None, if_none: str) -> Search:
    by_key = {artifact.key: artifact for artifact in artifacts}
    return Search(partial(_candidates_among, by_key), partial(_entries, by_key, if_none), ranker)


def free_name(name: str, taken: Container[str]) -> str:
    """The name for a tool that a build adds. One of the host's that has it already keeps it."""
    while name in taken:
        name = f"harness_{name}"
    return name


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def is_for_a_budget(name: str) -> bool:
    """Whether a build may add a tool of this name, only to reach what is past a budget."""
    return name.rpartition("harness_")[2] in ("tool_search", "tool_call", "agent_search", "skill_search")


def _entries(artifacts: Mapping[str, Skill | AgentDef], if_none: str, keys: list[str]) -> str:
    return "\n".join(entry_line(artifacts[key]) for key in keys) or if_none


def _candidates_among(artifacts: Mapping[str, Skill | AgentDef]) -> list[Candidate]:
    return [_candidate(artifact) for artifact in artifacts.values()]


def _candidate(artifact: Skill | AgentDef) -> Candidate:
    if isinstance(artifact, Skill):
        return Candidate("skill", artifact.key, artifact.description, examples_of(artifact), artifact.body)
    return Candidate("agent", artifact.key, artifact.description, examples_of(artifact), artifact.prompt)


@cache
def _template() -> AnyTool:
    @tool
    def search(query: str) -> None:
        """Only the schema is used.

        Args:
            query: A few words on the task and its subject, or exact names with commas between.
        """

    return search
