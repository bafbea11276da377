"""Rules as a person types them, such as `shell:git status *`."""

from durable import UsageError
from harness.policies.permissions import Rule, allow
from resolvers import Permission

# The tools that a rule can name, each with the argument that a glob after its colon is matched against.
GLOBBED = {"shell": "command", "read": "path", "write": "path", "edit": "path", "fetch": "url"}


def allowing(written: str, option: str = "--allow") -> Rule:
    name, glob = _parts(written, option)
    if not glob:
        return allow(name)
    return allow(name, when=None, reason="", **{GLOBBED[name]: glob})


def denying(written: str) -> Permission:
    """As a rule of settings, so that it binds any harness, and a session does not run without it afterwards."""
    name, glob = _parts(written, "--deny")
    if GLOBBED[name] == "path" and glob.startswith("/"):  # In settings, one slash is the project's root.
        glob = f"/{glob}"
    return Permission(effect="deny", rule=f"{name}({glob})" if glob else name, source="--deny")


def _parts(written: str, option: str) -> tuple[str, str]:
    name, colon, glob = written.partition(":")
    if name not in GLOBBED or (colon and not glob.strip()):
        raise UsageError(f"{option} takes {', '.join(GLOBBED)}, alone or as in 'shell:git status *', not {written!r}")
    return name, glob
