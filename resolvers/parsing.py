"""Skill and agent files that a host keeps as text, such as in a database."""

from collections.abc import Mapping

from resolvers.artifacts import AgentDef, Skill
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.agent import read_agent
from resolvers.formats.skill import read_skill
from resolvers.formats.text import decode
from resolvers.sources.tree import MAX_FILE, too_large


def parse_skill(
    text: str | bytes,
    *,
    name: str = "",
    source: str = "",
    files: Mapping[str, str | bytes] | None = None,
) -> list[Skill | Diagnostic]:
    """What a resolver yields for this SKILL.md: the skill and then its warnings, or the one error that costs it.

    `name` stands for the name of its folder, and `source` for its path.
    """
    source = source or _source_for(name)
    try:
        skill, warnings = read_skill(_as_read(text), source=source, stem=name, scope="", files=dict(files or {}))
    except BadFile as fault:
        return [fault.at(source)]
    return [skill, *warnings]


def parse_agent(text: str | bytes, *, name: str = "", source: str = "") -> list[AgentDef | Diagnostic]:
    """As `parse_skill`, for an agent file. `name` stands for the file's name without ".md"."""
    source = source or _source_for(name)
    try:
        agent, warnings = read_agent(_as_read(text), source=source, stem=name, scope="")
    except BadFile as fault:
        return [fault.at(source)]
    return [*warnings] if agent is None else [agent, *warnings]


def _source_for(name: str) -> str:
    return f"text:{name}" if name else "text"


def _as_read(text: str | bytes) -> str:
    """The text as it would come from a file."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"expected the file's text or bytes, not {type(text).__name__}")
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    if len(data) > MAX_FILE:
        raise too_large(MAX_FILE)
    return decode(data)
