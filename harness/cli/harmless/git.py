"""When a git command only shows the project. Settings, hooks and submodules can have even `git status` run code."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.cli.harmless.programs import after_options, is_the_systems
from harness.workdir import Command, Workspace, capture

_SECONDS = 5
_SUMMARIES = r"--stat|--shortstat|--numstat|--name-only|--name-status|--no-color"
_OPTIONS = {
    "branch": r"-[arv]+|--all|--show-current",
    "diff": rf"{_SUMMARIES}|--staged|--cached|-w|-U\d+|HEAD",
    "log": rf"{_SUMMARIES}|--oneline|--graph|--decorate|--all|-\d+|-n ?\d+|\w[\w/~^-]*(\.\.\w[\w/~^-]*)?",
    "status": r"-[bs]+|--short|--branch|--porcelain",
}
# A repository's own settings must all be of these, none of which names a program for those commands, or another place.
_INERT = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
              |eol|hookspath|editor)
      | remote\..+\.(url|pushurl|fetch|push|tagopt|gh-resolved) | lfs\.(repositoryformatversion|.+\.access)
      | (user|branch|pull|push|color|init|commit|gc|rerere)\..+
    """,
    re.VERBOSE,
)
# The user's own settings may be anything but these, through which a repository's files could be run or shown.
_ACTIVE = re.compile(
    r"""core\.(fsmonitor|worktree) | diff\.(external|.+\.(command|textconv)) | filter\.(?!lfs\.\w+$).+ | hook\..+
      | log\.showsignature | format\.pretty | status\.submodulesummary
    """,
    re.VERBOSE,
)


class _Failed(Exception):
    """Git could not say, so nothing is sure."""


def is_harmless(
    arguments: Sequence[str], workspace: Workspace, may_list: Callable[[str], bool], may_read: Callable[[str], bool]
) -> bool:
    if arguments[:1] == ["--no-pager"]:
        arguments = arguments[1:]
    if not _only_shows(arguments) or not may_list(str(workspace.repository)):
        return False
    try:
        # Settings are checked first, since the git commands of the other checks would obey them.
        if not (_has_inert_settings(workspace) and _is_self_contained(workspace) and _runs_nothing_else(workspace)):
            return False
        return arguments[0] != "diff" or all(map(may_read, _changed_files(workspace)))
    except (_Failed, OSError):
        return False


def _only_shows(arguments: Sequence[str]) -> bool:
    if not arguments or arguments[0] not in _OPTIONS:
        return False
    match after_options(arguments[1:], _OPTIONS[arguments[0]]):
        case []:
            return True
        case ["--", *paths] if arguments[0] != "branch":  # Given a path outside, `git diff` compares any two files.
            return not any(path.startswith(("/", "-", ":")) or ".." in path for path in paths)
    return False


def _has_inert_settings(workspace: Workspace) -> bool:
    fields = _ask(workspace, "config", "--list", "--show-scope", "--name-only", "-z")
    for scope, name in zip(fields[::2], fields[1::2], strict=True):
        if _ACTIVE.fullmatch(name) or (scope not in ("system", "global") and not _INERT.fullmatch(name)):
            return False
    return True


def _is_self_contained(workspace: Workspace) -> bool:
    """Whether the history is this project's own. A `.git` can lead to that of any repository on the machine."""
    marker = workspace.repository / ".git"
    own, common = _path(workspace, "--git-dir"), _path(workspace, "--git-common-dir")
    if _path(workspace, "--show-toplevel") != workspace.repository:
        return False
    if (own, common) != (marker, marker) and not _is_a_worktree(marker, own, common):
        return False
    for folder, folders, files in os.walk(common):
        folders[:] = [name for name in folders if name not in ("hooks", "lfs") or folder != str(common)]
        if any(os.path.islink(os.path.join(folder, name)) for name in (*folders, *files)):
            return False
    return not (common / "objects/info/alternates").exists()


def _is_a_worktree(marker: Path, own: Path, common: Path) -> bool:
    """A `.git` file can name any repository, so that repository must also list this folder as its worktree."""
    return own.parent.parent == common and (own / "gitdir").read_bytes().strip() == os.fsencode(marker)


def _runs_nothing_else(workspace: Workspace) -> bool:
    """Refreshing the index calls one hook, and enters each submodule, which has settings of its own."""
    if shutil.which("git-lfs") and not is_the_systems("git-lfs"):  # The one filter that a user's settings may have.
        return False
    if os.path.lexists(_path(workspace, "--git-path", "hooks/post-index-change")):
        return False
    return not any(row.startswith("160000") for row in _ask(workspace, "ls-files", "--stage", "-z", "--", ":/"))


def _changed_files(workspace: Workspace) -> set[str]:
    listing = ("diff", "--name-only", "--no-renames", "--no-relative", "-z")
    names = [*_ask(workspace, *listing), *_ask(workspace, *listing, "--cached")]
    return {str(workspace.repository / name) for name in names}


def _path(workspace: Workspace, *option: str) -> Path:
    answer = "".join(_ask(workspace, "rev-parse", "--path-format=absolute", *option))
    return workspace.real(answer.removesuffix("\n"))


def _ask(workspace: Workspace, *arguments: str) -> list[str]:
    """The fields of git's answer. It runs with the variables that the shell's own git would have."""
    ended, output = capture(workspace, Command(["git", *arguments], _SECONDS))
    if ended.code != 0:
        raise _Failed
    return [field for field in os.fsdecode(output).split("\0") if field]
