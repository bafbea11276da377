"""What the host's auth callback grants a request."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Final, TypeAlias
from urllib.parse import quote

from starlette.requests import Request

from durable import Json, UsageError
from harness import Folder, Overlay


class Everything(Enum):
    """Not None or "", which a missing header or claim could turn into."""

    ALL_SESSIONS = "all"


ALL_SESSIONS: Final = Everything.ALL_SESSIONS


@dataclass(frozen=True)
class Access:
    """A caller's thread `t` is the session `TENANT/t`, so it has no way to name another tenant's."""

    tenant: str | Everything
    _: KW_ONLY
    workdir: Folder = None
    """Where this caller's sessions run. By default a tenant gets its own folder; ALL_SESSIONS, the harness's."""
    options: Overlay = field(default_factory=Overlay)
    """Overlays each build, as the keywords of `Harness.agent` do: `deps`, `allow_tools`, `middleware` and the rest."""
    settings: Mapping[str, Json] = field(default_factory=dict)
    """Recorded with each run that this caller starts."""
    inspect: bool = False
    """May see the system prompt, injected entries, reasoning, paths and the details of failures."""
    approve: bool = False
    """May approve calls. Without it, a caller can still deny them, and answer the model's questions."""
    read_only: bool = False

    def __post_init__(self) -> None:
        has_a_name = isinstance(self.tenant, str) and self.tenant != ""
        if not has_a_name and self.tenant is not ALL_SESSIONS:
            raise UsageError(f"a tenant is a non-empty string or ALL_SESSIONS, not {self.tenant!r}")

    @property
    def prefix(self) -> str:
        """What goes before a thread id to make the session id."""
        if self.tenant is ALL_SESSIONS:
            return ""
        return quote(self.tenant, safe="@:") + "/"


Auth: TypeAlias = Callable[[Request], Access | Awaitable[Access | None] | None]
