"""The files of a git repository at one commit, in the user's cache.

Nothing is locked. Each build fetches into a scratch folder and renames it, and a commit's folder never changes after.
"""

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from resolvers.diagnostics import SourceError
from resolvers.formats.manifest import name_from

LOOKUP_SECONDS = 30
FETCH_SECONDS = 600

_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
# This outranks a repository's .gitattributes, which could otherwise choose among the user's filter programs.
_AS_COMMITTED = "* -filter -text -ident -working-tree-encoding\n"
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
# Git sets these for its hooks, and they would turn our commands on the repository that ran the hook.
_OF_ANOTHER_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|QUARANTINE_PATH|\w*OBJECT_DIRECTOR\w+)"
)


class Checkout(NamedTuple):
    """`stale_because` says why a branch could not be looked up, if its last known commit is used."""

    folder: Path
    commit: str
    stale_because: str = ""


class _Failed(Exception):
    """Git failed. The message holds no credentials."""


class Remote:
    """A repository to fetch from. `shown` is its URL without credentials, and the only one that is stored or told."""

    def __init__(self, url: str, shown: str, cache: Path | None = None) -> None:
        self._url = url
        self._shown = shown
        self._home = Path(os.path.realpath(cache or user_cache_path("pigo-harness"))) / "git" / _hashed(shown)
        self._name = name_from(re.split(r"[/:\\]", shown.rstrip("/").removesuffix(".git").rstrip("/"))[-1])

    def checkout(self, ref: str | None) -> Checkout:
        """Raises `SourceError` if the ref is neither cached nor to be had."""
        try:
            return self._checkout(ref or "HEAD")
        except _Failed as error:
            raise SourceError(f"cannot fetch {self._shown} at {ref or 'its default branch'}: {error}") from None
        except SourceError:
            raise
        except OSError as error:
            raise SourceError(f"cannot keep {self._shown} in {self._home}: {error.strerror}") from None

    def _checkout(self, ref: str) -> Checkout:
        # Named by the whole URL, so that what one tenant's credentials fetched is not served to a tenant without them.
        note = self._home / f"ref-{_hashed(f'{self._url} {ref}')}"
        last_name, last = self._recalled(note)
        if last and not _can_move(last_name):
            return last
        self._home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._home, prefix="fetching-") as folder:
            scratch = Path(folder)
            try:
                name, tip = self._look_up(ref, scratch)
                current = last if last and last.commit == tip else self._fetch(name, scratch)
            except _Failed as error:
                if last is None:
                    raise
                return last._replace(stale_because=str(error))
            (scratch / "note").write_text(f"{name} {current.commit}", "utf-8")
            os.replace(scratch / "note", note)
        return current

    def _recalled(self, note: Path) -> tuple[str, Checkout | None]:
        """The full name of the ref and its checkout, as an earlier build found them."""
        try:
            name, _, commit = note.read_text("utf-8", "replace").partition(" ")
        except FileNotFoundError:
            return "", None
        if not _COMMIT.fullmatch(commit) or not self._folder(commit).is_dir():
            return "", None
        return name, Checkout(self._folder(commit), commit)

    def _look_up(self, ref: str, scratch: Path) -> tuple[str, str]:
        """The ref's full name, and what it points at. As in git, a tag comes before a branch."""
        self._git(scratch, "init", "--bare", "--template=")
        if _COMMIT.fullmatch(ref):
            return ref.lower(), ref.lower()
        names = [ref] if ref == "HEAD" or ref.startswith("refs/") else [f"refs/tags/{ref}", f"refs/heads/{ref}"]
        lines = self._git(scratch, "ls-remote", "--", self._url, *names, seconds=LOOKUP_SECONDS).splitlines()
        tips = {name: tip for tip, _, name in (line.partition("\t") for line in lines)}
        for name in names:
            if name in tips:
                return name, tips[name]
        raise SourceError(f"{self._shown} has no {ref!r}: give a tag, a branch or all 40 digits of a commit")

    def _fetch(self, name: str, scratch: Path) -> Checkout:
        self._git(scratch, "fetch", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", self._url, name)
        commit = self._git(scratch, "rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()
        folder = self._folder(commit)
        if folder.is_dir():
            return Checkout(folder, commit)
        (scratch / "git/info").mkdir(exist_ok=True)
        (scratch / "git/info/attributes").write_text(_AS_COMMITTED)
        files = scratch / "files"
        files.mkdir()
        self._git(scratch, f"--work-tree={files}", "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        folder.parent.mkdir(exist_ok=True)
        try:
            files.rename(folder)
        except OSError:
            if not folder.is_dir():  # If it is, another build got there first.
                raise
        return Checkout(folder, commit)

    def _folder(self, commit: str) -> Path:
        """It ends in the repository's name, which a plugin or a skill without one of its own takes."""
        return self._home / commit / self._name

    def _git(self, scratch: Path, *words: str, seconds: int = FETCH_SECONDS) -> str:
        env = _environment()
        env |= {"GIT_DIR": str(scratch / "git"), "GIT_TERMINAL_PROMPT": "0"}
        env.setdefault("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file")
        settings = list(_SETTINGS)
        if self._url != self._shown:
            settings.append("credential.helper=")  # A helper would save the URL's credentials.
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *words]
        try:
            done = subprocess.run(
                command, cwd=scratch, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except FileNotFoundError:
            raise _Failed("git is not on the PATH: install it") from None
        except subprocess.TimeoutExpired:
            raise _Failed(f"git had not finished after {seconds} seconds") from None
        if done.returncode != 0:
            raise _Failed(f"{self._complaint(done.stderr)} (check the URL, the ref and your access)")
        return done.stdout.decode(errors="replace")

    def _complaint(self, stderr: bytes) -> str:
        if self._url != self._shown:
            return "git failed"  # Its message may quote a credential, in any encoding.
        first, _, _ = stderr.decode(errors="replace").strip().partition("\n")
        return "".join(filter(str.isprintable, first.removeprefix("fatal: ")))[:300]


def commit_named(ref: str, repository: Path) -> str:
    """The commit that a name such as `main` or `HEAD~2` stands for in a local repository."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"]
    try:
        done = subprocess.run(command, cwd=repository, env=_environment(), capture_output=True, text=True)
    except FileNotFoundError:
        raise SourceError("git is not on the PATH: install it") from None
    if not _COMMIT.fullmatch(done.stdout.strip()):
        raise SourceError(f"{repository} has no commit {ref!r}: name a branch, a tag or a commit that has been fetched")
    return done.stdout.strip()


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}


def _can_move(name: str) -> bool:
    return not (name.startswith("refs/tags/") or _COMMIT.fullmatch(name))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
