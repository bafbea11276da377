"""Fitting a build's skills, agents and tools into their budgets, with the tools that reach what does not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from durable import AnyTool, toolbox
from harness.builtin import deferring, delegation
from harness.builtin.skills.library import Library
from harness.index.listing import Listing, fit_artifacts
from harness.options import Options
from prompt import Overflow
from resolvers import AgentDef


@dataclass(frozen=True)
class Index:
    """`listings` and `searches` are by "skills", "agents" and "tools". A search is its tool's name, or ""."""

    toolbox: dict[str, AnyTool]
    listings: dict[str, Listing]
    searches: dict[str, str]

    @classmethod
    def of(
        cls,
        options: Options,
        library: Library,
        agents: Mapping[str, AgentDef],
        host_tools: Sequence[AnyTool],
        skill_tools: Sequence[AnyTool],
    ) -> Self:
        of_skills = {tool.name for tool in skill_tools}
        listings = {
            "skills": library.listing if "skill" in of_skills else Listing(),
            "agents": fit_artifacts(agents, options.agent_budget),
            "tools": deferring.listing_of(host_tools, options),
        }
        searches = {"skills": "skill_search" if "skill_search" in of_skills else "", "agents": "", "tools": ""}
        taken = {*(tool.name for tool in (*options.tools, *host_tools)), *library.function_names}

        tools = deferring.within_budget(host_tools, listings["tools"])
        if listings["tools"].undescribed:
            search, dispatcher = deferring.reaching_tools(tools, options, taken)
            tools += [search, dispatcher]
            searches["tools"] = search.name
        tools += skill_tools
        if agents:
            tools.append(delegation.delegate)
        if listings["agents"].undescribed:
            search = delegation.search_tool(agents.values(), options.ranker, taken)
            tools.append(search)
            searches["agents"] = search.name
        return cls(toolbox(tools), listings, searches)

    def overflow(self, kind: str) -> Overflow | None:
        listing = self.listings[kind]
        return Overflow(listing.named, len(listing.unlisted), self.searches[kind]) if listing.undescribed else None
