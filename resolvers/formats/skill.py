"""What the fields of a skill file mean."""

import re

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
    text: str, *, source: str, stem: str, scope: str, folder: str | None, code: str | None
) -> tuple[Skill, list[Diagnostic]]:
    """A skill and its warnings. `stem` is the name of its folder, or of its file if it has none."""
    doc = Document(text, source)
    description = doc.take_description("skill")
    skill = Skill(
        name=doc.take_name(default=stem),
        description=description,
        body=doc.body,
        scope=scope,
        source=source,
        dir=folder,
        code=code,
        disable_model_invocation=_take_hidden(doc),
        tools=_take_tools(doc),
        applies_to=doc.take_names("appliesto") or (),
        license=doc.take_text("license") or None,
        compatibility=doc.take_text("compatibility") or None,
        metadata=doc.take("metadata", dict) or {},
        extra=doc.extra(),
        lines=Lines(doc.lines),
    )
    _check_against_specification(doc, skill, stem)
    return skill, doc.warnings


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


def _check_against_specification(doc: Document, skill: Skill, stem: str) -> None:
    name = skill.name
    if "name" not in doc.lines:
        doc.warn("missing-name", "name", f'add "name: {name}"', spec=True)
    if len(name) > _SPEC_MAX_NAME or name != name.lower() or not _SPEC_NAME.fullmatch(name):
        fix = f"use up to {_SPEC_MAX_NAME} lower-case letters, digits and single hyphens"
        doc.warn("name-format", "name", fix, spec=True)
    elif skill.dir and name != stem:
        doc.warn("name-mismatch", "name", f"give the skill {name!r} and its folder {stem!r} one name", spec=True)
    _check_length(doc, "description", skill.description, _SPEC_MAX_DESCRIPTION)
    _check_length(doc, "compatibility", skill.compatibility or "", _SPEC_MAX_COMPATIBILITY)


def _check_length(doc: Document, key: str, text: str, limit: int) -> None:
    if len(text) > limit:
        doc.warn(f"long-{key}", key, f"shorten it from {len(text):,} to {limit:,} characters", spec=True)
