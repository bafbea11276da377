"""What a session remembers of its build, so that its id alone gives the same agent again.

A recipe is the plain data among the options, and is stored in `Setup.build`. Code and credentials are never in it.
"""

from typing import Any, cast

from durable import Json, Log
from harness.options import SOURCE_OPTIONS, Options, Overlay
from resolvers import fs


def write(base: Options, options: Options, overlay: Overlay) -> dict[str, Json]:
    """The recipe of a build that laid `overlay` over `base` and got `options`.

    The role and `allow_tools` are kept whoever set them, so that an id never gives a session more than it had. The
    model and the sources are kept only if they are the build's own, so that sessions follow their harness's.
    """
    recipe: dict[str, Json] = {}
    if options.role is not None:
        recipe["role"] = options.role
    if options.allow_tools is not None:
        recipe["allow_tools"] = sorted(options.allow_tools)
    if isinstance(model := overlay.get("model"), str):
        recipe["model"] = model
    for name in SOURCE_OPTIONS:
        own_sources = getattr(options, name)[len(getattr(base, name)) :]
        if described := [data for data in map(fs.describe, own_sources) if data]:
            recipe[name] = described
    return recipe


def read(log: Log, given: Overlay) -> Overlay:
    """The session's recipe as keywords. Each one that is `given` takes its place, but `allow_tools` only narrows."""
    recipe = {**_from_command_line_settings(log), **(log.setup.build if log.setup else {})}
    overlay: dict[str, Any] = {name: recipe[name] for name in ("role", "allow_tools", "model") if name in recipe}
    for name in SOURCE_OPTIONS:
        if name in recipe:
            overlay[name] = [fs.restore(data) for data in recipe[name]]
    for name, value in given.items():
        if name in ("model", "allow_tools") and value is None:
            continue
        if name == "allow_tools" and name in overlay and not isinstance(value, str):
            value = set(overlay[name]).intersection(cast(Any, value))
        overlay[name] = value
    return cast(Overlay, overlay)


def _from_command_line_settings(log: Log) -> dict[str, Json]:
    """Version 0.1 stored a session's --model, --skills and --agents in the settings of its runs."""
    flags = log.started.settings.get("harness.cli", {}) if log.started else {}
    recipe: dict[str, Json] = {"model": flags["model"]} if flags.get("model") else {}
    for name in ("skills", "agents"):
        if flags.get(name):
            recipe[name] = [{"kind": name, "path": path} for path in flags[name]]
    return recipe
