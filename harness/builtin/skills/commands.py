"""Running the inline shell of a trusted skill: under the host's policies, and at most once for each call."""

import re
from collections.abc import Iterator

from durable import Call, Custom, Log, RunContext, ToolContext, ToolError, ToolResult, in_thread
from harness.builtin.skills.inner_calls import through_middleware
from harness.builtin.skills.placeholders import Placeholders
from resolvers import Diagnostic, Skill, far_path

_KIND = "harness.skill_command"
_SECONDS = 120
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_MARK = re.compile(r"""\\[^']|\$\(|[)'"]""")
# These would read even a variable's value as code.
_EVALUATES = re.compile(r"\(\(|\[\[|\$\[|\w\[|\b(?:eval|let|declare|ssh|xargs|\w*sh)(?<!\.sh)(?:\s|$)|\s-[ce]\s")
_INTERRUPTED = "it was interrupted, may have done part of its work, and has not been run again"


def untrusted(skill: Skill) -> Diagnostic:
    advice = "to run it, use `harness trust`, which covers the standard folders and plugins, or pass trusted=True"
    if far_path(skill.source):
        advice = "nothing in a remote workspace can be trusted, so put it in a source on the host"
    fix = f"the inline shell of {skill.key!r} is not run, and the model is told so: {advice}"
    return Diagnostic("untrusted-shell", skill.source, 1, fix, "warning")


def not_run(skill: Skill, why: str) -> list[str]:
    """What stands in place of each command's output."""
    return [_no_output(script, f"it was not run, because {why}") for script in skill.commands]


async def outputs(ctx: ToolContext, values: Placeholders) -> list[str]:
    """The output of each of the skill's commands. When the call is repeated, what has run comes from the log."""
    found: list[str] = []
    recorded = dict(_recorded(ctx.run, ctx.call_id))
    for script in values.skill.commands:
        step = _step(len(found), script)
        if step not in recorded:
            recorded[step] = await _output(ctx, step, script, values)
            await _record(ctx, step, recorded[step])
        found.append(recorded[step])
    return found


def take_over(run: RunContext, call_id: str, skill: Skill, earlier: Log, earlier_call_id: str) -> None:
    """Record for a call what a call in another log got from the same commands, so that those do not run again."""
    records = (entry.data for entry in earlier.everywhere(Custom, _KIND))
    by_script = {step.partition(":")[2]: output for of_call, step, output in records if of_call == earlier_call_id}
    for number, script in enumerate(skill.commands):
        if script in by_script:
            run.add(Custom(_KIND, [call_id, _step(number, script), by_script[script]]))


def _step(number: int, script: str) -> str:
    return f"{number}:{script}"


async def _output(ctx: ToolContext, step: str, script: str, values: Placeholders) -> str:
    from harness.tools.shell import Shell

    async def run(call: Call) -> ToolResult:
        await _record(ctx, step, _no_output(script, _INTERRUPTED))  # Committed first: a crash must not hide this.
        return ToolResult((await call.tool(ToolContext(ctx.run, call), **call.values),))

    try:
        command, variables = await in_thread(_with_values, script, values)
        shell = Shell(None, _SECONDS, variables).tool()
        result = await through_middleware(ctx.run, Call(ctx.call_id, shell, {"command": command}, approved=True), run)
    except ToolError as error:
        return _no_output(script, str(error))
    return result.text


def _with_values(script: str, values: Placeholders) -> tuple[str, dict[str, str]]:
    """The command and its variables. Any value but a plain word is passed in a variable, so it cannot become shell."""
    variables: dict[str, str] = {}

    def word(value: str, quote: str) -> str:
        if _PLAIN_WORD.fullmatch(value):
            return value
        name = f"SKILL_VALUE_{len(variables)}"
        variables[name] = value
        return {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[quote] % name

    def write(value: str, placeholder: re.Match[str]) -> str:
        quote = _quote_at(script, placeholder.start())
        is_plain = all(map(_PLAIN_WORD.fullmatch, filter(None, value.split(" "))))
        if not is_plain and _EVALUATES.search(script):
            raise ToolError("it was not run, because it could read a value that is filled in as code")
        if value == values.arguments and not quote and "ARGUMENTS" in (placeholder["bare"], placeholder["braced"]):
            return " ".join(word(each, quote) for each in values.words)
        return word(value, quote) if value else ""

    command = values.fill(script, write)
    if unfilled := re.search(r"\$\{?CLAUDE_\w+\}?", command):  # The shell would read it as nothing.
        raise ToolError(f"it was not run, because {unfilled[0]} has no value here")
    return command, variables


def _quote_at(script: str, position: int) -> str:
    """The quotation mark that is open there, if any. A wrong answer can split or garble a value, but never run it."""
    opened = [""]
    for mark in _MARK.findall(script, 0, position):
        inside = opened[-1]
        if inside + mark in ("''", '""', "$()"):
            opened.pop()
        elif (mark == "$(" and inside != "'") or (mark in ("'", '"') and inside in ("", "$(")):
            opened.append(mark)
    return opened[-1].removeprefix("$(")


def _no_output(script: str, why: str) -> str:
    return f"[No output of the command `{script}`: {why.rstrip('.')}.]"


async def _record(ctx: ToolContext, step: str, output: str) -> None:
    ctx.run.add(Custom(_KIND, [ctx.call_id, step, output]))
    await ctx.run.commit()


def _recorded(run: RunContext, call_id: str) -> Iterator[tuple[str, str]]:
    for entry in run.entries:
        match entry:
            case Custom(kind=kind, data=[str(of_call), str(step), str(output)]) if (kind, of_call) == (_KIND, call_id):
                yield step, output
