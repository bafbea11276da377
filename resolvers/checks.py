"""What a skill or an agent that was made in code would be told if it were a file."""

import re
from collections.abc import Iterator
from dataclasses import replace

from resolvers.artifacts import AgentDef, Named, Skill
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.sources.carried import CarriedTree
from resolvers.sources.tree import MAX_FILE, too_large

_SURROGATE = re.compile("[\ud800-\udfff]")


def check(item: Named) -> tuple[bool, list[Diagnostic]]:
    """Whether the artifact can be used, and its diagnostics, less those that parsing it has given already."""
    files = item.files if isinstance(item, Skill) else {}
    if item.lines.are_known and not files:
        return True, []
    if not all(map(_can_be_stored, (item.name, item.description, _text_of(item), *files, *files.values()))):
        fix = "decode its text as UTF-8: it holds a lone surrogate"
        return False, [_naming(item, Diagnostic("not-utf8", item.source, 1, fix))]
    found = [] if item.lines.are_known else list(_of_fields(item))
    if isinstance(item, Skill) and files:
        found += _of_files(item)
    return True, [_naming(item, diagnostic) for diagnostic in found]


def _text_of(item: Named) -> str:
    if isinstance(item, Skill):
        return item.body
    return item.prompt if isinstance(item, AgentDef) else ""


def _can_be_stored(text: str | bytes) -> bool:
    return isinstance(text, bytes) or text.isascii() or not _SURROGATE.search(text)


def _of_fields(item: Named) -> Iterator[Diagnostic]:
    """Faults for which a file would be left out are only warnings here, since the artifact works as it is."""
    from resolvers.formats.document import check_name
    from resolvers.formats.skill import breaches_of_specification

    faults = []
    if not item.description.strip():
        faults.append(BadFile("missing-description", "give it a description that says when to use it"))
    if len(_text_of(item).encode()) > MAX_FILE:
        faults.append(too_large(MAX_FILE))
    try:
        check_name(item.name.strip())
    except BadFile as fault:
        faults.append(fault)
    yield from (replace(fault.at(item.source), severity="warning") for fault in faults)
    if isinstance(item, Skill):
        for code, _, fix in breaches_of_specification(item, folder_name=None):
            yield Diagnostic(code, item.source, 1, fix, "warning", spec=True)


def _of_files(skill: Skill) -> Iterator[Diagnostic]:
    for name, fault in CarriedTree(skill.files).faults.items():
        yield Diagnostic(fault.code, skill.source, 1, f"the file {name[:200]!r} is left out: {fault.fix}")
    if "impl.py" in skill.files and skill.code is None:
        fix = "an impl.py among its files is never run: if you trust it, pass its text as code="
        yield Diagnostic("untrusted-code", skill.source, 1, fix, "warning")


def _naming(item: Named, diagnostic: Diagnostic) -> Diagnostic:
    """Many artifacts share the source "code", so that alone does not say which is at fault."""
    kind = "skill" if isinstance(item, Skill) else "agent"
    return replace(diagnostic, fix=f"{kind} {item.key[:80]!r}: {diagnostic.fix}")
