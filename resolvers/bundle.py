"""A skill's bundled files, read live on any filesystem and never outside the skill's folder."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from resolvers.artifacts import Access, Skill, lend
from resolvers.code import CodeResolver
from resolvers.diagnostics import BadFile, SourceError
from resolvers.formats.cases import is_case_file
from resolvers.sources.carried import ROOT, CarriedTree
from resolvers.sources.folder_digest import MAX_FILES, folder_digest
from resolvers.sources.guard import Guard
from resolvers.sources.local import LocalTree
from resolvers.sources.machine import FarTree, far_address, far_path
from resolvers.sources.places import Opened, Place
from resolvers.sources.tree import MAX_TOTAL, SKIPPED, Kind, Tree, read_one

MAX_BYTES = 32_000_000


def files(skill: Skill, *, cases: bool = True) -> list[str]:
    """The sorted paths of a skill's files, relative to its folder, without its SKILL.md.

    `cases=False` leaves out its files of test cases, which hold answers and may hold other users' words.
    """
    if skill.dir is None and not skill.files:
        return []
    names = (name for name, _ in _walk(skill, _open(skill)) if name.lower() != "skill.md")
    return sorted(name for name in names if cases or not is_case_file(name))


def read(skill: Skill, path: str, *, cases: bool = True, read_local: Callable[[str], bytes] | None = None) -> bytes:
    """One bundled file. Raises FileNotFoundError, PermissionError outside the folder, or OSError if too large.

    If the file is on the local disk, `read_local` is given its absolute path, and reads it instead. If it is in a
    remote workspace, `read_local` is given its `workspace://` address.
    """
    opened = _open(skill)
    folder = "" if skill.dir is None else f"{skill.dir}/"
    name = posixpath.normpath(path.replace("\\", "/").removeprefix(folder))
    if name == ".." or name.startswith(("/", "../")):
        raise _outside(skill, path)
    try:
        written = posixpath.join(opened.root, name)
        found = opened.guard.follow(opened.tree, written)
        if found is None or found.kind == "dir" or (is_case_file(name) and not cases):
            raise FileNotFoundError(f"skill {skill.key!r} has no file {path!r}: choose one of those that it lists")
        if read_local and isinstance(opened.tree, LocalTree):
            return read_local(written)
        if read_local and isinstance(opened.tree, FarTree):
            return read_local(far_address(written))
        return read_one(opened.tree, found.path, MAX_BYTES)
    except BadFile as fault:
        if fault.code == "outside-repository":
            raise _outside(skill, path) from None
        raise OSError(f"cannot read {path!r} of skill {skill.key!r}: {fault}") from None


def digest(skill: Skill) -> str:
    """A digest of a skill's files but its test cases, which is the same wherever they are. Empty if there are none.

    Of a remote file it takes what the listing says: a content tag, or else the size.
    """
    if skill.access.files_digest is not None:
        return skill.access.files_digest
    if skill.dir is None or "://" in skill.dir:
        return ""
    return folder_digest(_local_folder(skill.dir, skill.source)).files


def cases_digest(skill: Skill) -> str:
    """A digest of its files of test cases. Empty if it has none in a local folder."""
    if skill.dir is None or "://" in skill.dir or skill.access.files_digest == "":
        return ""
    return folder_digest(_local_folder(skill.dir, skill.source)).cases


def cache_dir() -> Path:
    """Where `local_dir` keeps its copies, in a folder for each skill that is named by the skill's digest."""
    from platformdirs import user_cache_path

    return user_cache_path("pigo-harness") / "skills"


def local_dir(skill: Skill) -> Path:
    """A real folder to run the skill's scripts from: its own, or a private copy of its remote or carried files."""
    import tempfile

    opened = _open(skill)
    if isinstance(opened.tree, LocalTree):
        return Path(opened.root)
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    cache = cache_dir() / skill.digest
    cache.mkdir(mode=0o700, exist_ok=True)
    paths = dict(sorted(_walk(skill, opened)))
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        copy = Path(scratch, "copy")
        content = _download(skill, opened.tree, paths, copy)
        # Named by content: the path stays good after a restart, and an edit never changes a running script.
        final = cache / content[:32]
        try:
            copy.rename(final)
        except OSError:
            if not final.is_dir():
                raise
    return final


def reconnect(skills: Iterable[Skill], resolvers: Iterable[object]) -> None:
    """Let remote skills from JSON or a pickle read their files again, through the sources that hold them."""
    remote = [skill for skill in skills if skill.dir and "://" in skill.dir and not far_path(skill.dir)]
    if not remote:
        return
    from resolvers.builtin.files import FileResolver

    for resolver in resolvers:
        if isinstance(resolver, FileResolver) and not resolver.place.is_local:
            _reconnect_to_place(remote, resolver.place)
        elif isinstance(resolver, CodeResolver) and resolver.kind is Skill:
            _reconnect_to_originals(remote, resolver.artifacts)


def through(skill: Skill, far_tree: Callable[[], Tree]) -> Skill:
    """The skill, reading its files through this tree if they are in a remote workspace."""
    return skill.model_copy(update={"access": Access(far_tree=far_tree)}) if far_path(skill.dir) else skill


def _reconnect_to_place(skills: list[Skill], place: Place) -> None:
    tree = place.remote_tree()
    for skill in skills:
        folder = tree.path_of(skill.dir or "")
        if folder is None:
            continue
        top, _, _ = folder.partition("/")
        if tree.root in ("", top):
            lend(skill, place.access_to(folder))


def _reconnect_to_originals(skills: list[Skill], originals: Iterable[Skill]) -> None:
    by_folder = {(original.key, original.dir): original for original in originals}
    for skill in skills:
        if original := by_folder.get((skill.key, skill.dir)):
            lend(skill, original.access)


def _open(skill: Skill) -> Opened:
    """The skill's folder, as a source of its own."""
    if skill.files:
        return Opened(CarriedTree(skill.files), ROOT, Guard())
    if skill.dir is None:
        raise FileNotFoundError(f"skill {skill.key!r} has no folder, so no bundled files")
    if "://" not in skill.dir:
        folder = _local_folder(skill.dir, skill.source)
        return Opened(LocalTree(folder), folder, Guard(fence=folder))
    access = skill.access
    if path := far_path(skill.dir):
        if access.far_tree is None:
            raise SourceError(f"skill {skill.key!r} was restored without access to {skill.dir}: open its session")
        return Opened(FarTree(access.far_tree()), path, Guard(fence=path))
    if access.source is not None:
        source = Place.of(access.source, access.options).open(Path())
        return source if access.folder is None else source._replace(root=access.folder)
    if skill.source != "code":
        # Without its storage_options the same URL could name somebody else's bucket.
        raise SourceError(f"skill {skill.key!r} was restored without access to {skill.dir}: call bundle.reconnect")
    return Place.of(skill.dir).open(Path())


def _local_folder(folder: str, source: str) -> str:
    """A resolved skill's dir is already real, so a link put in its place since then leads outside the fence."""
    return os.path.realpath(os.path.expanduser(folder)) if source == "code" else folder


def _outside(skill: Skill, path: str) -> PermissionError:
    return PermissionError(f"{path!r} is outside skill {skill.key!r}: give a path within its folder")


def _download(skill: Skill, tree: Tree, paths: Mapping[str, str], into: Path) -> str:
    """Copy the files at these paths to a new folder, under their names. Returns a digest of all of it."""
    into.mkdir(mode=0o700)
    digest = hashlib.sha256()
    size = 0
    for name, data in zip(paths, tree.read(list(paths.values()), MAX_BYTES), strict=True):
        if isinstance(data, BadFile):
            raise OSError(f"cannot copy {name!r} of skill {skill.key!r}: {data}")
        size += len(data)
        if size > MAX_TOTAL:
            raise OSError(f"cannot copy skill {skill.key!r}: keep its files under {MAX_TOTAL:,} bytes")
        digest.update(f"{name}\0{len(data)}\0".encode() + data)
        file = into / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        file.chmod(0o500)  # Object stores keep no modes, so any file may be a script.
    return digest.hexdigest()


def _walk(skill: Skill, opened: Opened) -> Iterator[tuple[str, str]]:
    """Each file's relative name and real path. A linked folder's files are listed where they really are."""
    pending = [(opened.root, "")]
    count = 0
    while pending:
        folder, relative = pending.pop()
        entries = _entries(opened, folder)
        count += len(entries)
        if count > MAX_FILES:
            raise OSError(f"cannot list skill {skill.key!r}: keep its folder under {MAX_FILES:,} files")
        for child, kind in entries.items():
            if child in SKIPPED or "\\" in child or not child.isprintable():
                continue
            path = posixpath.join(folder, child)
            name = posixpath.join(relative, child)
            if kind == "dir":
                pending.append((path, name))
            elif kind == "file":
                yield name, path
            elif kind == "link" and (real := _linked_file(opened, path)):
                yield name, real


def _entries(opened: Opened, folder: str) -> Mapping[str, Kind]:
    """Empty if the folder has gone, or has been replaced by a link that leads out."""
    try:
        if isinstance(opened.tree, LocalTree) and not opened.guard.follow(opened.tree, folder):
            return {}
        return opened.tree.list(folder)
    except BadFile:
        return {}


def _linked_file(opened: Opened, link: str) -> str | None:
    try:
        found = opened.guard.follow(opened.tree, link)
    except BadFile:
        return None
    if found and found.kind == "file":
        return found.path
    return None
