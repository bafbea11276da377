"""Skills of one source that claim the same name, as happens when a folder is copied and only it is renamed."""

import posixpath
from collections import Counter

from resolvers.artifacts import Skill
from resolvers.diagnostics import Diagnostic


def under_their_folders_names(items: list[Skill | Diagnostic]) -> list[Skill | Diagnostic]:
    """The items, where each skill whose key another claims too has its folder's name instead, and a warning."""
    claims = Counter(item.key for item in items if isinstance(item, Skill))
    if max(claims.values(), default=1) == 1:
        return items
    settled: list[Skill | Diagnostic] = []
    for item in items:
        if isinstance(item, Skill) and claims[item.key] > 1:
            settled += _renamed(item)
        else:
            settled.append(item)
    return settled if settled == items else under_their_folders_names(settled)  # A new name may be claimed too.


def _renamed(skill: Skill) -> list[Skill | Diagnostic]:
    folder, _, _ = (skill.dir or "").partition("::")
    name = posixpath.basename(folder)
    if name in ("", skill.name):
        return [skill]
    fix = f"another skill is named {skill.name!r} too, so this one is {name!r}, as its folder is: write that name here"
    warning = Diagnostic("duplicate-name", skill.source, skill.lines.of("name"), fix, "warning")
    return [skill.model_copy(update={"name": name}), warning]
