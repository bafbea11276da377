"""What each artifact and tool of a build adds to every request."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from durable import estimate_tokens
from harness.index.listing import Listing, entry_line, name_line
from harness.snapshot import Snapshot


@dataclass(frozen=True)
class Cost:
    """An estimate, for the default prompt. `shown` is "absent" if it is not a budget that keeps it out of requests."""

    kind: str
    key: str
    shown: Literal["whole", "name", "unlisted", "absent"]
    tokens: int


def costs(snapshot: Snapshot) -> list[Cost]:
    """Those of its "instructions", which go by their source, then of its "skills", "agents" and "tools"."""
    found = []
    for item in snapshot.instructions:
        if item.nested:
            found.append(Cost("instructions", item.source, "absent", 0))
        else:
            found.append(Cost("instructions", item.source, "whole", estimate_tokens(item.content)))
    for kind, catalog in (("skills", snapshot.skills), ("agents", snapshot.agents)):
        lines = {key: f"{entry_line(artifact)}\n" for key, artifact in catalog.items()}
        found += _of(kind, lines, snapshot.listings[kind], snapshot.listings[kind].whole)
    specs = {name: to_json(tool.spec).decode() for name, tool in snapshot.tools.items()}
    return [*found, *_of("tools", specs, snapshot.listings["tools"], tuple(snapshot.described_tools))]


def _of(kind: str, texts: Mapping[str, str], listing: Listing, described: tuple[str, ...]) -> Iterator[Cost]:
    whole, named, unlisted = set(described), set(listing.named), set(listing.unlisted)
    for key, text in texts.items():
        if key in whole:
            yield Cost(kind, key, "whole", estimate_tokens(text))
        elif key in named:
            yield Cost(kind, key, "name", estimate_tokens(f"{name_line(key)}\n"))
        else:
            yield Cost(kind, key, "unlisted" if key in unlisted else "absent", 0)
