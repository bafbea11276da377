"""The MCP servers in a file, by name."""

from typing import Any

from resolvers.formats.json_file import JsonFile, is_remark, is_strings
from resolvers.settings import Server

_TYPES = ("stdio", "local", "http", "streamable-http", "streamableHttp", "streamable_http")
_FIELDS = {"type", "command", "args", "env", "cwd", "url", "headers", "disabled", "enabled"}


def servers_in(file: JsonFile, named: object) -> list[Server]:
    """The servers, or an empty list if the file is not trusted. Their faults are reported either way."""
    if not isinstance(named, dict):
        file.reject("mcpServers", 'write the servers as in {"mcpServers": {"docs": {"command": "docs-server"}}}')
        return []
    servers: list[Server] = []
    for name, fields in named.items():
        if isinstance(fields, dict) and name:
            servers += filter(None, [_server(file, name, fields)])
        elif not is_remark(name):
            file.reject(name, f'the MCP server {name[:80]!r} is left out: give it a name, and a "command" or a "url"')
    if servers and not file.home.trusted:
        file.withhold(servers[0].name, "MCP servers", [server.name for server in servers])
        return []
    return servers


def _server(file: JsonFile, name: str, fields: dict[str, Any]) -> Server | None:
    if fields.get("disabled") is True or fields.get("enabled") is False:
        return None
    about = f"the MCP server {name[:80]!r}"
    if fields.get("type", "stdio") not in _TYPES:
        fix = f"{about} is left out: its type is {fields['type']!r:.40}, and only stdio and http are supported"
        file.warn("unsupported", name, fix)
        return None
    if fault := _fault(fields):
        file.reject(name, f"{about} is left out: {fault}")
        return None
    for key in sorted(fields.keys() - _FIELDS):
        if fields[key] and not is_remark(key):
            file.warn("unsupported", key, f"{key[:80]!r} of {about} is not applied: the server is used without it")
    home = file.home
    return Server(
        name=name,
        scope=home.scope,
        command=(fields["command"], *fields.get("args", [])) if fields.get("command") else (),
        env={key: str(value) for key, value in fields.get("env", {}).items()},
        cwd=fields.get("cwd"),
        url=fields.get("url", ""),
        headers={key: str(value) for key, value in fields.get("headers", {}).items()},
        plugin_root=home.plugin_root,
        root=home.root,
        source=home.source,
        line=file.line_of(name),
    )


def _fault(fields: dict[str, Any]) -> str | None:
    for key in ("command", "url", "cwd"):
        if not isinstance(fields.get(key, ""), str):
            return f'"{key}" is a string'
    if bool(fields.get("command")) == bool(fields.get("url")):
        return 'give it either a "command" or a "url"'
    if not is_strings(fields.get("args", [])):
        return '"args" is a list of strings'
    for key in ("env", "headers"):
        values = fields.get(key, {})
        if not isinstance(values, dict) or not all(isinstance(value, str | int | float) for value in values.values()):
            return f'"{key}" maps names to strings'
    return None
