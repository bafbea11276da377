"""A skill's bundled files, read live on any filesystem and never outside the skill's folder."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from resolvers.artifacts import Skill
from resolvers.diagnostics import BadFile, SourceError
from resolvers.places import Place
from resolvers.trees import MAX_TOTAL, SKIPPED, LocalTree, Tree

MAX_FILES = 20_000
MAX_BYTES = 32_000_000


def files(skill: Skill) -> list[str]:
    """The sorted paths of a skill's files, relative to its folder, without its SKILL.md."""
    if skill.dir is None:
        return []
    return sorted(name for name, _ in _walk(skill, *_open(skill)) if name.lower() != "skill.md")


def read(skill: Skill, path: str) -> bytes:
    """One bundled file. Raises FileNotFoundError, PermissionError outside the folder, or OSError if too large."""
    tree, folder = _open(skill)
    name = posixpath.normpath(path.replace("\\", "/").removeprefix(f"{skill.dir}/"))
    try:
        if name.partition("/")[0] in ("", ".."):
            raise BadFile("outside-repository", "")
        found = tree.follow(posixpath.join(folder, name))
        if not found or found[1] == "dir":
            raise FileNotFoundError(f"skill {skill.key!r} has no file {path!r}: choose one of those that it lists")
        if isinstance(data := next(tree.read([found[0]], MAX_BYTES)), BadFile):
            raise data
    except BadFile as fault:
        if fault.code == "outside-repository":
            raise PermissionError(f"{path!r} is outside skill {skill.key!r}: give a path within its folder") from None
        raise OSError(f"cannot read {path!r} of skill {skill.key!r}: {fault}") from None
    return data


def cache_dir() -> Path:
    """Where `local_dir` keeps its copies of remote skills."""
    from platformdirs import user_cache_path

    return user_cache_path("pigo-harness") / "skills"


def local_dir(skill: Skill) -> Path:
    """A real folder to run the skill's scripts from: its own, or a private copy of a remote one."""
    import tempfile

    tree, folder = _open(skill)
    if isinstance(tree, LocalTree):
        return Path(folder)
    cache = cache_dir()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    paths = dict(sorted(_walk(skill, tree, folder)))
    digest, size = hashlib.sha256(), 0
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        (copy := Path(scratch, "copy")).mkdir(mode=0o700)
        for name, data in zip(paths, tree.read(list(paths.values()), MAX_BYTES), strict=True):
            if isinstance(data, BadFile):
                raise OSError(f"cannot copy {name!r} of skill {skill.key!r}: {data}")
            if (size := size + len(data)) > MAX_TOTAL:
                raise OSError(f"cannot copy skill {skill.key!r}: keep its files under {MAX_TOTAL:,} bytes")
            digest.update(f"{name}\0{len(data)}\0".encode() + data)
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(data)
            (copy / name).chmod(0o500)  # Object stores keep no modes, so any file may be a script.
        # Named by content: the path stays good after a restart, and an edit never changes a running script.
        final = cache / digest.hexdigest()[:32]
        try:
            copy.rename(final)
        except OSError:
            if not final.is_dir():
                raise
    return final


def reconnect(skills: Iterable[Skill], resolvers: Iterable[object]) -> None:
    """Let remote skills that were restored from JSON read their files again, through the sources that hold them."""
    remote = [(skill, skill.dir) for skill in skills if skill.dir and "://" in skill.dir]
    for resolver in resolvers:
        if remote and isinstance(place := getattr(resolver, "place", None), Place) and not place.local:
            tree, root, _ = place.open(Path())
            head, tail = tree.show("\0").split("\0")
            for skill, shown in remote:
                path = shown.removeprefix(head).removesuffix(tail)
                if tree.show(path) == shown and root in ("", path.partition("/")[0]):
                    skill.__dict__["_origin"] = place, path


def _open(skill: Skill) -> tuple[Tree, str]:
    if skill.dir is None:
        raise FileNotFoundError(f"skill {skill.key!r} has no folder, so no bundled files")
    if "://" not in skill.dir:
        # A resolved skill's dir is already real, so a link put in its place since then leads outside the fence.
        folder = os.path.realpath(os.path.expanduser(skill.dir)) if skill.source == "code" else skill.dir
        return LocalTree(folder), folder
    if origin := skill.__dict__.get("_origin"):
        return origin[0].open(Path())[0], origin[1]
    if skill.source != "code":
        # Without its storage_options the same URL could name somebody else's bucket.
        raise SourceError(f"skill {skill.key!r} was restored without access to {skill.dir}: call bundle.reconnect")
    return Place(skill.dir).open(Path())[:2]


def _walk(skill: Skill, tree: Tree, folder: str) -> Iterator[tuple[str, str]]:
    """Each file's relative name and real path. A linked folder's files are listed where they really are."""
    pending, count = [""], 0
    while pending:
        relative = pending.pop()
        here = posixpath.join(folder, relative) if relative else folder
        entries = {}
        with suppress(BadFile):
            if not isinstance(tree, LocalTree) or tree.follow(here):
                entries = tree.list(here)
        if (count := count + len(entries)) > MAX_FILES:
            raise OSError(f"cannot list skill {skill.key!r}: keep its folder under {MAX_FILES:,} files")
        for child, kind in entries.items():
            name, path = posixpath.join(relative, child), posixpath.join(here, child)
            if child in SKIPPED or child == ".DS_Store" or "\\" in child or not child.isprintable():
                continue
            if kind == "dir":
                pending.append(name)
                continue
            with suppress(BadFile):
                found = tree.follow(path) if kind == "link" else (path, kind)
                if found and found[1] == "file":
                    yield name, found[0]
