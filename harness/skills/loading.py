"""What the model is given when a skill is loaded."""

import mimetypes
import shlex
from collections.abc import Mapping

from pydantic_core import to_json

from durable import File, Log, Middleware, NextRun, Result, RunContext, ToolError
from durable.tools import AnyTool
from resolvers import Skill, SourceError, bundle

_LISTED_FILES = 100
_SCRIPTS = (".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1")


class LoadOnce(Middleware):
    """Drops from a run's input a skill that the model already has in view."""

    name = ""

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        for item in list(run.input):
            if item.pin and item.pin.startswith("skill:") and in_view(run.log, item.pin, item.text):
                run.input.remove(item)
        return await next()


def pin(skill: Skill) -> str:
    return f"skill:{skill.key}"


def in_view(log: Log, pin: str, start: str) -> bool:
    return (entry := log.pins.get(pin)) is not None and entry.id not in log.withheld and entry.text.startswith(start)


def heading(skill: Skill, arguments: str | None = None) -> str:
    """The whole body, as it was at the build."""
    body = skill.body if arguments is None else skill.body.replace("$ARGUMENTS", arguments)
    return f"<skill name={to_json(skill.key).decode()}>\n{body}\n</skill>"


def appendix(skill: Skill, functions: Mapping[str, AnyTool]) -> str:
    """Its functions and its files. Trouble with the files does not cost the body."""
    text = ""
    if functions:
        text += "\nCall its functions with the skill_call tool:"
        text += "".join(f"\n{to_json(function.spec).decode()}" for function in functions.values())
    try:
        if files := bundle.files(skill):
            text += f"\nRead its files with the skill tool's `file`:\n{_listing(files)}"
        if any(name.startswith("scripts/") or name.endswith(_SCRIPTS) for name in files):
            text += f"\nTo run a script, put this folder before its path: {shlex.quote(str(bundle.local_dir(skill)))}"
    except (OSError, SourceError) as error:
        text += f"\nIts files are out of reach: {error}"
    return text


def read(skill: Skill, path: str) -> str | File:
    """A bundled file, or the list of a bundled folder."""
    try:
        data = bundle.read(skill, path)
    except FileNotFoundError as error:
        if inside := [name for name in bundle.files(skill) if name.startswith(path.rstrip("/") + "/")]:
            return "\n".join(inside)
        raise ToolError(str(error)) from None
    except (OSError, SourceError) as error:
        raise ToolError(str(error)) from None
    kind = mimetypes.guess_type(path)[0]
    if kind in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
        return File(data, kind, path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text, an image or a PDF, so it cannot be shown.") from None


def _listing(files: list[str]) -> str:
    if len(files) <= _LISTED_FILES:
        return "\n".join(files)
    top = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in files))
    more = f"\n(and {len(top) - _LISTED_FILES} more)" if len(top) > _LISTED_FILES else ""
    return "\n".join(top[:_LISTED_FILES]) + more + "\nGive a folder as `file` to list it."
