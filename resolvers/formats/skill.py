"""What the fields of a skill file mean."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from resolvers.artifacts import Lines, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.formats import grants
from resolvers.formats.document import Document
from resolvers.formats.fields import GRANTING_KEY, as_bool

_GRANTING = re.compile(GRANTING_KEY)

# The rules of the Agent Skills specification.
_SPEC_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_SPEC_MAX_NAME = 64
_SPEC_MAX_DESCRIPTION = 1024
_SPEC_MAX_COMPATIBILITY = 500


def read_skill(
    text: str,
    *,
    source: str,
    stem: str,
    scope: str,
    folder: str | None,
    code: str | None,
    files: Mapping[str, str | bytes] | None = None,
) -> tuple[Skill, list[Diagnostic]]:
    """A skill and its warnings. `stem` is the name of its folder, or of its file if it has none.

    `files`, even if empty, stand for a folder.
    """
    doc = Document(text, source)
    description = doc.take_description("skill")
    name = doc.take_name(default=stem)
    further = _take_further_fields(doc) if doc.fields else {}  # Most skills have a name and a description alone.
    if files:
        further["files"] = dict(files)
    skill = Skill(
        name=name,
        description=description,
        body=doc.body,
        scope=scope,
        source=source,
        dir=folder,
        code=code,
        lines=Lines(doc.lines),
        **further,
    )
    if "name" not in doc.lines:
        doc.warn("missing-name", "name", f'add "name: {skill.name}"', spec=True)
    has_folder = folder is not None or files is not None
    for breach, key, fix in breaches_of_specification(skill, stem if has_folder else None):
        doc.warn(breach, key, fix, spec=True)
    return skill, doc.warnings


def _take_further_fields(doc: Document) -> dict[str, Any]:
    return {
        "disable_model_invocation": _take_hidden(doc),
        "tools": _take_tools(doc),
        "applies_to": doc.take_names("appliesto") or (),
        "license": doc.take_text("license") or None,
        "compatibility": doc.take_text("compatibility") or None,
        "metadata": doc.take("metadata", dict) or {},
        "extra": doc.extra(),
    }


def _take_hidden(doc: Document) -> bool:
    written = doc.take("disablemodelinvocation")
    if written is None:
        return False
    hidden = as_bool(written)
    if hidden is None:
        doc.warn("bad-value", "disablemodelinvocation", "write true or false: it is read as true")
        return True
    return hidden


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
