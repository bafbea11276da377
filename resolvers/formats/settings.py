"""What a settings file, a hooks file and an MCP file mean."""

from collections.abc import Iterable, Iterator
from typing import Literal

from resolvers.artifacts import Artifact
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.hooks import hooks_in
from resolvers.formats.json_file import Home as Home
from resolvers.formats.json_file import JsonFile, is_remark, is_strings
from resolvers.formats.servers import servers_in
from resolvers.formats.text import decode
from resolvers.plugins import Plugin
from resolvers.products import Kind
from resolvers.settings import Permission, split_rule

_EFFECTS: tuple[Literal["deny", "ask", "allow"], ...] = ("deny", "ask", "allow")
_APPLIED = {"permissions", "hooks", "mcpServers", "disabledMcpjsonServers", "enabledPlugins"}
_BY_TRUST = "trust decides which servers start: see `harness trust`"
_WHY_NOT = {
    "model": "the host chooses the model, with model= or --model",
    "env": "the host chooses the environment of commands: export the variables before you start it",
    "apiKeyHelper": "API keys come from the host or its environment",
    "sandbox": "the host chooses the sandbox, with the shell tool's options or --sandbox",
    "extraKnownMarketplaces": "marketplaces are never fetched: name one with git.plugin() or --plugin",
    "enableAllProjectMcpServers": _BY_TRUST,
    "enabledMcpjsonServers": _BY_TRUST,
    "disableAllHooks": "the hooks of other files still run, though this file's do not: withdraw their trust",
    "ignorePatterns": "these files are not hidden: write them as Read(...) deny rules",
    "defaultMode": "the host chooses the mode",
    "additionalDirectories": "the host chooses the folders that tools may reach",
}
_NO_EFFECT = {"defaultMode": ("default",), "disableAllHooks": (False,)}
"""Values that ask for nothing beyond what happens anyway."""
_COSMETIC = (
    *("companyAnnouncements", "fileSuggestion", "prefersReducedMotion", "showTurnDuration", "spinnerTipsEnabled"),
    *("spinnerTipsOverride", "spinnerVerbs", "statusLine", "terminalProgressBarEnabled", "theme"),
)


def read(kind: Kind, text: str | bytes, home: Home) -> list[Artifact | Diagnostic]:
    """What a file of settings, hooks or servers holds, and a diagnostic for each part that is not used."""
    try:
        file = JsonFile(decode(text) if isinstance(text, bytes) else text, home)
    except BadFile as fault:
        return [unread(kind, fault, home)]
    found = list(_held(kind, file))
    return [*found, *file.diagnostics]


def unread(kind: Kind, fault: BadFile, home: Home) -> Diagnostic:
    """What to say of a file of which nothing could be read."""
    diagnostic = fault.at(home.source)
    return diagnostic.of_a_guard() if may_guard(kind, trusted=home.trusted) else diagnostic


def may_guard(kind: Kind, *, trusted: bool) -> bool:
    """Whether a file of this kind can hold an agent back."""
    return kind == "settings" or (kind == "hooks" and trusted)


def _held(kind: Kind, file: JsonFile) -> Iterable[Artifact]:
    """In a file of their own, hooks and servers are under their key or at the top."""
    if kind == "hooks":
        # Outside a plugin, only Codex keeps hooks in a file of their own.
        return hooks_in(file, _under(file, "hooks"), is_codexs=file.home.plugin_root is None)
    if kind == "servers":
        return servers_in(file, _under(file, "mcpServers", "servers"))
    return _settings(file)


def _under(file: JsonFile, *keys: str) -> object:
    for key in keys:
        if key in file.data:
            _report_unused(file, file.data, {key})
            return file.data[key]
    return file.data


def _settings(file: JsonFile) -> Iterator[Artifact]:
    data = file.data
    yield from _permissions(file, data.get("permissions") or {})
    if data.get("disableAllHooks") is not True:
        yield from hooks_in(file, data.get("hooks", {}))
    yield from servers_in(file, data.get("mcpServers", {}))
    disabled = data.get("disabledMcpjsonServers", [])
    if is_strings(disabled):
        yield from _rules(file, "deny", [f"mcp__{name}" for name in disabled])
    else:
        file.reject("disabledMcpjsonServers", '"disabledMcpjsonServers" takes a list of names', is_guard=bool(disabled))
    yield from _plugins(file, data.get("enabledPlugins", {}))
    _report_unused(file, data, _APPLIED)


def _plugins(file: JsonFile, enabled: object) -> Iterator[Plugin]:
    """They are never installed. A build reports those that none of its sources has loaded."""
    if not isinstance(enabled, dict):
        file.reject("enabledPlugins", 'write "enabledPlugins" as in {"review@market": true}')
        return
    for key, is_enabled in enabled.items():
        if is_enabled:
            yield Plugin(name=key.partition("@")[0], source=file.home.source, loaded=False)


def _permissions(file: JsonFile, written: object) -> Iterator[Permission]:
    if not isinstance(written, dict):
        file.reject("permissions", 'write "permissions" as in {"deny": ["Read(./.env)"]}', is_guard=True)
        return
    for effect in _EFFECTS:
        listed = written.get(effect) or []
        rules = list(_rules(file, effect, listed if isinstance(listed, list) else [listed]))
        if effect != "allow" or file.home.trusted:
            yield from rules
        elif rules:
            file.withhold(effect, "allow rules", [split_rule(item.rule)[0] for item in rules])
    _report_unused(file, written, set(_EFFECTS))


def _rules(file: JsonFile, effect: Literal["deny", "ask", "allow"], listed: list[object]) -> Iterator[Permission]:
    home = file.home
    is_guard = effect != "allow"
    for rule in listed:
        if not isinstance(rule, str):
            file.reject(effect, f'each rule under "{effect}" is a string, as in "Bash(git push *)"', is_guard=is_guard)
            continue
        if _is_a_note(rule):
            continue
        try:
            split_rule(rule)
        except ValueError as error:
            file.reject(rule, f"this {effect} rule is not applied: {error}", is_guard=is_guard)
            continue
        yield Permission(effect=effect, rule=rule, source=home.source, root=home.root, line=file.line_of(rule))


def _is_a_note(rule: str) -> bool:
    """JSON has no comments, so people put headings among their rules."""
    return not rule.strip() or rule.lstrip().startswith(("//", "#"))


def _report_unused(file: JsonFile, written: dict[str, object], applied: set[str]) -> None:
    for key in sorted(written.keys() - applied, key=lambda key: (file.line_of(key), key)):
        meant = key.strip().lower()
        if meant in _EFFECTS:
            fix = f'these rules are not applied: put them under "{meant}" in "permissions"'
            file.reject(key, fix, is_guard=meant != "allow")
        elif meant in ("permission", "permissions") and key != "permissions":
            file.reject(key, f'these rules are not applied: write "permissions" for {key!r}', is_guard=True)
        elif key in _COSMETIC:
            file.warn("cosmetic", key, f"the setting {key!r} is not applied: it is for another product's interface")
        elif not is_remark(key) and written[key] not in (None, [], {}, *_NO_EFFECT.get(key, ())):
            why = _WHY_NOT.get(key, "it sets a feature of another product")
            file.warn("unsupported", key, f"the setting {key[:80]!r} is not applied: {why}")
