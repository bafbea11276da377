"""The skills that one agent may use, and the tools that reach them."""

import asyncio
from dataclasses import replace
from functools import cache
from typing import Any

from durable import File, Message, RunContext, ToolContext, ToolError, ToolResult, UsageError, text
from durable.tools import AnyTool, Arguments, tool
from harness import roles
from harness.options import Options
from harness.skills import functions, loading, search
from resolvers import AgentDef, Catalog, Diagnostic, Skill, UnknownName


class Library:
    """The tool list is fixed at the build, whichever skills are loaded later, so that requests only grow."""

    def __init__(self, skills: Catalog[Skill], role: AgentDef | None, options: Options) -> None:
        self.usable = Catalog(skill for skill in skills.values() if roles.may_use(role, skill))
        self.offered = Catalog(skill for skill in self.usable.values() if not skill.disable_model_invocation)
        self.diagnostics: list[Diagnostic] = []
        self.function_names: set[str] = set()
        self.functions: dict[str, dict[str, AnyTool]] = {}
        for skill in skills.values():
            if skill.code is not None or skill.functions:
                self._add_functions(skill, role, options.allow_tools)
        pinned = [_named(skills, name, "pin_skills").key for name in options.pin_skills]
        self.listed = _index(self.offered, pinned, options.skill_budget)
        self.unlisted = len(self.offered) - len(self.listed)

    def _add_functions(self, skill: Skill, role: AgentDef | None, allowed: frozenset[str] | None) -> None:
        found, problem = functions.of(skill)
        self.diagnostics += [problem] if problem else []
        self.function_names |= found.keys()
        # A role that may use the skill may call its functions, unless it forbids them by name.
        names = roles.tools_of(role.model_copy(update={"tools": None}) if role else None, found)
        kept = {name: found[name] for name in names if allowed is None or name in allowed}
        if kept and skill.key in self.usable:
            self.functions[skill.key] = kept

    def tools(self) -> list[AnyTool]:
        """Only those that have something to offer."""
        tools: list[AnyTool] = []
        if self.offered or any(skill.dir for skill in self.usable.values()):
            tools.append(replace(_template("skill"), function=self.skill))
        if self.unlisted:
            tools.append(replace(_template("skill_search"), function=self.skill_search))
        if self.functions:
            tools.append(replace(_template("skill_call"), route=self._route))
        return tools

    async def skill(self, ctx: ToolContext, name: str, file: str = "") -> ToolResult | str | File:
        """Load a skill's instructions.

        Args:
            name: The skill's name.
            file: Leave empty. Once the skill is loaded, the path of one of its files, to read that.
        """
        skill = self._find(ctx.run, name)
        if file.strip() and file.strip().lower() != "skill.md":
            return await asyncio.to_thread(loading.read, skill, file.strip())
        if loading.in_view(ctx.run.log, loading.pin(skill), heading := loading.heading(skill)):
            return f"The skill {skill.key!r} is already loaded, above. Follow it."
        appendix = await asyncio.to_thread(loading.appendix, skill, self.functions.get(skill.key, {}))
        return ToolResult((heading + appendix,), pin=loading.pin(skill))

    def skill_search(self, query: str) -> str:
        """Find skills for a task, among all of them, listed or not.

        Args:
            query: A few words on the task, naming its tools and subject.
        """
        found = (f"- {skill.key}: {' '.join(skill.description.split())}" for skill in search.rank(self.offered, query))
        return "\n".join(found) or "No skill matches. Try other words, or go on without one."

    def skill_call(self, skill: str, function: str, arguments: dict[str, Any] = {}) -> None:  # noqa: B006
        """Call a function of a skill that you have loaded.

        Args:
            skill: The skill's name.
            function: The function's name.
            arguments: Its arguments, by the schema that came with the skill.
        """

    def invoke(self, name: str, arguments: str) -> list[Message]:
        """The skill's text for the model, and one line for the transcript."""
        skill = _named(self.usable, name, "skill")
        body = loading.heading(skill, arguments) + loading.appendix(skill, self.functions.get(skill.key, {}))
        return [text(body, injection="meta", pin=loading.pin(skill)), text(f"/{skill.key} {arguments}".strip())]

    def _find(self, run: RunContext, name: str) -> Skill:
        """A skill that is offered to the model, or that the user has loaded."""
        try:
            if loading.pin(skill := self.usable.find(name)) in run.log.pins:
                return skill
        except UnknownName:
            pass
        try:
            return self.offered.find(name)
        except UnknownName as error:
            raise ToolError(str(error)) from None

    def _route(self, run: RunContext, values: Arguments) -> tuple[AnyTool, Arguments]:
        skill = self._find(run, values["skill"])
        if loading.pin(skill) not in run.log.pins:
            raise ToolError(
                f"Load the skill {skill.key!r} with the skill tool first: it says how to call its functions."
            )
        known = self.functions.get(skill.key, {})
        if values["function"] not in known:
            raise ToolError(
                f"Skill {skill.key!r} has no function {values['function']!r}. It has: {', '.join(known) or 'none'}."
            )
        return known[values["function"]], values["arguments"]


@cache
def _template(name: str) -> AnyTool:
    """A method's schema, worked out once and not at every build."""
    return tool(getattr(Library.__new__(Library), name), idempotent=True, read_only=True)


def _named(skills: Catalog[Skill], name: str, option: str) -> Skill:
    try:
        return skills.find(name)
    except UnknownName as error:
        raise UsageError(f"{option}: {error}") from None


def _index(skills: Catalog[Skill], pinned: list[str], budget: int) -> dict[str, Skill]:
    """The pinned skills, then whole entries while they fit, starting from the highest source."""
    chosen = set()
    for key in dict.fromkeys((*pinned, *reversed(list(skills)))):
        if skill := skills.get(key):
            size = len(f"- {key}: {skill.description}\n".encode(errors="replace"))
            if size <= budget or key in pinned:
                chosen.add(key)
                budget -= size
    return {key: skill for key, skill in skills.items() if key in chosen}
