"""The tools through which the model loads skills, finds them and calls their functions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from durable import AnyTool, Arguments, File, Log, RunContext, ToolContext, ToolError, ToolResult, in_thread, tool
from harness.builtin.names import spelling
from harness.builtin.skills import loading, search
from resolvers import Skill, UnknownName

if TYPE_CHECKING:
    from harness.builtin.skills.library import Library


def tools_for(library: "Library") -> list[AnyTool]:
    """Those that have something to offer. The list is the same whichever skills are loaded, so requests only grow."""
    tools = []
    has_files = any(item.dir or item.files for item in library.usable.values())
    if len(library.offered) > len(library.given) or has_files:
        tools.append(replace(_tool_of(skill, library), claim=partial(_claim_skill, library)))
    if library.unlisted:
        tools.append(_tool_of(skill_search, library))
    if library.functions:
        tools.append(
            replace(
                _tool_of(skill_call, library),
                validate=_validate_call,
                route=partial(_route, library),
                claim=partial(_claim_function, library),
            )
        )
    return tools


def _tool_of(function: Callable[..., Any], library: "Library") -> AnyTool:
    return replace(_template(function), function=partial(function, library))


@cache
def _template(function: Callable[..., Any]) -> AnyTool:
    """The tool without a library. Its schema is the same for every one, so it is not worked out at each build."""
    return tool(partial(function, library=None), idempotent=True, read_only=True)


# Loading


async def skill(library: "Library", ctx: ToolContext, name: str, file: str = "") -> ToolResult | str | File:
    """Load a skill's instructions.

    Args:
        name: A name from the list of skills.
        file: Only to read a file that a loaded skill lists.
    """
    log = ctx.run.log
    found = _find(library, log, name)
    pin = loading.pin(found)
    path = file.strip()
    if path and path.lower() != "skill.md":
        try:
            return await in_thread(loading.read, ctx, found, path)
        except ToolError:
            if pin in log.pins:  # Otherwise the path was a guess, and the skill lists the real ones.
                raise
    if loading.in_view(log, pin, loading.heading(found)):
        return f"The skill {found.key!r} is already loaded, above. Follow it."
    earlier = loading.set_aside_text(log, pin)
    if earlier and found.disable_model_invocation:  # It comes back as the user loaded it, with their arguments.
        return ToolResult((earlier,), pin=pin)
    return ToolResult((await in_thread(library.text_of, found),), pin=pin)


def _find(library: "Library", log: Log, name: str) -> Skill:
    with suppress(UnknownName):
        found = library.usable.find(name)
        if library.is_open(log, found):
            return found
    try:
        return library.offered.find(name)  # An error from here names no skill that the model may not know of.
    except UnknownName as error:
        owners = _owners(library, log, name)
        if owners:
            raise ToolError(f"{name} is a function of the skill {owners[0].key!r}: call it with skill_call.") from None
        likely = search.rank(library.offered, name) or list(library.listed.values())[:10]
        raise ToolError(f"{error}. Choose by what the task needs:\n{_lines(likely)}") from None


def _claim_skill(library: "Library", run: RunContext, called: str, arguments: Arguments) -> Arguments | None:
    """A call of a skill by its own name loads it. Its arguments are dropped: a skill takes none, and does nothing."""
    name = _skill_named(library, run.log, called)
    if name is None or _is_loaded_function(library, run.log, called):
        return None
    return {"name": name}


def _skill_named(library: "Library", log: Log, called: str) -> str | None:
    return spelling(called, (item for item in library.usable.values() if library.is_open(log, item)))


# Finding


def skill_search(library: "Library", query: str) -> str:
    """Find skills for a task, among all of them, listed or not.

    Args:
        query: A few words on the task, naming its tools and subject.
    """
    return _lines(search.rank(library.offered, query)) or "No skill matches. Try other words, or go on without one."


def _lines(skills: list[Skill]) -> str:
    return "\n".join(f"- {item.key}: {' '.join(item.description.split())}" for item in skills)


# Calling


def skill_call(library: "Library", function: str, arguments: dict[str, Any], skill: str = "") -> None:
    """Call a function of a loaded skill.

    Args:
        function: The function's name.
        arguments: Its arguments, by the schema that came with the skill.
        skill: Only if two loaded skills have a function of that name.
    """
    # Only the schema is used. `_route` makes each call one of the real function.


def _validate_call(arguments: Arguments) -> dict[str, Any]:
    """A model often leaves `arguments` out for a function that takes none."""
    return _template(skill_call).validate({"arguments": {}, **arguments})


def _route(library: "Library", run: RunContext, values: Arguments) -> tuple[AnyTool, Arguments]:
    name = values["function"]
    owners = _owners(library, run.log, name)
    meant = [owner for owner in owners if values["skill"] in (owner.key, owner.name)] or owners
    loaded = [owner.key for owner in meant if loading.was_loaded(run.log, owner)]
    if len(loaded) == 1:
        return library.functions[loaded[0]][name], values["arguments"]
    if loaded:
        raise ToolError(f"Several loaded skills have {name}. Give one of them as `skill`: {', '.join(loaded)}.")
    if meant:
        raise ToolError(f"Load the skill {meant[0].key!r} with the skill tool first: it says how to call {name}.")
    known: list[str] = []
    for key, functions in library.functions.items():
        if loading.was_loaded(run.log, library.usable[key]):
            known += functions
    raise ToolError(f"There is no function {name!r}. The loaded skills have: {', '.join(known) or 'none'}.")


def _claim_function(library: "Library", run: RunContext, called: str, arguments: Arguments) -> Arguments | None:
    """A name that is both a skill's and a function's means the skill until the function has been loaded."""
    if not _owners(library, run.log, called):
        return None
    if _skill_named(library, run.log, called) and not _is_loaded_function(library, run.log, called):
        return None
    return {"function": called, "arguments": arguments}


def _is_loaded_function(library: "Library", log: Log, name: str) -> bool:
    return any(loading.was_loaded(log, owner) for owner in _owners(library, log, name))


def _owners(library: "Library", log: Log, function: str) -> list[Skill]:
    """The skills that the model may use, and that have a function of this name."""
    having = [library.usable[key] for key, functions in library.functions.items() if function in functions]
    return [owner for owner in having if library.is_open(log, owner)]
