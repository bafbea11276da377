"""The tools through which the model loads skills, finds them and calls their functions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from durable import AnyTool, Arguments, File, Log, RunContext, ToolContext, ToolError, ToolResult, in_thread, tool
from harness.builtin.names import spelling
from harness.builtin.skills import commands, loading
from harness.builtin.skills.forking import Fork
from harness.builtin.skills.placeholders import Placeholders, takes_arguments
from harness.builtin.skills.requests import was_requested
from harness.workdir import Places
from resolvers import Skill, UnknownName

if TYPE_CHECKING:
    from harness.builtin.skills.library import Library


def tools_for(library: "Library") -> list[AnyTool]:
    """Those that have something to offer. The list is the same whichever skills are loaded, so requests only grow."""
    tools = []
    has_files = any(item.dir or item.files for item in library.usable.values())
    if len(library.offered) > len(library.given) or has_files or library.acting:
        tools.append(_loading_tool(library))
    if library.listing.undescribed:
        tools.append(
            library.search.as_tool("skill_search", "Find skills for a task, among all of them, listed or not.")
        )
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


def _loading_tool(library: "Library") -> AnyTool:
    """It shows `arguments` only if a skill has a use for them."""
    found = _tool_of(skill, library)
    properties = dict(found.parameters["properties"])
    if not any(map(takes_arguments, library.usable.values())):
        del properties["arguments"]
    return replace(
        found,
        parameters={**found.parameters, "properties": properties},
        delegates=any(item.fork for item in library.acting),
        preview=False,
        claim=partial(_claim_skill, library),
    )


def _tool_of(function: Callable[..., Any], library: "Library") -> AnyTool:
    return replace(_template(function), function=partial(function, library))


@cache
def _template(function: Callable[..., Any]) -> AnyTool:
    """The tool without a library. Its schema is the same for every one, so it is not worked out at each build."""
    return tool(partial(function, library=None), idempotent=True, read_only=True)


# Loading


async def skill(
    library: "Library", ctx: ToolContext, name: str, file: str = "", arguments: str = ""
) -> ToolResult | str | File:
    """Load a skill's instructions.

    Args:
        name: A name from the list of skills.
        file: Only to read a file that a loaded skill lists.
        arguments: What the skill is to work on, if it takes any, as on a command line.
    """
    log = ctx.run.log
    is_requested = bool(library.acting) and was_requested(ctx.run, ctx.call)
    found = library.usable[name] if is_requested and name in library.usable else _find(library, log, name)
    pin = loading.pin(found)
    path = file.strip()
    if path and path.lower() != "skill.md":
        try:
            return await in_thread(loading.read, ctx, found, path)
        except ToolError:
            if pin in log.pins:  # Otherwise the path was a guess, and the skill lists the real ones.
                raise
    values = Placeholders(found, arguments, ctx.run.agent, Places.of(ctx.run))
    if not is_requested and (earlier := _as_loaded_before(library, log, values)):
        return earlier
    # The sub-agent that carries a skill out has it loaded, and must not hand it on.
    is_forked = library.is_forked(found) and (is_requested or not loading.was_loaded(log, found))
    fork = Fork(ctx, found) if is_forked else None
    if library.runs_commands(found) and (is_requested or not found.disable_model_invocation):
        outputs = await commands.outputs(ctx, values)
    else:
        outputs = library.without_running(found)
    loaded = await in_thread(library.as_message, values, outputs)
    if fork:
        return await fork.answer([loaded, loading.as_typed(found, values.arguments)])
    if loading.in_view(log, pin, loaded.text):
        return loading.already_loaded(found)
    return ToolResult(loaded.content, pin=pin)


def _as_loaded_before(library: "Library", log: Log, values: Placeholders) -> ToolResult | str | None:
    """Asking again for a skill does not lose the arguments that it had, nor repeat what only the user may start."""
    skill = values.skill
    pin = loading.pin(skill)
    is_the_users = skill.disable_model_invocation
    if values.arguments and not is_the_users:
        return None
    if loading.in_view(log, pin, "") and values.could_give(log.pins[pin].text):
        wants_fresh_output = library.runs_commands(skill) and not is_the_users and not skill.fork
        return None if wants_fresh_output else loading.already_loaded(skill)
    earlier = loading.set_aside_text(log, pin)
    was_filled_in = takes_arguments(skill) or library.runs_commands(skill)
    if earlier and (is_the_users or (was_filled_in and values.could_give(earlier))):
        return ToolResult((earlier,), pin=pin)
    return None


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
        likely = library.search.by_words(name) or list(library.listing.whole[:10])
        raise ToolError(f"{error}. Choose by what the task needs:\n{library.search.show(likely)}") from None


def _claim_skill(library: "Library", run: RunContext, called: str, arguments: Arguments) -> Arguments | None:
    """A call of a skill by its own name loads it. Arguments are kept if they are one text, and it takes any."""
    name = _skill_named(library, run.log, called)
    if name is None or _is_loaded_function(library, run.log, called):
        return None
    match list(arguments.values()):
        case [str(given)] if given not in (name, called) and any(map(takes_arguments, _named(library, name))):
            return {"name": name, "arguments": given}
    return {"name": name}


def _named(library: "Library", name: str) -> list[Skill]:
    return [item for item in library.usable.values() if name in (item.key, item.name)]


def _skill_named(library: "Library", log: Log, called: str) -> str | None:
    return spelling(called, (item for item in library.usable.values() if library.is_open(log, item)))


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
