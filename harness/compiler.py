"""From sources to a snapshot."""

from dataclasses import replace
from pathlib import Path

from durable import HarnessError, Model, UsageError
from durable.agent import toolbox
from durable.codec import clean
from harness import roles
from harness.options import RESERVED, Options
from harness.skills.library import Library
from harness.snapshot import Artifacts, Snapshot
from prompt import Env
from resolvers import AgentDef, Catalog, Skill, SourceError, UnknownName, bundle, gather, layer


class _Unreachable(SourceError, HarnessError):
    """`resolvers` cannot import the root of the error tree, so its error joins the tree here."""


def read_sources(options: Options, workdir: Path) -> Artifacts:
    """The sources as they are now."""
    try:
        skills, agents = layer(options.skills, workdir, Skill), layer(options.agents, workdir, AgentDef)
        instructions, problems = gather(options.instructions, workdir)
    except SourceError as error:
        raise _Unreachable(*error.args) from None
    sources = (*options.skills, *options.agents, *options.instructions)
    roots = (source.local_root(workdir) for source in sources if hasattr(source, "local_root"))
    diagnostics = (*skills.diagnostics, *agents.diagnostics, *problems)
    return Artifacts(skills, agents, instructions, diagnostics, tuple(filter(None, roots)))


def compile_snapshot(
    options: Options, workdir: Path, artifacts: Artifacts, role: AgentDef | None = None, depth: int = 0
) -> Snapshot:
    """Choose the role's tools, skills and sub-agents, then write the prompt that describes them."""
    role = role or find_role(options, artifacts)
    library = Library(artifacts.skills, role, options)

    own = {tool.name: tool for tool in options.tools}
    offered = toolbox(map(own.__getitem__, roles.tools_of(role, own)), options.middleware)
    if unknown := set(options.allow_tools or ()) - {*own, *offered, *RESERVED, *library.function_names}:
        raise UsageError(f"allow_tools names {sorted(unknown)}, but the tools are {sorted({*own, *offered})}")
    allowed = offered.keys() if options.allow_tools is None else options.allow_tools
    tools = [offered[name] for name in roles.not_forbidden(role, offered) if name in allowed and name not in RESERVED]
    tools += library.tools()

    agents = {key: agent for key, agent in artifacts.agents.items() if not role or key != role.key}
    if agents and depth < options.max_depth and roles.may_delegate(role):
        from harness.delegation import delegate

        tools.append(delegate)
    else:
        agents = {}

    box, model = toolbox(tools), model_for(options, role)
    env = Env(
        model=model.name if model else "",
        tools={name: tool.spec for name, tool in box.items()},
        agents=agents,
        skills=library.listed,
        unlisted_skills=library.unlisted,
        instructions=artifacts.instructions,
        workdir=workdir,
        role=role,
    )
    if not isinstance(prompt := options.prompt_builder(env), str):
        raise UsageError(f"prompt_builder must return the prompt's text, not a {type(prompt).__name__}")
    return Snapshot(
        artifacts.skills,
        artifacts.agents,
        artifacts.instructions,
        (*artifacts.diagnostics, *library.diagnostics),
        artifacts.roots,
        clean(prompt),
        box,
        env,
    )


def recompile(options: Options, workdir: Path, recorded: Artifacts, prompt: str) -> Snapshot:
    """A recorded snapshot around today's code: functions cannot be stored, so they come from the host as it is now."""
    current = read_sources(options, workdir)
    skills = Catalog(
        skill.model_copy(update={"functions": now.functions}) if (now := current.skills.get(key)) else skill
        for key, skill in recorded.skills.items()
    )
    bundle.reconnect(skills.values(), options.skills)
    artifacts = replace(recorded, skills=skills, roots=current.roots)
    return compile_snapshot(replace(options, prompt_builder=lambda _: prompt), workdir, artifacts)


def find_role(options: Options, artifacts: Artifacts) -> AgentDef | None:
    try:
        return artifacts.agents.find(options.role) if options.role else None
    except UnknownName as error:
        raise UsageError(f"role=: {error}") from None


def model_for(options: Options, role: AgentDef | None) -> Model | None:
    """A definition picks its model only through the host's table."""
    return options.models.get(role.model or "", options.model) if role else options.model
