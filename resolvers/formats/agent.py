"""What the fields of an agent file mean, as Claude Code, Codex, Copilot and OpenCode write them."""

import re
from collections.abc import Callable
from typing import TypeVar

from resolvers.artifacts import PLUGIN_ROOT, WRITING_TOOLS, AgentDef, Lines
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import codex, frontmatter, grants
from resolvers.formats.document import Document
from resolvers.formats.fields import FORBIDDING_KEY, GRANTING_KEY, as_bool
from resolvers.formats.vocabulary import AGENT_SUFFIX, SPELLINGS, UNSUPPORTED_IN_AGENTS

T = TypeVar("T")

_GRANTING = re.compile(GRANTING_KEY)
_FORBIDDING = re.compile(FORBIDDING_KEY)
_LIMITING = re.compile(rf"{GRANTING_KEY}|{FORBIDDING_KEY}|permissions?|readonly")
_REFUSAL = re.compile(r"(?i)\b(?:deny|ask|false)\b")
_KEY_IN_BODY = re.compile(r"(?m)^([a-z][\w-]*):")


def read_agent(
    text: str, *, source: str, stem: str, scope: str, plugin_root: str = "", is_toml: bool = False
) -> tuple[AgentDef | None, list[Diagnostic]]:
    """An agent definition, unless it is disabled, and its warnings. `stem` is the name of its file."""
    doc = Document(codex.parse_toml(text) if is_toml else frontmatter.parse(text), source)
    description = doc.take_description("agent")
    name = doc.take_name(default=AGENT_SUFFIX.sub("", stem))
    for key in SPELLINGS["disabled"]:
        if as_bool(doc.peek(key)):
            fix = "remove this line to use the agent"
            return None, [Diagnostic("disabled", source, doc.lines[key], fix, "warning")]
    _refuse_contradictions(doc)
    _refuse_unindented_permissions(doc)
    _refuse_limits_in_the_body(doc)
    tools = _take_tools(doc)
    if tools.only is None:
        _warn_of_misspelt_limits(doc)
    prompt = doc.body or doc.take_text(*SPELLINGS["prompt"])
    is_hidden = doc.take_switch("hidden_from_model", default=False)
    is_offered = doc.take_switch("offered_to_model", default=True)
    has_skills_table = is_toml and isinstance(doc.peek("skills"), dict)  # Codex's switches skills on and off by path.
    agent = AgentDef(
        name=name,
        description=description,
        prompt=prompt.replace(PLUGIN_ROOT, plugin_root) if plugin_root else prompt,
        plugin_root=plugin_root,
        scope=scope,
        source=source,
        model=_take_model(doc),
        tools=tools.only,
        disallowed_tools=tools.forbidden,
        skills=None if has_skills_table else doc.take_names("skills"),
        agents=doc.take_names(doc.key_for("subagents")),
        disable_model_invocation=is_hidden or not is_offered,
        extra=doc.extra(),
        lines=_lines(doc),
    )
    doc.warn_of_unsupported(UNSUPPORTED_IN_AGENTS)
    return agent, doc.warnings


def _lines(doc: Document) -> Lines:
    """`tools` and `disallowedTools` also stand for the other fields that can take their place."""
    lines = dict(doc.lines)
    for key, line in doc.lines.items():
        if _GRANTING.fullmatch(key):
            lines.setdefault("tools", line)
        elif _FORBIDDING.fullmatch(key) or key in SPELLINGS["permissions"]:
            lines.setdefault("disallowedtools", line)
    lines.setdefault("disallowedtools", lines.get("tools", 1))
    return Lines(lines)


def _take_model(doc: Document) -> str | None:
    preferred = doc.take("model", list)  # Copilot lists models in order of preference.
    model = preferred[0] if preferred else doc.take_text("model")
    return str(model or "").strip(grants.QUOTES) or None


def _take_tools(doc: Document) -> grants.Grant:
    """What an agent is granted and forbidden. Every field that narrows it counts."""
    switches = doc.peek("tools")
    has_switches = isinstance(switches, dict) and len(switches) > 0

    forbidden: list[str] = []
    for key in doc.keys_matching(_FORBIDDING):
        forbidden += _take_clear(doc, key, grants.forbidden)
    lists = [_take_clear(doc, key, grants.allowed) for key in reversed(doc.keys_matching(_GRANTING))]
    permissions = _take_permissions(doc)

    only = None
    for grant in (*lists, *permissions):
        only = _in_both(only, grant.only)
        forbidden += grant.forbidden

    # With an empty list, an agent is a planner and still delegates. With everything switched off, it does not.
    if only == () and (has_switches or any(grant.only is not None for grant in permissions)):
        forbidden.append("task")
    if _is_read_only(doc):
        forbidden += WRITING_TOOLS
    if doc.peek("sandboxmode") == "read-only":
        fix = "the agent gets no shell at all, though Codex would let it run commands that only read"
        doc.warn("unsupported-field", "sandboxmode", fix)
    return grants.Grant(only, tuple(dict.fromkeys(forbidden)))


def _take_permissions(doc: Document) -> list[grants.Grant]:
    found = []
    for key in SPELLINGS["permissions"]:
        if not _REFUSAL.search(str(doc.peek(key))):
            continue  # It narrows nothing, and may be another product's, such as GitHub's `contents: read`.
        grant = _take_clear(doc, key, grants.permitted)
        if grant.ask:
            fix = f'an agent file cannot ask first, so {", ".join(grant.ask)} is forbidden: write "deny" to say so'
            doc.warn("bad-value", key, fix)
        found.append(grant)
    return found


def _take_clear(doc: Document, key: str, read: Callable[[object], T]) -> T:
    try:
        return read(doc.take(key))
    except grants.Unclear as error:
        raise BadFile("unclear-tools", str(error), doc.lines[key]) from None


def _in_both(first: grants.Names | None, second: grants.Names | None) -> grants.Names | None:
    if second is None:
        return first
    if first is None or first == grants.EVERYTHING:
        return second
    if "*" in second:
        return first
    in_second = {name.lower() for name in second}
    return tuple(name for name in first if name.lower() in in_second)


def _is_read_only(doc: Document) -> bool:
    written = doc.peek("readonly")
    if written and as_bool(written) is not False:  # What is neither true nor false is read the safe way.
        return True
    return doc.says("read_only")


def _refuse_contradictions(doc: Document) -> None:
    for key, field in doc.contradictions:
        if _LIMITING.fullmatch(key):
            raise BadFile("unclear-tools", f'keep one "{field.key}": it is set twice, to different values', field.line)


def _refuse_unindented_permissions(doc: Document) -> None:
    is_empty = "permission" in doc.fields and doc.peek("permission") is None
    if not is_empty:
        return
    for field in doc.fields.values():
        if field.value == "deny":
            raise BadFile("unclear-tools", f'indent "{field.key}" under "permission:"', field.line)


def _refuse_limits_in_the_body(doc: Document) -> None:
    """A "---" in the description, or a second block, ends the frontmatter early and leaves its last fields behind."""
    before_rule, rule, _ = doc.body.removeprefix("---").partition("\n---")
    if not rule or "```" in before_rule:
        return
    _, _, last_paragraph = before_rule.rpartition("\n\n")
    for key in _KEY_IN_BODY.findall(last_paragraph):
        if _LIMITING.fullmatch(key.lower()) and key.lower().replace("-", "") not in doc.lines:
            fix = f'"{key}:" comes after the "---" that ends the frontmatter: remove or indent that "---"'
            raise BadFile("unclear-tools", fix, max(doc.lines.values()))


def _warn_of_misspelt_limits(doc: Document) -> None:
    for key, field in doc.fields.items():
        if "tool" in key:
            doc.warn("bad-value", key, f'"{field.key}" limits nothing: write "tools:" or "disallowedTools:"')
