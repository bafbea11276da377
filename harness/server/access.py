"""What the host's auth callback grants a request."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Final, TypeAlias
from urllib.parse import quote

from pydantic_core import to_json
from starlette.requests import Request

from durable import Json, UsageError, as_meta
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
    meta: Mapping[str, Json] = field(default_factory=dict)
    """The caller reaches only the threads that have all of this in their meta, and their new threads are given it."""
    name: str = ""
    """Who the caller is. It is recorded with their decisions."""
    workdir: Folder = None
    """Where this caller's sessions run. By default a tenant gets its own folder; ALL_SESSIONS, the harness's."""
    options: Overlay = field(default_factory=Overlay)
    """Overlays each build, as the keywords of `Harness.agent` do: `deps`, `allow_tools`, `middleware` and the rest."""
    allow_changes: bool = False
    """May run a session without the code that it was last built with, such as another caller's `options`."""
    settings: Mapping[str, Json] = field(default_factory=dict)
    """Recorded with each run that this caller starts."""
    inspect: bool = False
    """May see the system prompt, injected entries, reasoning, paths and the details of failures."""
    approve: bool = False
    """May approve calls. Without it, a caller can still deny them, and answer the model's questions."""
    revise: bool = False
    """May edit and regenerate messages, and delete threads."""
    read_only: bool = False

    def __post_init__(self) -> None:
        has_a_name = isinstance(self.tenant, str) and self.tenant != ""
        if not has_a_name and self.tenant is not ALL_SESSIONS:
            raise UsageError(f"a tenant is a non-empty string or ALL_SESSIONS, not {self.tenant!r}")
        if not isinstance(self.name, str):
            raise UsageError(f"name= is text that says who the caller is, not {self.name!r:.60}")
        object.__setattr__(self, "meta", as_meta(self.meta))

    @property
    def prefix(self) -> str:
        """What goes before a thread id to make the session id."""
        if self.tenant is ALL_SESSIONS:
            return ""
        return quote(self.tenant, safe="@:") + "/"

    @property
    def meta_of_new_threads(self) -> dict[str, Json]:
        if self.tenant is ALL_SESSIONS:
            return dict(self.meta)
        return as_meta({"tenant": self.tenant, **self.meta})

    def reaches(self, meta: Mapping[str, Json]) -> bool:
        """Whether a session with this meta is the caller's, given that it has their prefix."""
        # As JSON, which is how the store compares them: to Python, True is 1.
        return all(to_json(meta.get(key)) == to_json(value) for key, value in self.meta.items())


Auth: TypeAlias = Callable[[Request], Access | Awaitable[Access | None] | None]
