"""What the fields of a skill or agent file mean, in the spellings of the tools that write them."""

import re
from typing import Any

from resolvers import header
from resolvers.artifacts import AgentDef, Skill
from resolvers.diagnostics import BadFile, Diagnostic

MAX_NAME = 256
_SPEC_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


def decode(data: bytes) -> str:
    """UTF-8 text with plain newlines."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadFile("not-utf8", "save the file as UTF-8", data.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise BadFile("not-utf8", "save the file as UTF-8 text: it holds NUL bytes")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class _Document:
    """A parsed file. Each known field is taken out, and those left over are the artifact's `extra`."""

    def __init__(self, text: str, source: str) -> None:
        fields, self.body, invalid = header.parse(text)
        self.source = source
        self.warnings: list[Diagnostic] = []
        if invalid:
            fix = "not valid YAML, so read field by field: quote the value or indent its lines, for stricter tools"
            self.warnings.append(Diagnostic("invalid-yaml", source, invalid, fix, "warning", spec=True))
        self.lines: dict[str, int] = {}
        self.fields: dict[str, header.Field] = {}
        for field in fields:
            key = field.key.lower().replace("-", "").replace("_", "")
            self.lines[key] = field.line
            if key in self.fields:
                self.warn("duplicate-key", key, f'keep one "{field.key}": only this last one counts')
            self.fields[key] = field

    def warn(self, code: str, key: str, fix: str, spec: bool = False) -> None:
        self.warnings.append(Diagnostic(code, self.source, self.lines.get(key, 1), fix, "warning", spec))

    def take(self, key: str, kind: type = object) -> Any:
        """A field's value. One of another type than `kind` stays in `extra`."""
        return self.fields.pop(key).value if key in self.fields and isinstance(self.fields[key].value, kind) else None

    def text(self, key: str) -> str:
        return (self.take(key, str) or "").strip()

    def names(self, key: str) -> tuple[str, ...] | None:
        return _names(self.take(key)) if key in self.fields else None

    def identity(self, default: str, kind: str) -> tuple[str, str]:
        name = " ".join((self.text("name") or self.text("id") or default).split())
        description = self.text("description") or self.text("when") or self.text("whentouse")
        if not description:
            fix = f'add "description: <when to use this {kind}>"'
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
    skill = Skill(
        name=name,
        description=description,
        body=doc.body,
        scope=scope,
        source=source,
        dir=folder,
        code=code,
        tools=doc.names("allowedtools" if "allowedtools" in doc.fields else "tools"),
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
    denied = doc.names("disallowedtools") or ()
    key = "tools" if "tools" in doc.fields else "allowedtools"
    if switches := _switches(doc.fields[key].value if key in doc.fields else None):
        doc.take(key)
        allowed = tuple(tool for tool, on in switches.items() if on)
        # `"*": false` means "only those switched on", not "none, whatever else is said".
        tools = allowed if allowed or "*" in switches else None
        denied += tuple(tool for tool, on in switches.items() if not on and tool != "*")
    else:
        tools = doc.names(key)
    models = doc.take("model", list) or [doc.text("model")]  # Copilot lists models in order of preference.
    agent = AgentDef(
        name=name,
        description=description,
        prompt=doc.body,
        scope=scope,
        source=source,
        model=str(models[0] or "") or None,
        tools=tools,
        disallowed_tools=denied,
        skills=doc.names("skills"),
        extra=doc.extra(),
    )
    return [agent, *doc.warnings]


def _switches(value: object) -> dict[str, bool]:
    """OpenCode's `tool: true` map, which is text when a bare `*` key has spoilt its YAML."""
    if isinstance(value, str):
        value = dict(re.findall(r"""(?im)(?:^|[{,])[ \t]*["']?([^\s"':{,]+)["']?: *(true|false)\b""", value))
    return {tool: header.as_bool(on) is True for tool, on in value.items()} if isinstance(value, dict) else {}


def _names(value: object) -> tuple[str, ...]:
    """A list, or text parted by commas, or failing those by spaces. `Bash(git add, git rm)` is one name."""
    if isinstance(value, dict):
        return tuple(name for name, on in _switches(value).items() if on)
    if isinstance(value, list):
        parts = (", ".join(f"{k}: {v}" for k, v in x.items()) if isinstance(x, dict) else x for x in value)
        text = "".join(f"{part}, " for part in parts if part is not None)
    else:
        text = re.sub(r"(?m)(?:^|\s)#\s.*", "", "" if value is None else str(value))
        text = re.sub(r"(?m)^[ \t]*- +(.*)", r"\1,", text).strip().removeprefix("[").removesuffix("]")
    if text.lower() == "all tools":  # As Claude Code's own listing puts it.
        return ("*",)
    names = _split(text, ",;\n")
    if len(names) == 1:
        names = _split(text, " \t")
    return tuple(dict.fromkeys(filter(None, (name.strip().strip("\"'") for name in names))))


def _split(text: str, separators: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for index, char in enumerate(text):
        depth = max(0, depth + (char == "(") - (char == ")"))
        if char in separators and not depth:
            parts.append(text[start:index])
            start = index + 1
    return [*parts, text[start:]]
