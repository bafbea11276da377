"""What a person has accepted to run from sources that the host does not trust. It lapses when any of that changes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

from harness.scripts import Scripts
from harness.workdir import write_whole
from resolvers import Artifact, Diagnostic, Hook, Permission, Resolver, Server, Skill, expanded

__all__ = ["Request", "TrustFile"]

_MOST_VERSIONS = 20


@dataclass(frozen=True)
class Request:
    """What one file wants to run or allow, and the local `scripts` that this names."""

    source: str
    items: tuple[Hook | Server | Permission | Skill, ...]
    scripts: tuple[str, ...]
    checksum: str


@dataclass(frozen=True)
class _Read:
    """One layer of a source, as it was when its trust was judged. Reading it again could give something else."""

    layer: Any
    items: tuple[Artifact | Diagnostic, ...]

    def resolve(self, workdir: Path) -> tuple[Artifact | Diagnostic, ...]:
        return self.items

    def local_root(self, workdir: Path) -> Path | None:
        return self.layer.local_root(workdir) if hasattr(self.layer, "local_root") else None


class TrustFile:
    """The checksums that were accepted for each file. It keeps several, so that a change of branch asks only once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._accepted = self._load()

    @staticmethod
    def requests(sources: Iterable[Resolver[Artifact]], workdir: Path) -> list[Request]:
        """What these sources would run if they were trusted. This runs none of it."""
        found = [request for source in sources for request in _requests(_as_trusted(source, workdir), workdir)]
        return list({request.checksum: request for request in found}.values())

    @staticmethod
    def faults(sources: Iterable[Resolver[Artifact]], workdir: Path) -> list[Diagnostic]:
        """What would stop every run if these sources were trusted. `requests` lacks what such a fault hides."""
        items = [item for source in sources for layer in _as_trusted(source, workdir) for item in layer.items]
        return list(dict.fromkeys(item for item in items if isinstance(item, Diagnostic) and item.stops_runs))

    def accepts(self, request: Request) -> bool:
        return request.checksum in self._accepted.get(request.source, ())

    def knows(self, request: Request) -> bool:
        """Whether some version of this file was accepted."""
        return request.source in self._accepted

    def accept(self, requests: Iterable[Request]) -> None:
        self._accepted = self._load()
        for request in requests:
            earlier = [item for item in self._accepted.get(request.source, ()) if item != request.checksum]
            self._accepted[request.source] = [*earlier, request.checksum][-_MOST_VERSIONS:]
        self._save()

    def revoke(self, requests: Iterable[Request]) -> None:
        """Forget every version of these files."""
        self._accepted = self._load()
        for request in requests:
            self._accepted.pop(request.source, None)
        self._save()

    def applied_to(self, sources: Iterable[Resolver[Artifact]], workdir: Path) -> Iterator[Resolver[Artifact]]:
        """The sources, with each one trusted of which all that it would run has been accepted."""
        for source in sources:
            layers = _as_trusted(source, workdir) if self._accepted else []
            requests = _requests(layers, workdir)
            if requests and all(map(self.accepts, requests)):
                yield from layers
                continue
            lapsed = [request for request in requests if self.knows(request) and not self.accepts(request)]
            fix = "it, or a script that it names, has changed since it was trusted: review it with `harness trust`"
            yield _Read(None, tuple(Diagnostic("trust-lapsed", item.source, 1, fix, "warning") for item in lapsed))
            yield source

    def _load(self) -> dict[str, list[str]]:
        """A file that is missing or damaged trusts nothing."""
        try:
            data = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        return {key: value for key, value in data.items() if isinstance(value, list)} if isinstance(data, dict) else {}

    def _save(self) -> None:
        write_whole(self._path, json.dumps(self._accepted, indent=1).encode(), private=True)


def _as_trusted(source: Any, workdir: Path) -> list[_Read]:
    """The source's layers as they would be. None if it is trusted already, or if it has no such setting."""
    if not is_dataclass(source) or getattr(source, "trusted", True):
        return []
    layers = expanded([replace(source, trusted=True)], workdir)  # type: ignore[type-var]
    return [_Read(layer, tuple(_pinned(item, workdir) for item in layer.resolve(workdir))) for layer in layers]


def _pinned(item: Artifact | Diagnostic, workdir: Path) -> Artifact | Diagnostic:
    return item.model_copy(update={"checksum": Scripts(item, workdir).checksum}) if isinstance(item, Hook) else item


def _requests(layers: Sequence[_Read], workdir: Path) -> list[Request]:
    by_file: dict[str, list[Hook | Server | Permission | Skill]] = defaultdict(list)
    for layer in layers:
        for item in layer.items:
            match item:
                case Hook() | Server() | Permission(effect="allow"):
                    by_file[item.source].append(item)
                case Skill() if item.code is not None or item.commands:
                    by_file[item.source].append(item)
    return [_request(source, items, workdir) for source, items in by_file.items()]


def _request(source: str, items: Sequence[Hook | Server | Permission | Skill], workdir: Path) -> Request:
    """Of a skill only the code counts, so that its prose can be edited freely."""
    scripts: dict[str, str] = {}
    for item in items:
        if not isinstance(item, Permission):
            scripts |= Scripts(item, workdir).checksums
    runs = [[item.code, item.commands] if isinstance(item, Skill) else item.digest for item in items]
    checksum = hashlib.sha256(json.dumps([source, runs, scripts], sort_keys=True).encode()).hexdigest()
    return Request(source, tuple(items), tuple(sorted(scripts)), checksum)
