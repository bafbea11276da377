"""Plugins in git repositories."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from resolvers.artifacts import Artifact
from resolvers.builtin.plugin import chosen_names
from resolvers.diagnostics import Diagnostic, SourceError
from resolvers.layering import Resolver
from resolvers.plugins import Plugin
from resolvers.sources.layers import Known, Layers
from resolvers.sources.tree import inside

_URL = re.compile(r"(?:https?|ssh|git|file)://[^-].*|[\w.][\w.@-]*:(?![:-]|//).+")
_REF = re.compile(r"(?!.*\.\.)\w[\w.@+/=-]*")
_HTTP_USER = re.compile(r"(?<=://).*@")
_SSH_PASSWORD = re.compile(r"(?<=://)([^:@/]*):.*@")


@dataclass(frozen=True, repr=False)
class GitResolver(Layers):
    """A plugin or a marketplace in a git repository. Making one fetches nothing."""

    url: str
    ref: str | None = None
    path: str = "."
    only: tuple[str, ...] | None = None
    trusted: bool = False

    def __repr__(self) -> str:
        trust = ", trusted=True" if self.trusted else ""
        return f"git.plugin({self.shown!r}, ref={self.ref!r}{trust})"

    @property
    def shown(self) -> str:
        """The URL without credentials. The user of an SSH URL is none, while that of an HTTP URL is often a token."""
        if self.url.startswith("http"):
            return _HTTP_USER.sub("", self.url).partition("?")[0]
        return _SSH_PASSWORD.sub(r"\1@", self.url)

    @property
    def has_credentials(self) -> bool:
        return self.shown != self.url

    def layers(self, workdir: Path) -> Iterator[Any]:
        from resolvers.builtin.plugin_folder import layers_of
        from resolvers.sources.checkout import Remote

        checkout = Remote(self.url, self.shown).checkout(self.ref)
        folder = os.path.realpath(checkout.folder / self.path)
        if not inside(folder, str(checkout.folder)) or not os.path.isdir(folder):
            raise SourceError(f"{self.shown} has no folder {self.path!r} at {checkout.commit}: correct path=")
        try:
            layers = layers_of(folder, self.trusted, self.only)
        except SourceError as error:
            raise SourceError(str(error).replace(str(checkout.folder), self.shown)) from None
        origin = {"url": self.shown, "ref": self.ref, "commit": checkout.commit}
        for layer in layers:
            if isinstance(layer, Known):
                items = (item.model_copy(update=origin) if isinstance(item, Plugin) else item for item in layer.items)
                layer = replace(layer, items=tuple(items))
            yield layer
        if checkout.stale_because:
            fix = f"commit {checkout.commit} from an earlier build is used: {checkout.stale_because}"
            yield Known((Diagnostic("stale-source", self.shown, 1, fix, "warning"),))
        if (checkout.folder / ".gitmodules").exists():
            fix = "its submodules are not fetched: list each that you need as a source of its own"
            yield Known((Diagnostic("unsupported", self.shown, 1, fix, "warning"),))


def plugin(
    url: str | os.PathLike[str],
    *,
    ref: str | None = None,
    path: str = ".",
    only: Iterable[str] | None = None,
    trusted: bool = False,
) -> Resolver[Artifact]:
    """As `fs.plugin`, for the folder `path` of a repository at a tag, a branch or a commit. It is fetched into a cache.

    A tag or a commit is fetched once. A branch, or the default one, is looked up by each build.
    """
    if ref is not None and not (isinstance(ref, str) and _REF.fullmatch(ref)):
        raise ValueError(f"ref={ref!r} is not the name of a tag or a branch, nor a commit")
    folder = posixpath.normpath(path)
    if folder.partition("/")[0] in ("", "..") or not folder.isprintable():
        raise ValueError(f'path={path!r} must be a folder inside the repository, such as "plugins/review"')
    return GitResolver(_address(os.fspath(url)), ref, folder, chosen_names(only), trusted)


@contextmanager
def checked_out(repository: Path, ref: str) -> Iterator[Path]:
    """A temporary folder with a local repository's files as they were at a ref. No hook or filter runs."""
    from tempfile import TemporaryDirectory

    from resolvers.sources.checkout import Remote, commit_named

    if not (repository / ".git").exists():
        raise SourceError(f"{repository} is in no git repository, so it has no {ref!r}")
    commit = commit_named(ref, repository)
    with TemporaryDirectory(prefix="harness-ref-") as scratch:
        folder = Remote(str(repository), str(repository), Path(scratch)).checkout(commit).folder
        (folder / ".git").mkdir()  # It marks the top of the project.
        yield folder


def _address(url: str) -> str:
    """A URL that git can only take for an address. A local path is made absolute, so no workdir can supply it."""
    is_path = ":" not in url.partition("/")[0] or os.path.isabs(url)
    if not url or not url.isprintable() or url.startswith("-") or not (is_path or _URL.fullmatch(url)):
        raise ValueError("git.plugin takes an https, http, ssh, git or file URL, user@host:path, or a local path")
    return os.path.abspath(os.path.expanduser(url)) if is_path else url
