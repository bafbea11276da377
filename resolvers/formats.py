"""What the fields of a skill or agent file mean, in the spellings of the tools that write them."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from resolvers import grants, header
from resolvers.artifacts import AgentDef, Skill
from resolvers.diagnostics import BadFile, Diagnostic

T = TypeVar("T")
MAX_NAME = 256
_LIMITING = re.compile(rf"{header.GRANTING}|{header.FORBIDDING}|permissions?|readonly")
_SPEC_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


def decode(data: bytes) -> str:
    """UTF-8 text with plain newlines."""
    try:
        text = data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        fix = f"byte {data[error.start]:#x} is of another encoding, such as UTF-16 or Windows-1252: save it as UTF-8"
        raise BadFile("not-utf8", fix, data.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise BadFile("not-utf8", "save the file as UTF-8 text: it holds NUL bytes, as UTF-16 does")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class _Document:
    """A parsed file. Each known field is taken out, and those left over are the artifact's `extra`."""

    def __init__(self, text: str, source: str) -> None:
        fields, self.body, self._invalid = header.parse(text)
        self.source = source
        self.warnings: list[Diagnostic] = []
        if self._invalid:
            fix = "not valid YAML, so read field by field: quote the value or indent its lines, for stricter tools"
            self.warnings.append(Diagnostic("invalid-yaml", source, self._invalid, fix, "warning", spec=True))
        self.lines: dict[str, int] = {}
        self.fields: dict[str, header.Field] = {}
        self.conflicts: list[header.Field] = []
        for field in fields:
            key = field.key.lower().replace("-", "").replace("_", "").replace(" ", "")
            self.lines[key] = field.line
            if key in self.fields:
                self.warn("duplicate-key", key, f'keep one "{field.key}": only this last one counts')
                if _LIMITING.fullmatch(key) and field.value != self.fields[key].value:
                    self.conflicts.append(field)
            self.fields[key] = field

    def warn(self, code: str, key: str, fix: str, spec: bool = False) -> None:
        self.warnings.append(Diagnostic(code, self.source, self.lines.get(key, 1), fix, "warning", spec))

    def take(self, key: str, kind: type = object) -> Any:
        """A field's value. One of another type than `kind` stays in `extra`."""
        return self.fields.pop(key).value if key in self.fields and isinstance(self.peek(key), kind) else None

    def peek(self, key: str) -> object:
        """A field's value, which stays in `extra`."""
        return self.fields[key].value if key in self.fields else None

    def text(self, key: str) -> str:
        return (self.take(key, str) or "").strip()

    def names(self, key: str) -> tuple[str, ...] | None:
        return grants.names(self.take(key)) if key in self.fields else None

    def keys(self, pattern: str) -> list[str]:
        return sorted(key for key in self.fields if "tools" in key and re.fullmatch(pattern, key))

    def read(self, key: str, reader: Callable[[object], T]) -> T:
        try:
            return reader(self.take(key))
        except grants.Unclear as error:
            raise BadFile("unclear-tools", str(error), self.lines[key]) from None

    def identity(self, default: str, kind: str) -> tuple[str, str]:
        name = " ".join((self.text("name") or self.text("id") or default).split())
        name = name[1:-1] if name[:1] + name[-1:] in ("\u201c\u201d", "\u2018\u2019") else name
        description = self.text("description") or self.text("when") or self.text("whentouse")
        if not description:
            fix = f'add "description: <when to use this {kind}>"'
            fix += ", or correct it: the frontmatter is not valid YAML" if self._invalid else ""
            raise BadFile("missing-description", fix, self.lines.get("description", 1))
        if not name or len(name) > MAX_NAME:
            raise BadFile("bad-name", f"give it a name of 1 to {MAX_NAME} characters", self.lines.get("name", 1))
        return name, description

    def extra(self) -> dict[str, Any]:
        return {field.key: field.value for field in self.fields.values()}


def read_skill(
    text: str, source: str, stem: str, scope: str, folder: str | None, code: str | None
) -> list[Skill | Diagnostic]:
    """A skill and its warnings. `stem` is the name of its folder, or of its file if it has none."""
    doc = _Document(text, source)
    name, description = doc.identity(stem, "skill")
    hidden = doc.take("disablemodelinvocation")
    if hidden is not None and header.as_bool(hidden) is None:
        doc.warn("bad-value", "disablemodelinvocation", "write true or false: it is read as true")
    tools = None
    for key in doc.keys(header.GRANTING)[:1]:
        try:
            tools, off = grants.allowed(doc.take(key))
            tools = () if off and tools in (None, ("*",)) else tools  # A skill has no way to forbid.
        except grants.Unclear:
            tools = ()
            doc.warn("bad-value", key, "write a plain list of tools: it is read as none")
    skill = Skill(
        name=name,
        description=description,
        body=doc.body,
        scope=scope,
        source=source,
        dir=folder,
        code=code,
        tools=tools,
        applies_to=doc.names("appliesto") or (),
        disable_model_invocation=hidden is not None and header.as_bool(hidden) is not False,
        license=doc.text("license") or None,
        compatibility=doc.text("compatibility") or None,
        metadata=doc.take("metadata", dict) or {},
        extra=doc.extra(),
    )
    if "name" not in doc.lines:
        doc.warn("missing-name", "name", f'add "name: {name}"', spec=True)
    if len(name) > 64 or name != name.lower() or not _SPEC_NAME.fullmatch(name):
        doc.warn("name-format", "name", "use up to 64 lower-case letters, digits and single hyphens", spec=True)
    elif folder and name != stem:
        doc.warn("name-mismatch", "name", f"give the skill {name!r} and its folder {stem!r} one name", spec=True)
    for key, value, limit in ("description", description, 1024), ("compatibility", skill.compatibility or "", 500):
        if len(value) > limit:
            doc.warn(f"long-{key}", key, f"shorten it from {len(value):,} to {limit:,} characters", spec=True)
    return [skill, *doc.warnings]


def read_agent(text: str, source: str, stem: str, scope: str) -> list[AgentDef | Diagnostic]:
    """An agent definition, as Claude Code, Copilot or OpenCode writes it, and its warnings."""
    doc = _Document(text, source)
    name, description = doc.identity(re.sub(r"(?i)\.(agent|chatmode)$", "", stem), "agent")
    for key in "disable", "disabled":
        if header.as_bool(doc.peek(key)):
            return [Diagnostic("disabled", source, doc.lines[key], "remove this line to use the agent", "warning")]
    tools, denied = _tools(doc)
    models = doc.take("model", list) or [doc.text("model")]  # Copilot lists models in order of preference.
    agent = AgentDef(
        name=name,
        description=description,
        prompt=doc.body,
        scope=scope,
        source=source,
        model=str(models[0] or "").strip(grants.QUOTES) or None,
        tools=tools,
        disallowed_tools=denied,
        skills=doc.names("skills"),
        extra=doc.extra(),
    )
    return [agent, *doc.warnings]


def _refuse_lost_limits(doc: _Document) -> None:
    for field in doc.conflicts:
        raise BadFile("unclear-tools", f'keep one "{field.key}": it is set twice, to different values', field.line)
    for field in doc.fields.values() if doc.peek("permission") is None and "permission" in doc.fields else ():
        if field.value == "deny":
            raise BadFile("unclear-tools", f'indent "{field.key}" under "permission:"', field.line)
    # What is left of the frontmatter when a "---" in the description, or a second block, has ended it early.
    before, rule, _ = doc.body.removeprefix("---").partition("\n---")
    stray = rule and "```" not in before and re.findall(r"(?m)^([a-z][\w-]*):", before.rpartition("\n\n")[2])
    for key in stray or ():
        if _LIMITING.fullmatch(key.lower()) and key.lower().replace("-", "") not in doc.lines:
            fix = f'"{key}:" comes after the "---" that ends the frontmatter: remove or indent that "---"'
            raise BadFile("unclear-tools", fix, max(doc.lines.values()))


def _tools(doc: _Document) -> tuple[grants.Names | None, grants.Names]:
    """What an agent is granted and forbidden. Every field that narrows it counts."""
    _refuse_lost_limits(doc)
    tools, denied = None, [name for key in doc.keys(header.FORBIDDING) for name in doc.read(key, grants.forbidden)]
    switched = isinstance(switches := doc.peek("tools"), dict) and bool(switches)
    lists = [doc.read(key, grants.allowed) for key in reversed(doc.keys(header.GRANTING))]
    for key in "permission", "permissions":
        if re.search(r"(?i)\b(?:deny|ask|false)\b", str(doc.peek(key))):
            only, off, asks = doc.read(key, grants.permitted)
            lists.append((only, off))
            switched |= only is not None
            if asks:
                fix = f'an agent file cannot ask first, so {", ".join(asks)} is forbidden: write "allow" or "deny"'
                doc.warn("bad-value", key, fix)
    for granted, off in lists:
        denied += off
        if tools in (None, ("*",)):
            tools = tools if granted is None else granted
        elif tools and granted is not None and "*" not in granted:
            both = {name.lower() for name in granted}
            tools = tuple(name for name in tools if name.lower() in both)
    if tools == () and switched:
        denied.append("task")  # Everything was switched off. Only an empty list makes a planner.
    if header.as_bool(doc.peek("readonly") or False) is not False or doc.peek("permissionmode") == "plan":
        denied += grants.WRITING_TOOLS
    for key, field in doc.fields.items() if tools is None else ():
        if "tool" in key:
            doc.warn("bad-value", key, f'"{field.key}" limits nothing: write "tools:" or "disallowedTools:"')
    return tools, tuple(dict.fromkeys(denied))
