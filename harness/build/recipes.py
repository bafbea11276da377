"""What a session remembers of its build, so that its id alone gives the same agent again.

A recipe is stored in `Setup.build`. It has the plain data among the build's own options. Of code and credentials it has
only the names, under "needs", so that a later build which lacks them is refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, cast

import resolvers
from durable import Json, Log, Setup, Tuning
from harness.options import SOURCE_OPTIONS, Options, Overlay
from harness.policies.limits import Limits

_PINS = ("pin_skills", "pin_tools")
_PLAIN = (
    "max_steps",
    *_PINS,
    "skill_budget",
    "choose_skills",
    "tool_budget",
    "agent_budget",
    "max_depth",
    "max_subagents",
    "general_agent",
)
_PATHS = ("sources_in", "trust_file")
_CODE = ("deps", "prompt_builder", "seed", "ranker")
_HOOK = "configure"
_GUARDS = "guards"
_REMOTE = "remote_workspace"
_BESIDE_HOOK = "beside_configure"


@dataclass(frozen=True)
class Recipe:
    """What one build stores, and what it has to offer to a session that another build has run."""

    stored: Mapping[str, Json] = field(default_factory=dict)
    supplies: Mapping[str, int] = field(default_factory=dict)
    """How many it has of each need."""
    supplies_without_hook: Mapping[str, int] = field(default_factory=dict)
    is_named_in_full: bool = False
    """The host has named the whole build. That stands for whatever a session had, unless the session is someone's."""
    configured_for: Mapping[str, Json] | None = None
    """The meta that the harness's hook was given, if it has a hook."""
    backend_for: Mapping[str, Json] | None = None
    """The meta for which the backend was chosen that its sources were read from, if a function chose that."""
    is_checked: bool = True
    guards: Counter[str] | None = None
    """The rules and hooks that its sources hold it back with, once those have been read."""

    def guarded_by(self, guards: list[str]) -> Self:
        stored = {**self.stored, _GUARDS: guards} if guards else self.stored
        return replace(self, stored=stored, guards=Counter(guards))

    def lacks(self, recorded: Setup) -> list[str]:
        if not self.is_checked:
            return []
        missing = []
        if recorded.meta or not self.is_named_in_full:
            beside_hook = recorded.build.get(_BESIDE_HOOK, ())
            for name, count in recorded.build.get("needs", {}).items():
                supplies = self.supplies_without_hook if name in beside_hook else self.supplies
                if supplies.get(name, 0) < count:
                    missing.append(f"{name} (besides that of configure=)" if name in beside_hook else name)
        if self.guards is not None:  # Even for a build that is named in full: a file is not the host's word.
            missing += Counter[str](recorded.build.get(_GUARDS, ())) - self.guards
        if recorded.build.get(_REMOTE) and not self.stored.get(_REMOTE):
            missing.append("a workspace with a backend")
        if self.backend_for is not None and recorded.meta and recorded.meta != self.backend_for:
            missing.append("the sources in the workspace of its own meta")
        if self.configured_for is None:
            if recorded.build.get(_HOOK):
                missing.append("a harness that has configure=")
        elif recorded.meta and recorded.meta != self.configured_for:
            missing.append("configure= for its own meta")
        return missing


def repeatable(overlay: Overlay) -> Overlay:
    """The keywords with a list in place of each iterator, as they are read more than once."""
    listed = {name: list(value) for name, value in overlay.items() if name != "deps" and isinstance(value, Iterator)}
    return cast(Overlay, {**overlay, **listed})


def write(base: Options, own: Overlay, configured: Overlay, *, is_remote: bool = False) -> dict[str, Json]:
    """The recipe of a build that laid its `own` keywords over a harness's options.

    The role and `allow_tools` are kept even if the harness set them, so that an id never gives a session more than it
    had. Nothing else of the harness's is kept, nor what its hook gave, so that sessions follow those as they change.
    Where the keywords added to the hook's code or replaced it, the hook's cannot stand in for theirs later.
    """
    options = base.overlaid(own)
    recipe = _plain_data(base, options, own)
    if options.role is not None and ("role" in own or "role" not in configured):
        recipe["role"] = options.role
    if options.allow_tools is not None:
        recipe["allow_tools"] = sorted(options.allow_tools)
    if base.configure:
        recipe[_HOOK] = True
    if is_remote:
        recipe[_REMOTE] = True
    needs = recipe["needs"] = _needs(base, options, own) if own else {}  # Even if empty, which says that none are.
    if needs and (beside_hook := _beside_hook(base, own, configured, needs)):
        recipe[_BESIDE_HOOK] = beside_hook
    return recipe


def _beside_hook(base: Options, own: Overlay, configured: Overlay, needs: Mapping[str, int]) -> list[str]:
    """The needs of which the hook gave one too, other than the very object that the keywords had."""
    given: dict[str, Any] = dict(own)
    different = {
        name: value for name, value in configured.items() if value is not None and value is not given.get(name)
    }
    of_hook = Counter(supplied(base.overlaid(configured), cast(Overlay, different))) - _listed_code(base)
    return [name for name in needs if name in of_hook]


def _plain_data(base: Options, options: Options, own: Overlay) -> dict[str, Json]:
    given: dict[str, Any] = dict(own)
    data = {name: getattr(options, name) for name in _PLAIN if name in given}
    data |= {name: str(getattr(options, name)) for name in _PATHS if given.get(name)}
    data |= {name: list(given[name]) for name in _PINS if name in given}
    if isinstance(given.get("model"), str):
        data["model"] = given["model"]
    if names := {alias: model for alias, model in own.get("models", {}).items() if isinstance(model, str)}:
        data["models"] = names
    if "tuning" in own:
        data["tuning"] = asdict(own["tuning"])
    if limits := [item.amounts for item in own.get("middleware", ()) if type(item) is Limits]:
        data["limits"] = limits
    for name in SOURCE_OPTIONS:
        own_sources = getattr(options, name)[len(getattr(base, name)) :]
        if described := [item for source in own_sources if (item := resolvers.fs.describe(source))]:
            data[name] = described
    return data


def _needs(base: Options, options: Options, own: Overlay) -> dict[str, int]:
    """What the build's own keywords added that cannot be stored.

    The counts include the harness's, so that its `Permissions` cannot stand in for a tenant's.
    """
    given: dict[str, Any] = dict(own)
    of_harness = _listed_code(base)
    needs = {name: count for name, count in _listed_code(options).items() if count > of_harness[name]}
    for name in (*_CODE, "model"):
        value = given.get(name)
        is_a_name = name == "model" and isinstance(value, str)
        if value is not None and value is not getattr(base, name) and not is_a_name:
            needs[name] = 1
    for alias, model in own.get("models", {}).items():
        if not isinstance(model, str):
            needs[f"model {alias}"] = 1
    return dict(sorted(needs.items()))


def supplied(options: Options, *overlays: Overlay) -> dict[str, int]:
    """What a build has of each possible need. The harness's own model and `deps` stand in for no session's."""
    supplies = dict(_listed_code(options))
    for overlay in overlays:
        supplies |= {name: 1 for name in _CODE if name in overlay}
        supplies |= {f"model {alias}": 1 for alias in overlay.get("models", {})}
        if overlay.get("model") is not None:
            supplies["model"] = 1
    return supplies


def _listed_code(options: Options) -> Counter[str]:
    names = [f"tool {tool.name}" for tool in options.tools]
    names += [f"middleware {item.name}" for item in options.middleware if item.required and type(item) is not Limits]
    for kind in SOURCE_OPTIONS:
        name = "a source in sources=" if kind == "sources" else f"a source of {kind}"
        names += [name for source in getattr(options, kind) if not resolvers.fs.describe(source)]
    return Counter(names)


def joined(callers: Mapping[str, Json], own: Mapping[str, Json]) -> dict[str, Json]:
    """A sub-agent's recipe, from its caller's and its own."""
    recipe = {**callers, **own}
    if "needs" in own:
        recipe["needs"] = {**callers.get("needs", {}), **own["needs"]}
    return recipe


def read(log: Log, configured: Overlay, given: Overlay) -> Overlay:
    """The session's recipe as keywords. Each one that is `given` takes its place, but `allow_tools` only narrows."""
    recipe = {**_from_command_line_settings(log), **(log.setup.build if log.setup else {})}
    as_they_are = ("role", "allow_tools", "model", "models", *_PATHS, *_PLAIN)
    overlay = {name: recipe[name] for name in as_they_are if name in recipe}
    if configured.get("model") is not None:  # A remembered name would run on the environment's key instead.
        overlay.pop("model", None)
    if "models" in overlay:
        of_hook = configured.get("models", {})
        overlay["models"] = {alias: name for alias, name in overlay["models"].items() if alias not in of_hook}
    if "tuning" in recipe:
        overlay["tuning"] = Tuning(**recipe["tuning"])
    for name in SOURCE_OPTIONS:
        if name in recipe:
            overlay[name] = [resolvers.fs.restore(data) for data in recipe[name]]
    for name, value in repeatable(given).items():
        if name in ("model", "allow_tools") and value is None:
            continue
        if name == "allow_tools" and name in overlay and not isinstance(value, str):
            value = set(overlay[name]).intersection(cast(Any, value))
        overlay[name] = value
    if "limits" in recipe:
        overlay["middleware"] = _with_limits(overlay.get("middleware", ()), recipe["limits"])
    return cast(Overlay, overlay)


def _with_limits(middleware: Any, remembered: list[dict[str, Any]]) -> Any:
    """The given middleware after the remembered limits, unless it has limits of its own."""
    if not isinstance(middleware, list | tuple) or any(type(item) is Limits for item in middleware):
        return middleware
    return [*(Limits(**amounts) for amounts in remembered), *middleware]


def _from_command_line_settings(log: Log) -> dict[str, Json]:
    """Version 0.1 stored a session's --model, --skills and --agents in the settings of its runs."""
    flags = log.started.settings.get("harness.cli", {}) if log.started else {}
    recipe: dict[str, Json] = {"model": flags["model"]} if flags.get("model") else {}
    for name in ("skills", "agents"):
        if flags.get(name):
            recipe[name] = [{"kind": name, "path": path} for path in flags[name]]
    return recipe
