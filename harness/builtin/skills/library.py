"""The skills that one agent may use."""

from durable import AnyTool, Log, Message, UsageError, text
from harness.builtin.skills import functions, loading
from harness.builtin.skills.tools import tools_for
from harness.options import Options
from harness.roles import may_use, not_forbidden
from resolvers import AgentDef, Catalog, Diagnostic, Skill, UnknownName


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
        self.listed = _index(others, pinned, options.skill_budget)
        """Those in the prompt's index."""
        self.unlisted = len(others) - len(self.listed)

        self.functions: dict[str, dict[str, AnyTool]] = {}
        """What the agent may call, by the skill's key and then by name."""
        self.function_names: set[str] = set()
        """Those of every skill's functions, allowed or not."""
        self.diagnostics: list[Diagnostic] = []
        for skill in skills.values():
            if skill.code is not None or skill.functions:
                self._add_functions(skill, role, options.allow_tools)

    def tools(self) -> list[AnyTool]:
        """The tools through which the model reaches these skills."""
        return tools_for(self)

    def invoke(self, name: str, arguments: str) -> list[Message]:
        """The skill's text for the model, and one line for the transcript."""
        skill = _find(self.usable, name, "skill")
        return [self._as_message(skill, arguments), text(f"/{skill.key} {arguments}".strip())]

    def preloaded(self) -> list[Message]:
        """The skills that the role lists. One that does not exist is for `harness check` to report."""
        return [self._as_message(skill) for skill in self.given.values()]

    def text_of(self, skill: Skill, arguments: str | None = None) -> str:
        """All that loading the skill gives the model. This lists its files, so it may block."""
        return loading.heading(skill, arguments) + loading.appendix(skill, self.functions.get(skill.key, {}))

    def is_open(self, log: Log, skill: Skill) -> bool:
        """Whether the model may use the skill in this session: it is offered, or the user has loaded it."""
        return skill.key in self.offered or loading.was_loaded(log, skill)

    def _as_message(self, skill: Skill, arguments: str | None = None) -> Message:
        return Message((self.text_of(skill, arguments),), "meta", pin=loading.pin(skill), foldable=True)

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


def _named_by(role: AgentDef | None, skills: Catalog[Skill]) -> dict[str, Skill]:
    if role is None or not role.skills:
        return {}
    return {key: skill for key, skill in skills.items() if key in role.skills or skill.name in role.skills}


def _index(skills: dict[str, Skill], pinned: list[str], budget: int) -> dict[str, Skill]:
    """The pinned skills, then whole entries while they fit, starting from the highest source."""
    chosen = {key for key in pinned if key in skills}
    budget -= sum(_bytes_in_index(skills[key]) for key in chosen)
    for key, skill in reversed(skills.items()):
        size = _bytes_in_index(skill)
        if key not in chosen and size <= budget:
            chosen.add(key)
            budget -= size
    return {key: skill for key, skill in skills.items() if key in chosen}


def _bytes_in_index(skill: Skill) -> int:
    return len(f"- {skill.key}: {skill.description}\n".encode(errors="replace"))
