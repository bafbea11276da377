"""A harness's settings, and how a build overlays them."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, Self, TypedDict

from durable import Handle, Middleware, Model, Store, Tuning, UsageError, open_store
from durable.agent import toolbox
from durable.models import resolve
from durable.tools import AnyTool, as_tool
from prompt import Builder, Seeder, default_builder, default_seed
from resolvers import AgentDef, Instructions, Resolver, Skill

RESERVED = ("skill", "skill_search", "skill_call", "agent", "read_result")


class Overlay(TypedDict, total=False):
    """The keywords of `Harness.new`, which `agent`, `open` and `snapshot` take too."""

    model: str | Model | None
    skills: Iterable[Resolver[Skill]]
    agents: Iterable[Resolver[AgentDef]]
    instructions: Iterable[Resolver[Instructions]]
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
    models: Mapping[str, str | Model]
    max_depth: int
    max_subagents: int
    tuning: Tuning


@dataclass(frozen=True)
class Options:
    """The keywords, checked and merged."""

    store: Store
    workdir: str | os.PathLike[str] | None = None
    model: Model | None = None
    skills: tuple[Resolver[Skill], ...] = ()
    agents: tuple[Resolver[AgentDef], ...] = ()
    instructions: tuple[Resolver[Instructions], ...] = ()
    tools: tuple[AnyTool, ...] = ()
    allow_tools: frozenset[str] | None = None
    middleware: tuple[Middleware, ...] = ()
    role: str | None = None
    max_steps: int = 100
    prompt_builder: Builder = default_builder
    seed: Seeder = default_seed
    deps: Any = None
    pin_skills: tuple[str, ...] = ()
    skill_budget: int = 10_000
    models: Mapping[str, Model] = field(default_factory=dict)
    max_depth: int = 2
    max_subagents: int = 4
    tuning: Tuning = Tuning()
    named_models: dict[str, Model] = field(default_factory=dict, repr=False)
    """One model object for each name, shared by all builds, so that they share connections."""

    @classmethod
    def new(cls, store: str | Store | None, workdir: str | os.PathLike[str] | None, overlay: Overlay) -> Self:
        return cls(open_store(store), workdir).overlaid(overlay)

    def overlaid(self, overlay: Overlay) -> Self:
        """Scalars replace, lists append, and `allow_tools` only narrows."""
        if not overlay:
            return self
        merged = replace(self, **{name: self._merge(name, value) for name, value in overlay.items()})
        own = (*merged.tools, *(tool for item in merged.middleware for tool in item.tools))
        if taken := [tool.name for tool in own if tool.name in RESERVED]:
            raise UsageError(f"the tool name {taken[0]!r} is reserved: rename yours with @tool(name=...)")
        return merged

    def handle(self, session_id: str) -> Handle:
        """The session's verbs that need no model, on this store and with these observers."""
        return Handle(session_id, self.store, self.tuning, self.middleware)

    def _merge(self, name: str, value: Any) -> Any:
        match name:
            case "system_prompt":
                raise UsageError(
                    "the harness owns the system prompt: add text with instructions=[code.instructions(...)], "
                    "or shape all of it with prompt_builder="
                )
            case _ if name not in Overlay.__annotations__:
                near = get_close_matches(name, [item.name for item in fields(self) if item.name != name], 1)
                raise UsageError(f"{name}= is not an option here" + (f": did you mean {near[0]}=?" if near else ""))
            case "model":
                return self.model if value is None else self._model(value)
            case "models":
                return {**self.models, **{alias: self._model(model) for alias, model in value.items()}}
            case "allow_tools" if value is None:
                return self.allow_tools
            case "allow_tools":
                names = frozenset(_listed(name, value))
                return names if self.allow_tools is None else names & self.allow_tools
            case "tools":
                return (*self.tools, *map(as_tool, _listed(name, value)))
            case "middleware":
                toolbox((), added := _listed(name, value))
                return (*self.middleware, *added)
            case "pin_skills":
                return (*self.pin_skills, *_listed(name, value))
            case "skills" | "agents" | "instructions":
                for source in (sources := _listed(name, value)):
                    if isinstance(source, os.PathLike) or not isinstance(source, Resolver):
                        raise UsageError(
                            f"{name}= lists resolvers, and one is a {type(source).__name__}: write fs.{name}(path), "
                            f"code.{name}(artifact) or *fs.standard_{name}()"
                        )
                return (*getattr(self, name), *sources)
            case "max_steps" | "max_subagents" if not isinstance(value, int) or value < 1:
                raise UsageError(f"{name}= takes a whole number from 1, not {value!r}")
            case "prompt_builder" | "seed" if not callable(value):
                raise UsageError(
                    f"{name}= takes a function of a prompt.Env, such as prompt.template(text) or prompt.no_seed"
                )
        return value

    def _model(self, model: str | Model) -> Model:
        if not isinstance(model, str):
            return resolve(model)
        return self.named_models.get(model) or self.named_models.setdefault(model, resolve(model))


def _listed(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise UsageError(f"{name}= takes a list, not a {type(value).__name__}")
    return tuple(value)
