"""Standing rules, and when each applies."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from pydantic import Field, field_validator

from resolvers.artifacts import Artifact

_FRONTMATTER = re.compile(r"\A---\n(?:(?!---).*\n)*+---\n+")
_RULE_KEY = re.compile(r"(?m)^(?:paths|globs|applyTo|alwaysApply):")
_FILE_NAME_AS_TITLE = re.compile(r"\A#+ *[\w.-]+\.md *\n")


class Instructions(Artifact):
    """Standing rules. `dir` is the folder that they govern, relative to the workdir; None means everywhere.

    With `globs`, they govern only the paths in that folder that match. `label` is what the model is told they are from.
    """

    content: str
    dir: str | None = None
    globs: tuple[str, ...] = Field(default=(), exclude_if=lambda globs: not globs)
    label: str | None = Field(default=None, exclude_if=lambda label: label is None)
    imported_by: str | None = Field(default=None, exclude=True)
    """The `source` of the instructions whose `@path` brought these in. It is not stored, nor part of the digest."""

    @field_validator("dir", mode="before")
    @classmethod
    def _normalise(cls, value: object) -> object:
        if isinstance(value, PurePath):
            value = value.as_posix()
        if isinstance(value, str):
            return posixpath.normpath(value)
        return value

    @property
    def nested(self) -> bool:
        """Whether they stay out of the prompt until a path is touched: they have globs, or are below the workdir."""
        first, _, _ = (self.dir or "").partition("/")
        return bool(self.globs) or first not in ("", ".", "..")

    @property
    def reach(self) -> str:
        """What they govern, from the workdir, for people to read: `web/`, or `src/**/*.ts, *.json`."""
        folder = self.dir or "."
        if not self.globs:
            return f"{folder}/"
        prefix = "" if folder == "." else f"{folder}/"
        return ", ".join(f"!{prefix}{glob[1:]}" if glob.startswith("!") else prefix + glob for glob in self.globs)


def gist(content: str) -> str:
    """Equal for a text and its copy under another file's name, and for a rule and an import of its whole file."""
    header = _FRONTMATTER.match(content)
    if header and _RULE_KEY.search(header[0]):
        content = content[header.end() :]
    return _FILE_NAME_AS_TITLE.sub("", content).strip()


def each_once(found: Sequence[Instructions]) -> Iterator[Instructions]:
    """Each text once in the prompt, or else once for each place that it governs. The host's own are all kept."""
    in_prompt = {gist(item.content) for item in found if not item.nested}
    files_in_prompt = {item.source for item in found if not item.nested}
    seen = set()
    for item in found:
        text = gist(item.content)
        reach = item.reach if item.nested else None
        # In another folder, the same `@path` imports another file.
        is_in_prompt = text in in_prompt and ("@" not in text or item.source in files_in_prompt)
        is_a_repeat = (text, reach) in seen or (item.nested and is_in_prompt)
        seen.add((text, reach))
        if item.source == "code" or not is_a_repeat:
            yield item
