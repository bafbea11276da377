"""What a command under bubblewrap can see and change."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from durable import UsageError
from harness.workdir import GUARDED_NAMES, Places
from resolvers import bundle

_ISOLATION = "--unshare-all --die-with-parent --cap-drop ALL --dev /dev --proc /proc --tmpfs /tmp --setenv TMPDIR /tmp"
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store ~/.local/share/uv/python ~/.pyenv ~/.rustup"
_BESIDE_BIN = ("lib", "lib64", "libexec", "pyvenv.cfg")  # Not all of the parent: ~/.cargo also holds a token.


class Sandbox:
    """Starts from an empty disk, and adds the system's programs, those on PATH, and the `readable` places."""

    def __init__(self, readable: Iterable[str | os.PathLike[str]]) -> None:
        if not (bwrap := shutil.which("bwrap")):
            raise UsageError("the sandbox needs bubblewrap, and there is no bwrap on PATH: install it (Linux only)")
        named = [Path(os.path.abspath(os.path.expanduser(path))) for path in readable]
        if isinstance(readable, str) or not all(path.exists() for path in named):
            raise UsageError(f"sandbox= takes True, or a list of existing places to read, not {readable!r}")
        home = Path(os.path.expanduser("~"))
        self._start = [bwrap, *_ISOLATION.split(), *(("--tmpfs", str(home)) if home.name else ())]
        self._readable = {*named, *(path for path in _programs() if not home.is_relative_to(path))}
        try:
            probe = [*self._start, *_read_only(self._readable), "/bin/sh", "-c", ":"]
            subprocess.run(probe, capture_output=True, env={}, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
            raise UsageError(f"the sandbox's {bwrap} cannot run here ({cause}): allow user namespaces") from None

    def prefix(self, places: Places, guarded: Iterable[Path]) -> list[str]:
        """What goes before a command."""
        workdir = str(places.workdir)
        outside = (path for path in (*self._readable, *places.skills) if not path.is_relative_to(workdir))
        inside = (path for path in guarded if not path.is_symlink())
        argv = [*self._start, *_read_only(outside), "--bind", workdir, workdir, *_read_only(inside)]
        for path in filter(Path.exists, places.store):
            argv += ["--ro-bind", os.devnull, str(path)]
        return [*argv, "--remount-ro", "/", "--chdir", workdir, "--"]


class Guarded:
    """The workdir's files that git or an agent obeys. A mount protects only what exists, so new ones are set aside."""

    def __init__(self, places: Places) -> None:
        self._workdir = places.workdir
        self._sources = {path for path in (*places.sources(), *places.skills) if path.is_relative_to(self._workdir)}
        self.before = self._find()

    def set_aside_new(self) -> list[str]:
        """Rename what has appeared since, so that nothing obeys it and nothing is lost. Returns the new names."""
        names = []
        for path in sorted((path for key, path in self._find().items() if key not in self.before), reverse=True):
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | 0o200)
            renamed = path.rename(f"{path}.blocked-{secrets.token_hex(3)}")
            names.append(str(renamed.relative_to(self._workdir)))
        return names

    def _find(self) -> dict[tuple[int, str, str], Path]:
        """Keyed so that a file is the same after its folder has moved, or an editor has saved it."""
        # A source's path is real, so a link on the way to it is new, and is what must go.
        there = filter(os.path.lexists, self._sources)
        found = {next(filter(Path.is_symlink, reversed(path.parents)), path) for path in there}
        for folder, folders, files in os.walk(self._workdir):
            found.update(Path(folder, name) for name in (*folders, *files) if name.casefold() in GUARDED_NAMES)
            folders[:] = (name for name in folders if name.casefold() not in GUARDED_NAMES)
        return {(p.parent.stat().st_ino, p.name, os.readlink(p) if p.is_symlink() else ""): p for p in found}


def _programs() -> Iterator[Path]:
    yield from (Path(os.path.expanduser(path)) for path in _SYSTEM.split())
    yield bundle.cache_dir()
    for folder in map(Path, filter(os.path.isabs, (*os.get_exec_path(), f"{sys.base_prefix}/bin"))):
        yield folder
        yield from (folder.with_name(name) for name in _BESIDE_BIN if folder.name == "bin")


def _read_only(paths: Iterable[Path]) -> list[str]:
    there = set(filter(os.path.exists, paths))
    tops = sorted(str(path) for path in there if there.isdisjoint(path.parents))
    return [word for path in tops for word in ("--ro-bind", path, path)]
