"""What the fields of a skill or a command mean."""

import re
from collections.abc import Iterator
from typing import Any

from resolvers import globs
from resolvers.artifacts import PLUGIN_ROOT, Lines, Skill
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import frontmatter, grants
from resolvers.formats.document import Document
from resolvers.formats.fields import FORBIDDING_KEY, GRANTING_KEY
from resolvers.formats.markdown import mentions, prose
from resolvers.formats.vocabulary import COMMAND_SUFFIX, UNFILLED, UNFILLED_IN_PROMPTS, UNSUPPORTED_IN_SKILLS

_GRANTING = re.compile(GRANTING_KEY)
_FORBIDDING = re.compile(FORBIDDING_KEY)
_COMMENT = re.compile(r"(?s)<!--.*?-->")
_COUNTS_FROM_ZERO = re.compile(r"\$0(?!\.?\d)|\$ARGUMENTS\[")
_LIKE_A_FILE = re.compile(r"^[$.~/]|\.[A-Za-z]\w*$|/$")
_OPENING_CHARS = 10_000
_MAX_FIRST_LINE = 250

# The rules of the Agent Skills specification.
_SPEC_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_SPEC_MAX_NAME = 64
_SPEC_MAX_DESCRIPTION = 1024
_SPEC_MAX_COMPATIBILITY = 500


def read_skill(text: str, *, stem: str, source: str, **known: Any) -> tuple[Skill, list[Diagnostic]]:
    """A skill and its warnings. `stem` is the name of its folder, or of its file if it has none.

    `known` holds the fields that do not come from the text. `files` among them, even if empty, stand for a folder.
    """
    doc = Document(frontmatter.parse(text), source)
    description = doc.take_description("skill")
    skill = _skill(doc, doc.take_name(default=stem), description, known)
    if "name" not in doc.lines:
        doc.warn("missing-name", "name", f'add "name: {skill.name}"', spec=True)
    has_folder = skill.dir is not None or "files" in known
    for breach, key, fix in breaches_of_specification(skill, stem if has_folder else None):
        doc.warn(breach, key, fix, spec=True)
    return _with_triggers(skill, doc), doc.warnings


def read_command(text: str, *, stem: str, source: str, **known: Any) -> tuple[Skill, list[Diagnostic]]:
    """As `read_skill`, for a command or a prompt file. It needs no frontmatter, and no specification covers it."""
    doc = Document(frontmatter.parse_optional(text), source)
    doc.warnings = [item for item in doc.warnings if not item.spec]  # `argument-hint: [a] [b]` is no YAML, and usual.
    description = doc.take_description("command", default=_first_line(doc.body))
    name = COMMAND_SUFFIX.sub("", stem)
    if name != stem:
        name = doc.take_name(default=name)
        known["disable_model_invocation"] = True
        _warn_of_each(doc, UNFILLED_IN_PROMPTS)
    elif doc.take_name(default=name) != name:
        doc.warn("unsupported-field", "name", f'"name" is not applied: a command has the name of its file, {name!r}')
    if files := _mentioned_files(doc.body):
        fix = f"the model is not given the content of {', '.join(files)[:200]}: tell it to read that with a tool"
        doc.warn("unfilled-placeholder", "", fix)
    if "arguments" not in doc.fields and _counts_from_one(doc.body):
        known["arguments"] = tuple("123456789")
    return _with_triggers(_skill(doc, name, description, known), doc), doc.warnings


def _skill(doc: Document, name: str, description: str, known: dict[str, Any]) -> Skill:
    fields = _take_further_fields(doc) | known if doc.fields else known  # Most have a name and a description alone.
    if "$" in doc.body:
        _warn_of_unfilled_placeholders(doc, is_in_a_plugin="plugin_root" in known)
    return Skill(name=name, description=description, body=doc.body, source=doc.source, lines=Lines(doc.lines), **fields)


def _warn_of_each(doc: Document, placeholders: re.Pattern[str]) -> None:
    for placeholder in dict.fromkeys(placeholders.findall(doc.body)):
        doc.warn("unfilled-placeholder", "", f"{placeholder} is left as it is: say in words what it stands for")


def _warn_of_unfilled_placeholders(doc: Document, *, is_in_a_plugin: bool) -> None:
    _warn_of_each(doc, UNFILLED)
    if not is_in_a_plugin and PLUGIN_ROOT in doc.body:
        fix = f"{PLUGIN_ROOT} is left as it is: load the skill's folder as a plugin, or write ${{CLAUDE_SKILL_DIR}}"
        doc.warn("unfilled-placeholder", "", fix)


def _with_triggers(skill: Skill, doc: Document) -> Skill:
    """`when_to_use` joins the description, though the specification's limit on that does not count it."""
    triggers = _as_list(doc.take(doc.key_for("triggers"))) if doc.fields else ()
    if not triggers:
        return skill
    return skill.model_copy(update={"description": " ".join([skill.description, *triggers]), "extra": doc.extra()})


def _first_line(body: str) -> str:
    for line in _COMMENT.sub("", body[:_OPENING_CHARS]).split("\n"):
        if words := line.strip().lstrip("#").strip():
            return words[:_MAX_FIRST_LINE]
    return ""


def _mentioned_files(body: str) -> list[str]:
    """Other products put the content of an `@path` in its place. `@someone` and `@scope/package` are not paths."""
    if "@" not in body:
        return []
    paths = (mention.path.rstrip(".,;:!?)*") for mention in mentions(prose(body)))
    return [f"@{path}" for path in dict.fromkeys(paths) if _LIKE_A_FILE.search(path)]


def _counts_from_one(body: str) -> bool:
    """In Codex, in OpenCode and in older Claude Code, `$1` is the first argument. Such a command has no `$0`."""
    return "$1" in body and not _COUNTS_FROM_ZERO.search(body)


def _take_further_fields(doc: Document) -> dict[str, Any]:
    fields = {
        "disable_model_invocation": doc.take_switch("hidden_from_model", default=False),
        "user_invocable": doc.take_switch("user_invocable", default=True),
        "argument_hint": _take_hint(doc),
        "arguments": _take_arguments(doc),
        "paths": globs.listed(doc.take(doc.key_for("paths"))),
        "applies_to": doc.take_names(doc.key_for("applies_to")) or (),
        "disallowed_tools": _take_disallowed(doc),
        "license": doc.take_text("license") or None,
        "compatibility": doc.take_text("compatibility") or None,
        "metadata": doc.take("metadata", dict) or {},
    }
    if doc.says("fork"):
        doc.take("context")
        model = doc.take_text("model")
        fields |= {"fork": True, "agent": doc.take_text("agent"), "model": "" if model == "inherit" else model}
    doc.warn_of_unsupported(UNSUPPORTED_IN_SKILLS)
    return fields | {"tools": _take_tools(doc), "extra": doc.extra()}


def _take_hint(doc: Document) -> str:
    written = doc.take(doc.key_for("argument_hint"))
    hint = ", ".join(_as_list(written))
    return f"[{hint}]" if hint and isinstance(written, list) else hint  # YAML takes `[file]` for a list.


def _take_arguments(doc: Document) -> tuple[str, ...]:
    """Names, or entries that each have a `name`."""
    written = doc.take(doc.key_for("arguments"))
    if isinstance(written, list):
        written = [item.get("name") if isinstance(item, dict) else item for item in written]
    return grants.names(written)


def _as_list(value: object) -> list[str]:
    """A value, or each item of a list, as text."""
    items = value if isinstance(value, list) else [value]
    return [str(item).strip() for item in items if item not in (None, "")]


def _take_disallowed(doc: Document) -> grants.Names:
    names: grants.Names = ()
    for key in doc.keys_matching(_FORBIDDING):
        try:
            names += grants.forbidden(doc.take(key))
        except grants.Unclear:
            raise BadFile("unclear-tools", "write a plain list of the tools to forbid", doc.lines[key]) from None
    return names


def _take_tools(doc: Document) -> grants.Names | None:
    keys = doc.keys_matching(_GRANTING)
    if not keys:
        return None
    try:
        grant = grants.allowed(doc.take(keys[0]))
    except grants.Unclear:
        doc.warn("bad-value", keys[0], "write a plain list of tools: it is read as none")
        return ()
    if grant.forbidden and grant.only in (None, grants.EVERYTHING):
        return ()  # A skill has no way to say "all but these".
    return grant.only


def breaches_of_specification(skill: Skill, folder_name: str | None) -> Iterator[tuple[str, str, str]]:
    """The code, the field and the fix of each."""
    name = skill.name
    if len(name) > _SPEC_MAX_NAME or name != name.lower() or not _SPEC_NAME.fullmatch(name):
        yield "name-format", "name", f"use up to {_SPEC_MAX_NAME} lower-case letters, digits and single hyphens"
    elif folder_name and name != folder_name:
        yield "name-mismatch", "name", f"give the skill {name!r} and its folder {folder_name!r} one name"
    for key, text, limit in (
        ("description", skill.description, _SPEC_MAX_DESCRIPTION),
        ("compatibility", skill.compatibility or "", _SPEC_MAX_COMPATIBILITY),
    ):
        if len(text) > limit:
            yield f"long-{key}", key, f"shorten it from {len(text):,} to {limit:,} characters"
