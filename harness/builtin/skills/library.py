"""The skills that one agent may use."""

from collections.abc import Sequence

from durable import Agent, AnyTool, Log, Message, UsageError
from harness.builtin.skills import commands, forking, functions, loading
from harness.builtin.skills.placeholders import Placeholders
from harness.builtin.skills.requests import request_for
from harness.builtin.skills.tools import tools_for
from harness.index.listing import fit_artifacts
from harness.index.search import search_among
from harness.options import Options
from harness.roles import may_use, not_forbidden, tools_of
from harness.workdir.site import site_among
from resolvers import AgentDef, Catalog, Diagnostic, Skill, UnknownName

_NO_MATCH = "No skill matches. Try other words, or go on without one."


class Library:
    """It is fixed at the build. Which of its skills are loaded is in each session's log."""

    def __init__(self, skills: Catalog[Skill], role: AgentDef | None, options: Options) -> None:
        self.usable = Catalog(skill for skill in skills.values() if may_use(role, skill))
        """Those that the user may load."""
        self.offered = Catalog(skill for skill in self.usable.values() if not skill.disable_model_invocation)
        """Those that the model may load."""
        self.given = _named_by(role, self.offered)
        """Those that are loaded from the start."""

        others = {key: skill for key, skill in self.offered.items() if key not in self.given}
        pinned = [_find(skills, name, "pin_skills").key for name in options.pin_skills]
        self.for_paths: list[Skill] = []
        """Those that are kept out of the index until a tool touches one of their files."""
        if any(tool.paths for tool in options.tools):
            self.for_paths = [
                others.pop(key) for key, skill in list(others.items()) if skill.paths and key not in pinned
            ]
        self.listing = fit_artifacts(others, options.skill_budget, pinned)
        """How the prompt lists the rest."""
        self.search = search_among(self.offered.values(), options.ranker, _NO_MATCH)
        self.asks_first = options.choose_skills
        """Whether the model is asked in words which skill it needs."""

        self.functions: dict[str, dict[str, AnyTool]] = {}
        """What the agent may call, by the skill's key and then by name."""
        self.function_names: set[str] = set()
        """Those of every skill's functions, allowed or not."""
        self.diagnostics: list[Diagnostic] = []
        for skill in skills.values():
            if skill.code is not None or skill.functions:
                self._add_functions(skill, role, options.allow_tools)
            if not skill.trusted and skill.commands:
                self.diagnostics.append(commands.untrusted(skill))
            if skill.fork:
                self.diagnostics += forking.idle_model(skill, options)

        self._is_remote = bool(skills) and site_among(options.tools) is not None
        self.acting = [skill for skill in self.usable.values() if skill.fork or skill.trusted or self._is_remote]
        """Those that may run a sub-agent or commands when they are loaded, or be copied to a remote workspace."""
        self._may_use_the_shell = bool(self.acting) and _may_use_the_shell(role, options)

    def tools(self) -> list[AnyTool]:
        """The tools through which the model reaches these skills."""
        return tools_for(self)

    def invoke(self, name: str, arguments: str, agent: Agent) -> list[Message]:
        """The skill for the model, and one line for the transcript."""
        skill = _find(self.usable, name, "skill")
        if not skill.user_invocable:
            raise UsageError(f'only the model can load the skill {skill.key!r}: it says "user-invocable: false"')
        if self.is_forked(skill) and "skill" not in agent.tools:
            raise UsageError(
                f"the skill {skill.key!r} runs in a sub-agent, which needs the tool that this role forbids"
            )
        return [self.input_for(Placeholders(skill, arguments, agent), agent), loading.as_typed(skill, arguments)]

    def input_for(self, values: Placeholders, agent: Agent) -> Message:
        """The skill's text, or a request for it if loading it does more than read."""
        skill = values.skill
        needs_a_run = self._is_remote and not values.is_remote
        if "skill" in agent.tools and (self.is_forked(skill) or self.runs_commands(skill) or needs_a_run):
            return request_for(skill, values.arguments)
        return self.as_message(values, self.without_running(skill))

    def text_of(self, values: Placeholders, outputs: Sequence[str]) -> str:
        """All that loading a skill gives the model. This lists its files, so it may block."""
        skill = values.skill
        return loading.heading(values, outputs) + loading.appendix(values, self.functions.get(skill.key, {}))

    def as_message(self, values: Placeholders, outputs: Sequence[str]) -> Message:
        return Message((self.text_of(values, outputs),), "meta", pin=loading.pin(values.skill), foldable=True)

    def is_open(self, log: Log, skill: Skill) -> bool:
        """Whether the model may use the skill in this session: it is offered, or the user has loaded it."""
        return skill.key in self.offered or loading.was_loaded(log, skill)

    def is_forked(self, skill: Skill) -> bool:
        """An agent that starts with a skill is the one to carry it out."""
        return skill.fork and skill.key not in self.given

    def runs_commands(self, skill: Skill) -> bool:
        return skill.trusted and self._may_use_the_shell and bool(skill.commands)

    def without_running(self, skill: Skill) -> list[str]:
        """What the model reads in place of the output of commands that are not run."""
        why = "this agent may not run it" if skill.trusted else "the skill's source is not trusted"
        return commands.not_run(skill, why)

    def _add_functions(self, skill: Skill, role: AgentDef | None, allowed: frozenset[str] | None) -> None:
        found, problem = functions.of(skill)
        if problem:
            self.diagnostics.append(problem)
        self.function_names.update(found)
        names = not_forbidden(role, found)
        kept = {name: found[name] for name in names if allowed is None or name in allowed}
        if kept and skill.key in self.usable:
            self.functions[skill.key] = kept


def _find(skills: Catalog[Skill], name: str, option: str) -> Skill:
    try:
        return skills.find(name)
    except UnknownName as error:
        raise UsageError(f"{option}: {error}") from None


def _may_use_the_shell(role: AgentDef | None, options: Options) -> bool:
    """The host need not offer the tool, unless a role lists its tools: its scopes bind only tools that exist."""
    if options.allow_tools is not None and "shell" not in options.allow_tools:
        return False
    is_listed = role is not None and role.tools is not None
    return "shell" in tools_of(role, options.tools if is_listed else ["shell"])


def _named_by(role: AgentDef | None, skills: Catalog[Skill]) -> dict[str, Skill]:
    if role is None or not role.skills:
        return {}
    return {key: skill for key, skill in skills.items() if key in role.skills or skill.name in role.skills}
