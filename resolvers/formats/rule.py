"""What a rule's frontmatter says about where it applies."""

from typing import NamedTuple

from resolvers.artifacts import plain_key
from resolvers.diagnostics import BadFile
from resolvers.formats import frontmatter
from resolvers.formats.fields import Field, as_bool
from resolvers.globs import listed
from resolvers.products import PLUGIN_RULES, RuleFormat

_EVERY_FILE = ("**", "**/*")


class Rule(NamedTuple):
    """With no `globs`, it always applies."""

    body: str
    globs: tuple[str, ...] = ()


class NotApplied(BadFile):
    """A rule is sound, but of a kind that only its own product applies."""


def read_rule(text: str, format: RuleFormat) -> Rule:
    """Raises `BadFile`."""
    fields, body = _parts(text)
    if excluded := fields.get("excludeagent"):
        _refuse_if_for_reviews(excluded)
    if (always := fields.get("alwaysapply")) and as_bool(always.value):
        return Rule(body)
    globs = _globs(fields, format)
    if not globs and not format.applies_by_default:
        fix = (
            "a rule that a person or the model has to choose is not applied: "
            f'add "{format.globs_key}: **", or narrower globs, or make it a skill'
        )
        raise NotApplied("unsupported", fix)
    has_exceptions = any(glob.startswith("!") for glob in globs)
    if not has_exceptions and any(glob in _EVERY_FILE for glob in globs):
        return Rule(body)
    return Rule(body, globs)


def _parts(text: str) -> tuple[dict[str, Field], str]:
    try:
        parts = frontmatter.parse(text)
    except BadFile as fault:
        if fault.code == "no-frontmatter":
            return {}, text
        raise
    return {plain_key(field.key): field for field in parts.fields}, parts.body


def _refuse_if_for_reviews(excluded: Field) -> None:
    if set(listed(excluded.value)) - {"code-review"}:
        fix = 'it is for code review alone, so it is not applied: remove "excludeAgent" to apply it'
        raise NotApplied("unsupported", fix, excluded.line)


def _globs(fields: dict[str, Field], format: RuleFormat) -> tuple[str, ...]:
    """Rules get copied from product to product, so any product's key counts."""
    for known in (format, *PLUGIN_RULES):
        field = fields.get(plain_key(known.globs_key))
        if field is None or not field.value:
            continue
        if not isinstance(field.value, str | list):
            raise BadFile("bad-value", f'write "{field.key}" as a list of quoted globs', field.line)
        if globs := listed(field.value):
            return tuple(map(_anywhere, globs)) if known.matches_names_anywhere else globs
    return ()


def _anywhere(glob: str) -> str:
    if "/" in glob or glob == "**":
        return glob
    return f"!**/{glob[1:]}" if glob.startswith("!") else f"**/{glob}"
