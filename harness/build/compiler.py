"""From artifacts to a snapshot."""

from pathlib import Path

from durable import AnyTool, Remedy, UsageError, clean, get_logger, toolbox
from harness.build.budgets import Index
from harness.build.idle_guards import idle_guards
from harness.build.servers import server_that_may_offer
from harness.builtin import stand_ins
from harness.builtin.skills.library import Library
from harness.index.search import is_for_a_budget
from harness.manifest import Artifacts
from harness.options import RESERVED_TOOLS, Options
from harness.roles import may_delegate_to, not_forbidden, tools_of
from harness.snapshot import Snapshot
from harness.tool_names import grants, is_group, slip_for
from prompt import Env
from resolvers import (
    AgentDef,
    Catalog,
    Diagnostic,
    UnknownName,
)

logger = get_logger(__name__)


def compile_snapshot(options: Options, workdir: Path, artifacts: Artifacts, above: Snapshot | None = None) -> Snapshot:
    """Choose the role's tools, skills and sub-agents, then write the prompt that describes them.

    For a sub-agent, `above` is the snapshot of the agent that delegates to it.
    """
    role = _role(options, artifacts, above)
    depth = above.depth + 1 if above else 0
    library = Library(artifacts.skills, role, options)
    agents = _subagents(options, artifacts, role, depth)

    host_tools = _host_tools(options, role, library, artifacts)
    _check_pins(options, artifacts)
    index = Index.of(options, library, agents, host_tools, _skill_tools(library, role))

    model = options.model_for(role)
    env = Env(
        model=model.name if model else "",
        tools={name: tool.spec for name, tool in index.toolbox.items()},
        agents={key: agents[key] for key in index.listings["agents"].whole},
        skills={key: library.offered[key] for key in index.listings["skills"].whole},
        unlisted_skills=index.listings["skills"].undescribed if index.searches["skills"] else 0,
        more_agents=index.overflow("agents"),
        more_skills=index.overflow("skills"),
        more_tools=index.overflow("tools"),
        instructions=artifacts.instructions,
        workdir=workdir,
        role=role,
    )
    prompt = options.prompt_builder(env)
    if not isinstance(prompt, str):
        raise UsageError(f"prompt_builder must return the prompt's text, not a {type(prompt).__name__}")
    return Snapshot(
        skills=artifacts.skills,
        agents=artifacts.agents,
        instructions=artifacts.instructions,
        diagnostics=_diagnostics(options, artifacts, library, workdir),
        roots=artifacts.roots,
        far_roots=artifacts.far_roots,
        settings=artifacts.settings,
        plugins=artifacts.plugins,
        bundles=artifacts.bundles,
        system_prompt=clean(prompt),
        tools=index.toolbox,
        env=env,
        library=library,
        depth=depth,
        subagents=Catalog(agents.values()),
        listings=index.listings,
    )


def _role(options: Options, artifacts: Artifacts, above: Snapshot | None) -> AgentDef | None:
    if not options.role:
        return None
    try:
        role = artifacts.agents.find(options.role)
    except UnknownName as error:
        raise UsageError(str(error), remedy=Remedy.CHOOSE_ROLE) from None
    if above and above.env.role:  # What an agent may not do, it may not have done for it.
        disallowed = (*role.disallowed_tools, *above.env.role.disallowed_tools)
        return role.model_copy(update={"disallowed_tools": disallowed})
    return role


def _subagents(options: Options, artifacts: Artifacts, role: AgentDef | None, depth: int) -> dict[str, AgentDef]:
    if depth >= options.max_depth:
        return {}
    own_key = role.key if role else None
    agents = stand_ins.with_general(artifacts.agents, role) if options.general_agent else artifacts.agents
    return {key: agent for key, agent in agents.items() if key != own_key and may_delegate_to(role, agent)}


def _host_tools(options: Options, role: AgentDef | None, library: Library, artifacts: Artifacts) -> list[AnyTool]:
    """Those of the host's tools, and of its middleware's, that both the role and `allow_tools` let through."""
    own = {tool.name: tool for tool in options.tools}
    offered = toolbox([own[name] for name in tools_of(role, own.values())], options.middleware)
    names = [name for name in not_forbidden(role, offered) if name not in RESERVED_TOOLS]
    if options.allow_tools is not None:
        others = options.allow_tools - {*own, *offered, *RESERVED_TOOLS, *library.function_names}
        unknown = {name for name in others if not server_that_may_offer(artifacts, name) and not is_for_a_budget(name)}
        if unknown:
            raise UsageError(f"allow_tools names {sorted(unknown)}, but the tools are {sorted({*own, *offered})}")
        names = [name for name in names if name in options.allow_tools]
    tools = [offered[name] for name in names if name != "shell_job"]
    # It only follows what the shell starts, so it goes wherever that does, and nowhere else.
    if "shell_job" in own and not_forbidden(role, ["shell_job"]) and any(map(_starts_jobs, tools)):
        tools.append(own["shell_job"])
    return tools


def _starts_jobs(tool: AnyTool) -> bool:
    """By its parameters, since a host may rename or wrap the shell."""
    return {"command", "background"}.issubset(tool.parameters.get("properties", ()))


def _check_pins(options: Options, artifacts: Artifacts) -> None:
    """A pattern may match nothing, and a server's tools are not known until it has started."""
    if not options.pin_tools:
        return
    tools = toolbox(options.tools, options.middleware)
    for name in options.pin_tools:
        may_be_absent = is_group(name) or name.startswith("mcp__") or server_that_may_offer(artifacts, name)
        if not may_be_absent and not any(grants(name, tool) for tool in tools.values()):
            meant = slip_for(name, tools)
            raise UsageError(f"pin_tools: there is no tool {name!r}" + (f": did you mean {meant!r}?" if meant else ""))


def _skill_tools(library: Library, role: AgentDef | None) -> list[AnyTool]:
    """The library's tools, less those that the role forbids."""
    tools = library.tools()
    allowed = set(not_forbidden(role, ["skill", *(tool.name for tool in tools)]))
    if "skill" not in allowed:  # What a search found could not be loaded.
        allowed.discard("skill_search")
    return [tool for tool in tools if tool.name in allowed]


def _diagnostics(options: Options, artifacts: Artifacts, library: Library, workdir: Path) -> tuple[Diagnostic, ...]:
    """Those that came with the artifacts, which have been logged, and those that this build adds."""
    found = dict.fromkeys(artifacts.diagnostics)
    for diagnostic in (*library.diagnostics, *idle_guards(options, artifacts, library, workdir)):
        if diagnostic not in found:
            logger.warning("%s", diagnostic)
            found[diagnostic] = None
    return tuple(found)
