"""A harness's settings, and how a build overlays them."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypedDict, get_args, get_origin

from durable import AnyTool, Json, Middleware, Model, Store, Tuning, UsageError, as_tool, toolbox
from durable.models import resolve
from harness.index.candidates import Ranker
from prompt import Builder, Seeder, default_builder, default_seed
from resolvers import AgentDef, Artifact, AsyncResolver, Instructions, Resolver, Skill

Folder: TypeAlias = str | os.PathLike[str] | None
RESERVED_TOOLS = ("skill", "skill_search", "skill_call", "agent", "read_result")
"""The names of the tools that a build adds by itself."""
SOURCE_OPTIONS = ("sources", "skills", "agents", "instructions")


class Overlay(TypedDict, total=False):
    """What a type checker accepts for each option as a keyword. `Options` has the defaults and the rules."""

    model: str | Model | None
    sources: Iterable[Resolver[Artifact] | AsyncResolver[Artifact]]
    skills: Iterable[Resolver[Skill] | AsyncResolver[Skill]]
    agents: Iterable[Resolver[AgentDef] | AsyncResolver[AgentDef]]
    instructions: Iterable[Resolver[Instructions] | AsyncResolver[Instructions]]
    sources_in: Folder
    trust_file: Folder
    tools: Iterable[Callable[..., Any]]
    allow_tools: Iterable[str] | None
    middleware: Iterable[Middleware]
    role: str | None
    max_steps: int
    prompt_builder: Builder
    seed: Seeder
    deps: Any
    pin_skills: Iterable[str]
    skill_budget: int
    choose_skills: bool
    pin_tools: Iterable[str]
    tool_budget: int
    agent_budget: int
    ranker: Ranker | None
    models: Mapping[str, str | Model]
    max_depth: int
    max_subagents: int
    general_agent: bool
    tuning: Tuning


@dataclass(frozen=True)
class SessionRef:
    """What `configure` is told of the session that it is to give the options for."""

    id: str
    meta: Mapping[str, Json]
    workdir: Path


Configure: TypeAlias = Callable[[SessionRef], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]

# A rule checks the value that was given for an option, and lays it over the one that the options have.
_Rule: TypeAlias = Callable[["Options", str, Any], Any]


def _replaces(options: "Options", name: str, value: Any) -> Any:
    return value


def _appends(options: "Options", name: str, value: Any) -> tuple[Any, ...]:
    return (*getattr(options, name), *_listed(name, value))


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{name}= takes a whole number from 1, not {value!r:.60}")


def _count(options: "Options", name: str, value: Any) -> Any:
    check_count(name, value)
    return value


def _depth(options: "Options", name: str, value: Any) -> Any:
    if not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name}= takes a number from 0, not {value!r}")
    return value


def _size(options: "Options", name: str, value: Any) -> Any:
    if not isinstance(value, int | float):
        raise UsageError(f"{name}= takes a number of bytes, not {value!r}")
    return int(max(0, min(value, sys.maxsize)))


def _ranker(options: "Options", name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise UsageError(f"{name}= takes a function of a query and the candidates, not {value!r}")
    return value


def _function_of_env(options: "Options", name: str, value: Any) -> Any:
    if not callable(value):
        raise UsageError(f"{name}= takes a function of a prompt.Env, such as prompt.template(text) or prompt.no_seed")
    return value


def _model(options: "Options", name: str, value: Any) -> Model | None:
    return options.model if value is None else options.resolve_model(value)


def _model_table(options: "Options", name: str, value: Any) -> dict[str, Model]:
    return {**options.models, **{alias: options.resolve_model(model) for alias, model in value.items()}}


def _sources(options: "Options", name: str, value: Any) -> tuple[Any, ...]:
    sources = _appends(options, name, value)
    for source in sources:
        if isinstance(source, os.PathLike) or not isinstance(source, Resolver):
            examples = f"fs.{name}(path), code.{name}(artifact) or *fs.standard_{name}()"
            if name == "sources":
                examples = "fs.plugin(path), code.source(artifact) or *fs.standard()"
            raise UsageError(f"{name}= lists resolvers, and one is a {type(source).__name__}: write {examples}")
    return sources


def _folder(options: "Options", name: str, value: Any) -> Path | None:
    return None if value is None else Path(os.path.abspath(os.path.expanduser(value)))


def _tools(options: "Options", name: str, value: Any) -> tuple[AnyTool, ...]:
    return tuple(map(as_tool, _appends(options, name, value)))


def _narrows(options: "Options", name: str, value: Any) -> frozenset[str] | None:
    if value is None:
        return options.allow_tools
    names = frozenset(_listed(name, value))
    return names if options.allow_tools is None else names & options.allow_tools


def _listed(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise UsageError(f"{name}= takes a list, not a {type(value).__name__}")
    return tuple(value)


@dataclass(frozen=True)
class Options:
    """The keywords of `Harness.new` and of a build, checked and merged. Each names its rule beside its type."""

    store: Store
    workdir: Folder = None
    configure: Configure | None = None
    model: Annotated[Model | None, _model] = None
    sources: Annotated[tuple[Resolver[Artifact], ...], _sources] = ()
    skills: Annotated[tuple[Resolver[Skill], ...], _sources] = ()
    agents: Annotated[tuple[Resolver[AgentDef], ...], _sources] = ()
    instructions: Annotated[tuple[Resolver[Instructions], ...], _sources] = ()
    sources_in: Annotated[Path | None, _folder] = None
    trust_file: Annotated[Path | None, _folder] = None
    tools: Annotated[tuple[AnyTool, ...], _tools] = ()
    allow_tools: Annotated[frozenset[str] | None, _narrows] = None
    middleware: Annotated[tuple[Middleware, ...], _appends] = ()
    role: Annotated[str | None, _replaces] = None
    max_steps: Annotated[int, _count] = 100
    prompt_builder: Annotated[Builder, _function_of_env] = default_builder
    seed: Annotated[Seeder, _function_of_env] = default_seed
    deps: Annotated[Any, _replaces] = None
    pin_skills: Annotated[tuple[str, ...], _appends] = ()
    skill_budget: Annotated[int, _size] = 10_000
    choose_skills: Annotated[bool, _replaces] = False
    pin_tools: Annotated[tuple[str, ...], _appends] = ()
    tool_budget: Annotated[int, _size] = 16_000
    agent_budget: Annotated[int, _size] = 10_000
    ranker: Annotated[Ranker | None, _ranker] = None
    models: Annotated[Mapping[str, Model], _model_table] = field(default_factory=dict)
    max_depth: Annotated[int, _depth] = 2
    max_subagents: Annotated[int, _count] = 4
    general_agent: Annotated[bool, _replaces] = False
    tuning: Annotated[Tuning, _replaces] = Tuning()
    named_models: dict[str, Model] = field(default_factory=dict, repr=False)
    """One model object for each name, shared by all builds, so that they share connections."""
    pools: dict[type, Any] = field(default_factory=dict, repr=False)
    """The connections to the MCP servers that sources declare, which all builds share too."""

    def overlaid(self, overlay: Overlay) -> Self:
        """Scalars replace, lists append, and `allow_tools` only narrows."""
        if not overlay:
            return self
        changes = {name: _rule_for(name)(self, name, value) for name, value in overlay.items()}
        merged = replace(self, **changes)
        _check_tool_names(merged)
        return merged

    @property
    def every_source(self) -> tuple[Resolver[Artifact], ...]:
        """The resolvers of all four options."""
        return (*self.sources, *self.skills, *self.agents, *self.instructions)

    def resolve_model(self, model: str | Model) -> Model:
        if not isinstance(model, str):
            return resolve(model)
        if model not in self.named_models:
            self.named_models.setdefault(model, resolve(model))  # Another thread may have been first.
        return self.named_models[model]

    def model_for(self, role: AgentDef | None) -> Model | None:
        """A definition picks its model only through the host's table."""
        if role and role.model and role.model in self.models:
            return self.models[role.model]
        return self.model


def _check_tool_names(options: Options) -> None:
    toolbox(options.tools, options.middleware)
    for tool in (*options.tools, *(tool for item in options.middleware for tool in item.tools)):
        if tool.name in RESERVED_TOOLS:
            raise UsageError(f"the tool name {tool.name!r} is reserved: rename yours with @tool(name=...)")


_RULES: dict[str, _Rule] = {
    item.name: get_args(item.type)[1] for item in fields(Options) if get_origin(item.type) is Annotated
}


def _rule_for(name: str) -> _Rule:
    if name in _RULES:
        return _RULES[name]
    if name == "system_prompt":
        raise UsageError(
            "the harness owns the system prompt: add text with instructions=[code.instructions(...)], "
            "or shape all of it with prompt_builder="
        )
    problem = f"{name}= is not an option here"
    if near := get_close_matches(name, [item.name for item in fields(Options) if item.name != name], 1):
        problem += f": did you mean {near[0]}=?"
    raise UsageError(problem)
