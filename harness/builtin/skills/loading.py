"""What the model is given when a skill is loaded."""

import json
import mimetypes
import shlex
from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from durable import (
    AnyTool,
    Content,
    Entry,
    File,
    Log,
    Message,
    ToolContext,
    ToolError,
    ToolResult,
    get_logger,
    visual_type,
)
from harness.builtin.skills.placeholders import Placeholders
from harness.workdir import Places
from resolvers import Skill, SourceError, bundle, far_path, holds_secrets

_PIN_PREFIX = "skill:"
logger = get_logger(__name__)
_LISTED_FILES = 100
_SCRIPTS = (".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1")


def pin(skill: Skill) -> str:
    return _PIN_PREFIX + skill.key


def key_in(pin: str) -> str | None:
    """The key of the skill that has this pin, if it is a skill's."""
    return pin.removeprefix(_PIN_PREFIX) if pin.startswith(_PIN_PREFIX) else None


def was_loaded(log: Log, skill: Skill) -> bool:
    """It counts when compaction has set it aside too, so that a call that waits for approval can still run."""
    return pin(skill) in log.pins or pin(skill) in log.set_aside


def set_aside_text(log: Log, pin: str) -> str | None:
    """The skill as it had been loaded, if compaction has set it aside."""
    if pin not in log.set_aside:
        return None
    entry = log[log.set_aside[pin]]
    return entry.text if isinstance(entry, Content) else None


def in_view(log: Log, pin: str, start: str) -> bool:
    """Whether the model can see an entry with this pin whose text starts so."""
    entry = log.pins.get(pin)
    return entry is not None and entry.id not in log.withheld and entry.text.startswith(start)


def repeats_a_skill(log: Log, message: Message) -> bool:
    """Whether the message loads a skill that the model can already see."""
    if message.pin is None or key_in(message.pin) is None:
        return False
    return in_view(log, message.pin, message.text)


def already_loaded(skill: Skill) -> str:
    return f"The skill {skill.key!r} is already loaded, above. Follow it."


def loads(entry: Entry, skill: Skill) -> bool:
    """Asking for a skill that is still in view counts too. One that forks is loaded only by its sub-agent."""
    if not isinstance(entry, Message | ToolResult):
        return False
    if entry.pin == pin(skill):
        return True
    if isinstance(entry, ToolResult):
        return entry.name == "skill" and entry.text == already_loaded(skill)
    return not skill.fork and f"{entry.text} ".startswith(f"{as_typed(skill, '').text} ")


def as_typed(skill: Skill, arguments: str) -> Message:
    """What the transcript shows of a skill that was asked for."""
    return Message((f"/{skill.key} {arguments}".strip(),))


def heading(values: Placeholders, outputs: Sequence[str]) -> str:
    """The whole body, as it was at the build, and any arguments that it has no place for."""
    text = f"<skill name={to_json(values.skill.key).decode()}>\n{values.body(outputs)}\n</skill>"
    if values.arguments and not values.uses_the_arguments():
        text += f"\nARGUMENTS: {values.arguments}"
    return text


def appendix(values: Placeholders, functions: Mapping[str, AnyTool]) -> str:
    """Where it applies, its functions and its files. Trouble with the files does not cost the body."""
    skill = values.skill
    text = _where_it_applies(skill)
    # Spelt out whole, or a small model calls the function as if it were a tool.
    for name, function in functions.items():
        call = f'{{"name": "skill_call", "arguments": {{"function": "{name}", "arguments": ARGS}}}}'
        schema = json.dumps(function.parameters, ensure_ascii=False)
        text += f"\n{function.description} Call: {call} where ARGS fits {schema}"
    try:
        files = [name for name in bundle.files(skill, cases=False) if name != "impl.py" or skill.code is None]
        if files:
            text += f"\nRead its files with the skill tool's `file`:\n{_listing(files)}"
        if any(name.startswith("scripts/") or name.endswith(_SCRIPTS) for name in files):
            text += f"\nTo run a script, put this folder before its path: {shlex.quote(str(values.folder))}"
        elif _is_where_commands_run(values) and values.folder:
            text += f"\nIts folder, where its relative paths start: {shlex.quote(values.folder)}"
    except (OSError, ToolError) as error:
        logger.warning("the files of skill %r are out of reach: %s", skill.key, error)
        text += f"\nIts files are out of reach ({type(error).__name__})."
    return text


def _where_it_applies(skill: Skill) -> str:
    text = ""
    if skill.plugin_root:
        plugin, _, _ = skill.scope.partition(":")
        text += f"\nIt is part of the plugin {plugin}."
    elif skill.scope and not _is_only_a_namespace(skill):
        folder, _, _ = skill.scope.partition(":")
        text += f"\nIt applies to work in {folder}."
    if skill.paths:
        text += f"\nIt is for files that match {', '.join(skill.paths)}."
    return text


def _is_only_a_namespace(skill: Skill) -> bool:
    """The `git` of `commands/git/fix.md` groups commands, and is no folder of the project."""
    return skill.source.endswith(
        (f"/commands/{skill.scope}/{skill.name}.md", f"/prompts/{skill.scope}/{skill.name}.md")
    )


def _is_where_commands_run(values: Placeholders) -> bool:
    return far_path(values.skill.source) is not None or not (_is_off_the_disk(values.skill) or values.is_remote)


def _is_off_the_disk(skill: Skill) -> bool:
    return bool(skill.files) or "://" in (far_path(skill.dir) or skill.dir or "")


def read(ctx: ToolContext, skill: Skill, path: str) -> str | File:
    """A bundled file, or the list of a bundled folder."""
    skill = Places.of(ctx.run).with_its_files(skill)

    def through_the_gate(file: str) -> bytes:
        with Places.of(ctx.run).open_bundled(ctx.call, file) as opened:
            return opened.read()

    if _is_off_the_disk(skill) and holds_secrets(path.replace("\\", "/")):
        ctx.ask(f"{path!r} usually holds secrets")
    try:
        data = bundle.read(skill, path, cases=False, read_local=through_the_gate)
    except FileNotFoundError as error:
        folder = path.rstrip("/") + "/"
        inside = [name for name in bundle.files(skill, cases=False) if name.startswith(folder)]
        if inside:
            return "\n".join(inside)
        raise ToolError(str(error)) from None
    except SourceError:  # It names the host's storage, so it stays an unexpected exception, which end users do not see.
        raise
    except OSError as error:
        raise ToolError(error.strerror or str(error)) from None
    declared, _ = mimetypes.guess_type(path)
    kind = visual_type(data, declared or "")
    if kind:
        return File(data, kind, path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text, an image or a PDF, so it cannot be shown.") from None


def _listing(files: list[str]) -> str:
    if len(files) <= _LISTED_FILES:
        return "\n".join(files)
    top_level = list(dict.fromkeys(map(_top_level, files)))
    lines = top_level[:_LISTED_FILES]
    if len(top_level) > _LISTED_FILES:
        lines.append(f"(and {len(top_level) - _LISTED_FILES} more)")
    lines.append("Give a folder as `file` to list it.")
    return "\n".join(lines)


def _top_level(path: str) -> str:
    """The file itself, or its outermost folder with a slash."""
    first, slash, _ = path.partition("/")
    return first + slash
