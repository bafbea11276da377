"""The files that git or some agent obeys. Whoever can change one can have commands run, or later agents misled."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from harness.manifest import Artifacts
from harness.workdir.far import FarWorkdir
from harness.workdir.workspace import Workspace
from resolvers import far_path, holds_secrets, mentions

# A file or folder of this name at any depth, or of this name in a folder of that one.
_NAMES = (
    # Git, and the usual places for its hooks.
    *(".git", ".gitconfig", ".config/git", ".githooks", ".husky"),
    # Instructions.
    *("AGENTS.md", "AGENTS.override.md", "AGENT.md", "CLAUDE.md", "CLAUDE.local.md"),
    *("GEMINI.md", "QWEN.md", "CRUSH.md", "WARP.md"),
    *(".cursorrules", ".windsurfrules", ".clinerules", ".roorules", ".goosehints", ".rules"),
    # Folders of settings, rules, skills and hooks.
    *(".agents", ".agent", ".claude", ".codex", ".cursor", ".gemini", ".qwen", ".opencode", ".copilot", ".windsurf"),
    *(".devin", ".cline", ".roo", ".kilocode", ".kiro", ".junie", ".amazonq", ".continue", ".crush", ".openhands"),
    # Settings that can name commands and MCP servers.
    *(".mcp.json", ".claude.json", "opencode.json", "opencode.jsonc", "crush.json", ".crush.json"),
    *(".aider.conf.yml", ".roomodes", ".continuerc.json", ".zed/settings.json"),
    # Copilot.
    *(".github/copilot-instructions.md", ".github/instructions", ".github/agents", ".github/skills"),
    *(".github/prompts", ".github/chatmodes", ".github/hooks"),
    *(".vscode/mcp.json", ".vscode/settings.json", ".vscode/tasks.json"),
)
_FOLDED = frozenset(name.casefold() for name in _NAMES)
# Beside a file called HEAD, these make any folder a repository, and say what git will run there.
_GIT_PARTS = ("objects", "refs", "commondir", "config", "config.worktree", "hooks")


def is_guarded_name(folder: str, name: str) -> bool:
    """Whether git or some agent obeys an entry of this name, in a folder of that name."""
    return name.casefold() in _FOLDED or f"{folder}/{name}".casefold() in _FOLDED


def is_git_folder(has: Callable[[str], bool]) -> bool:
    """Whether git takes a folder for a repository, whatever its name. `has(name)` says if it holds such an entry."""
    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def has_guarded_name(path: Path, workdir: Path) -> bool:
    """Whether the path, or a folder on the way from the workdir to it, has such a name."""
    folder = workdir.name
    for name in Path(os.path.relpath(path, workdir)).parts:
        if is_guarded_name(folder, name):
            return True
        folder = name
    return False


def shapes_a_repository(workspace: Workspace, file: Path) -> bool:
    """Whether writing this file would change a repository that is not called `.git`, or help to make one."""
    if file.name.casefold() == "head":
        return True
    for entry in (file, *file.parents):
        folder = entry.parent
        if not folder.is_relative_to(workspace.workdir):
            break
        has_head = workspace.exists(folder / "HEAD") and not workspace.is_folder(folder / "HEAD")
        if has_head and (entry.name.casefold() in _GIT_PARTS or _is_repository(workspace, folder)):
            return True
    return False


def looked_at(workdir: Path, paths: Iterable[Path]) -> Iterator[Path]:
    """What the functions here look at to judge a write to these paths."""
    yield from (workdir / name for name in _NAMES)
    for path in paths:
        yield from (folder / "HEAD" for folder in (workdir / path).parents)


def obeyed_places(workspace: Workspace, artifacts: Artifacts) -> Iterator[Path]:
    """The real places that git, an agent or the next build will obey, whether or not they exist yet."""
    for name in _NAMES:
        yield workspace.real(name)
    for root in artifacts.roots:
        if not workspace.workdir.is_relative_to(root):
            yield root
    for item in (*artifacts.skills.values(), *artifacts.agents.values(), *artifacts.instructions):
        if os.path.isabs(source := _path_in(workspace, item.source)):
            yield workspace.real(source)
    # An import that is missing or empty today is not among the instructions.
    for rules in artifacts.instructions:
        for mention in mentions(rules.content):
            for path in mention.targets(_path_in(workspace, rules.source)):
                if os.path.isabs(path) and _may_be_imported(workspace, Path(path)):
                    yield workspace.real(path)


def _path_in(workspace: Workspace, source: str) -> str:
    """It is absolute only if the source is a file of this workspace's machine."""
    return (far_path(source) or "") if isinstance(workspace.workdir, FarWorkdir) else source


def _may_be_imported(workspace: Workspace, path: Path) -> bool:
    return not workspace.is_folder(path) and not (holds_secrets(path) and workspace.exists(path))


def _is_repository(workspace: Workspace, folder: Path) -> bool:
    return is_git_folder(lambda name: workspace.exists(folder / name))
