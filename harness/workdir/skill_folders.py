"""Where one run finds its skills' files. A remote workspace is given a copy of those that are on the host."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from harness.manifest import Artifacts
from harness.workdir import copying
from harness.workdir.screen import Screen, specific
from harness.workdir.workspace import Workspace
from resolvers import AgentDef, Skill, bundle, far_path


class LocalFolders:
    """For a workspace on the host's disk."""

    def __init__(self, artifacts: Artifacts, workspace: Workspace) -> None:
        self._skills = artifacts.skills.values()
        self._workspace = workspace

    def readable(self) -> set[Path]:
        return {self._workspace.real(skill.dir) for skill in self._skills if skill.dir and os.path.isabs(skill.dir)}

    def copies(self) -> list[Path]:
        """Only this agent's: the rest of the cache may be other tenants'."""
        return [bundle.cache_dir() / skill.digest for skill in self._skills if skill.files or _is_at_a_url(skill)]

    def of_skill(self, skill: Skill) -> Path:
        return Path(far_path(skill.dir) or bundle.local_dir(skill))

    def of_plugin(self, item: Skill | AgentDef) -> Path:
        return Path(item.plugin_root)


class RemoteFolders:
    """For a workspace on another machine. `host_screen` says which of the host's files must not be copied there."""

    def __init__(self, artifacts: Artifacts, workspace: Workspace, host_screen: Callable[[], Screen]) -> None:
        self._artifacts = artifacts
        self._workspace = workspace
        self._host_screen = host_screen

    def readable(self) -> set[Path]:
        skills = self._artifacts.skills.values()
        named: list[Skill | AgentDef] = [*skills, *self._artifacts.agents.values()]
        plugins = map(_whole_plugin, {item.plugin_root for item in named if _has_host_plugin(item)})
        return {Path(far_path(skill.dir) or self._cache / skill.digest) for skill in (*skills, *plugins)}

    def copies(self) -> list[Path]:
        """None, since `readable` has them."""
        return []

    def of_skill(self, skill: Skill) -> Path:
        if there := far_path(skill.dir):
            return Path(there)
        screen = self._host_screen()
        folder = skill.dir if skill.dir and not _is_at_a_url(skill) else os.sep
        bundled = bundle.files(skill, cases=False)
        names = [name for name in bundled if not _is_kept_back(screen, Path(folder, name))]
        files = {name: bundle.read(skill, name) for name in names}
        return copying.copy_once(self._workspace, files, self._cache / skill.digest)

    def of_plugin(self, item: Skill | AgentDef) -> Path:
        return self.of_skill(_whole_plugin(item.plugin_root)) if _has_host_plugin(item) else Path(item.plugin_root)

    @cached_property
    def _cache(self) -> Path:
        return self._workspace.real(self._workspace.with_home(copying.CACHE))


def _is_kept_back(screen: Screen, file: Path) -> bool:
    """Whether a skill's file on the host is one that the sandbox would hide."""
    return bool(specific(screen.on_any_path(str(file), Path(os.path.realpath(file)))))


def _has_host_plugin(item: Skill | AgentDef) -> bool:
    return bool(item.plugin_root) and not far_path(item.source)


def _whole_plugin(root: str) -> Skill:
    """A plugin's folder is copied as a skill's is."""
    return Skill(name="plugin", description="", body="", dir=root, source=root)


def _is_at_a_url(skill: Skill) -> bool:
    return skill.dir is not None and not os.path.isabs(skill.dir)
