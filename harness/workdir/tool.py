"""Tools that say beforehand what they will do with a file."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from durable import AnyTool, Tool
from harness.workdir.reach import Reach

Use: TypeAlias = Literal["read", "list", "write", "edit", "bundle"]
"""To "edit" is to write a file and tell something of what it held. A "bundle" is a skill's own files."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FileTool(Tool[..., Any]):
    """The gate's questions about its calls join a rule's. It uses its `path` argument, or always this `file`."""

    use: Use
    file: str | None = None
    reach: Reach = field(default_factory=Reach)

    @classmethod
    def of(cls, tool: AnyTool, use: Use, file: str | None = None, *, reach: Reach | None = None) -> Self:
        own = {item.name: getattr(tool, item.name) for item in fields(Tool)}
        return cls(**own, use=use, file=file, reach=reach or Reach())
