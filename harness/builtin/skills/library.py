"""The skills that one agent may use, and the tools that reach them."""

from dataclasses import replace
from functools import cache
from typing import Any

from durable import (
    AnyTool,
    Arguments,
    File,
    Message,
    RunContext,
    ToolContext,
    ToolError,
    ToolResult,
    UsageError,
    in_thread,
    text,
    tool,
)
from harness.builtin.skills import functions, loading, search
from harness.options import Options
from harness.roles import may_use, not_forbidden
from resolvers import AgentDef, Catalog, Diagnostic, Skill, UnknownName


class Library:
    """The tool list is fixed at the build, whichever skills are loaded later, so that requests only grow."""

    def __init__(self, skills: Catalog[Skill], role: AgentDef | None, options: Options) -> None:
        self.usable = Catalog(skill for skill in skills.values() if may_use(role, skill))
        self.offered = Catalog(skill for skill in self.usable.values() if not skill.disable_model_invocation)
        self.diagnostics: list[Diagnostic] = []
        self.function_names: set[str] = set()
        self.functions: dict[str, dict[str, AnyTool]] = {}
        for skill in skills.values():
            if skill.code is not None or skill.functions:
                self._add_functions(skill, role, options.allow_tools)
        pinned = [_named(skills, name, "pin_skills").key for name in options.pin_skills]
        wanted = set(role.skills or ()) if role else set()
        self.given = {key: skill for key, skill in self.offered.items() if key in wanted or skill.name in wanted}
        self.listed = _index(
            {key: s for key, s in self.offered.items() if key not in self.given}, pinned, options.skill_budget
        )
        self.unlisted = len(self.offered) - len(self.given) - len(self.listed)

    def _add_functions(self, skill: Skill, role: AgentDef | None, allowed: frozenset[str] | None) -> None:
        found, problem = functions.of(skill)
        self.diagnostics += [problem] if problem else []
        self.function_names |= found.keys()
        names = not_forbidden(role, found)
        kept = {name: found[name] for name in names if allowed is None or name in allowed}
        if kept and skill.key in self.usable:
            self.functions[skill.key] = kept

    def tools(self) -> list[AnyTool]:
        """Only those that have something to offer."""
        tools: list[AnyTool] = []
        if len(self.offered) > len(self.given) or any(skill.dir for skill in self.usable.values()):
            tools.append(replace(_template("skill"), function=self.skill))
        if self.unlisted:
            tools.append(replace(_template("skill_search"), function=self.skill_search))
        if self.functions:
            tools.append(replace(_template("skill_call"), route=self._route))
        return tools

    async def skill(self, ctx: ToolContext, name: str, file: str = "") -> ToolResult | str | File:
        """Load a skill's instructions.

        Args:
            name: A name from the list of skills.
            file: Only to read a file that a loaded skill lists.
        """
        skill = self._find(ctx.run, name)
        if file.strip() and file.strip().lower() != "skill.md":
            try:
                return await in_thread(loading.read, skill, file.strip())
            except ToolError:
                if loading.pin(skill) in ctx.run.log.pins:  # Otherwise the path was a guess, and the skill lists them.
                    raise
        if loading.in_view(ctx.run.log, loading.pin(skill), heading := loading.heading(skill)):
            return f"The skill {skill.key!r} is already loaded, above. Follow it."
        appendix = await in_thread(loading.appendix, skill, self.functions.get(skill.key, {}))
        return ToolResult((heading + appendix,), pin=loading.pin(skill))

    def skill_search(self, query: str) -> str:
        """Find skills for a task, among all of them, listed or not.

        Args:
            query: A few words on the task, naming its tools and subject.
        """
        return _lines(search.rank(self.offered, query)) or "No skill matches. Try other words, or go on without one."

    def skill_call(self, function: str, arguments: dict[str, Any], skill: str = "") -> None:
        """Call a function of a loaded skill.

        Args:
            function: The function's name.
            arguments: Its arguments, by the schema that came with the skill.
            skill: Only if two loaded skills have a function of that name.
        """

    def invoke(self, name: str, arguments: str) -> list[Message]:
        """The skill's text for the model, and one line for the transcript."""
        skill = _named(self.usable, name, "skill")
        return [self._loaded(skill, arguments), text(f"/{skill.key} {arguments}".strip())]

    def named(self) -> list[Message]:
        """The skills that the role lists, loaded. One that does not exist is for `harness check` to report."""
        return [self._loaded(skill) for skill in self.given.values()]

    def _loaded(self, skill: Skill, arguments: str | None = None) -> Message:
        body = loading.heading(skill, arguments) + loading.appendix(skill, self.functions.get(skill.key, {}))
        return text(body, injection="meta", pin=loading.pin(skill))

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
            if owner := next((key for key, functions in self.functions.items() if name in functions), None):
                raise ToolError(f"{name} is a function of the skill {owner!r}: call it with skill_call.") from None
            likely = search.rank(self.offered, name) or list(self.listed.values())[:10]
            raise ToolError(f"{error}. Choose by what the task needs:\n{_lines(likely)}") from None

    def _route(self, run: RunContext, values: Arguments) -> tuple[AnyTool, Arguments]:
        name = values["function"]
        loaded = {key for key in self.functions if loading.pin(self.usable[key]) in run.log.pins}
        owners = [
            key for key, known in self.functions.items() if name in known and (key in loaded or key in self.offered)
        ]
        meant = [key for key in owners if values["skill"] in (key, self.usable[key].name)] or owners
        match [key for key in meant if key in loaded]:
            case [key]:
                return self.functions[key][name], values["arguments"]
            case [_, *_] as several:
                raise ToolError(
                    f"Several loaded skills have {name}. Give one of them as `skill`: {', '.join(several)}."
                )
        if meant:
            raise ToolError(f"Load the skill {meant[0]!r} with the skill tool first: it says how to call {name}.")
        known = ", ".join(function for key in self.functions if key in loaded for function in self.functions[key])
        raise ToolError(f"There is no function {name!r}. The loaded skills have: {known or 'none'}.")


@cache
def _template(name: str) -> AnyTool:
    """A method's schema, worked out once and not at every build."""
    return tool(getattr(Library.__new__(Library), name), idempotent=True, read_only=True)


def _lines(skills: list[Skill]) -> str:
    return "\n".join(f"- {skill.key}: {' '.join(skill.description.split())}" for skill in skills)


def _named(skills: Catalog[Skill], name: str, option: str) -> Skill:
    try:
        return skills.find(name)
    except UnknownName as error:
        raise UsageError(f"{option}: {error}") from None


def _index(skills: dict[str, Skill], pinned: list[str], budget: int) -> dict[str, Skill]:
    """The pinned skills, then whole entries while they fit, starting from the highest source."""
    chosen = set()
    for key in dict.fromkeys((*pinned, *reversed(list(skills)))):
        if skill := skills.get(key):
            size = len(f"- {key}: {skill.description}\n".encode(errors="replace"))
            if size <= budget or key in pinned:
                chosen.add(key)
                budget -= size
    return {key: skill for key, skill in skills.items() if key in chosen}
