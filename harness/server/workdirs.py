"""Where a tenant works whose `Access` names no workdir: in a folder that no other tenant has."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from durable import UsageError
from harness import Harness, Overlay
from resolvers import Instructions, LocalResolver, Resolver, fs, gather

_PREFIX = "pigo-tenant-"


def was_left_to_default(h: Harness, workdir: str) -> bool:
    """Whether a session has this recorded workdir only because nobody named one."""
    if not workdir or os.path.basename(workdir).startswith(_PREFIX):
        return True
    return Path(os.path.realpath(workdir)) == _shared_folder(h)


def own_folder(h: Harness, tenant: str) -> Path:
    """The tenant's folder, which is made if need be. Apps with different workdirs may each have a tenant "1"."""
    digest = hashlib.sha256(json.dumps([str(_shared_folder(h)), tenant]).encode()).hexdigest()
    name = _PREFIX + digest[:32]
    try:
        state = _made_private(user_state_path("pigo-harness"))
        return _made_private(state / "workdirs" / name)
    except OSError:  # A service's account often has no home folder.
        folder = _made_private(Path(tempfile.gettempdir(), name))
    if folder.is_symlink() or (os.name == "posix" and folder.stat().st_uid != os.getuid()):
        raise UsageError(f"{folder} is not this user's own folder: remove it, or give the tenant's Access a workdir")
    return folder


def with_shared_sources(h: Harness, options: Overlay, folder: Path) -> Overlay:
    """The options for a build in a tenant's `folder`, with relative sources still read from the harness's workdir.

    Those are named by their absolute paths, which the session remembers, so that its id alone finds them again.
    """
    anchor = _Anchor(_shared_folder(h), folder)
    anchored = options.copy()
    skills = anchor.layers(h.options.skills, options.get("skills", ()), fs.skills)
    if skills:
        anchored["skills"] = skills
    agents = anchor.layers(h.options.agents, options.get("agents", ()), fs.agents)
    if agents:
        anchored["agents"] = agents
    instructions = anchor.instructions(h.options.instructions, options.get("instructions", ()))
    if instructions:
        anchored["instructions"] = instructions
    return anchored


@dataclass(frozen=True)
class _Anchor:
    """Gives the sources to lay over a harness's, so that a build in `own` reads what one in `shared` would."""

    shared: Path
    own: Path

    def layers(
        self, base: Sequence[Resolver[Any]], added: Iterable[Any], source_at: Callable[[Path], Resolver[Any]]
    ) -> list[Resolver[Any]]:
        # A later source wins a name, so all that follow the first relative one are repeated after it.
        repeated = itertools.dropwhile(lambda source: self._shared_root(source) is None, base)
        sources = []
        for source in (*repeated, *added):
            root = self._shared_root(source)
            sources.append(source_at(root) if root else source)
        return sources

    def instructions(
        self, base: Sequence[Resolver[Instructions]], added: Iterable[Any]
    ) -> list[Resolver[Instructions]]:
        sources: list[Resolver[Instructions]] = []
        for source in (*filter(self._shared_root, base), *added):
            if self._shared_root(source):  # A bare name such as "AGENTS.md" may stand for several files.
                found, _ = gather([source], self.shared)
                sources += [fs.instructions(item.source) for item in found if not item.nested]
            else:
                sources.append(source)
        return sources

    def _shared_root(self, source: object) -> Path | None:
        """Where an `fs` source is in the shared folder, or None if the workdir makes no difference to it."""
        if not isinstance(source, LocalResolver) or fs.describe(source) is None:
            return None
        root = source.local_root(self.shared)
        if root == source.local_root(self.own):
            return None
        return root


def _shared_folder(h: Harness) -> Path:
    return Path(os.path.realpath(os.path.expanduser(h.options.workdir or ".")))


def _made_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
