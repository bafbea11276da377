"""What a command under bubblewrap can see and change."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from durable import ToolError, UsageError
from harness.tools.shell import git_index
from harness.tools.shell.survey import Survey, outermost
from harness.workdir import Command, Disk, Exit, OnOutput, Places, ShouldStop, make_record_folders, users_state_folder
from resolvers import repository

# With --die-with-parent, a TERM that ends bubblewrap would reach the inside as KILL. The workspace ends it all instead.
_ISOLATION = (
    *("--unshare-all", "--cap-drop", "ALL"),
    *("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--setenv", "TMPDIR", "/tmp"),
)
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
_TOOLCHAINS = ("~/.local/share/uv/python", "~/.pyenv", "~/.rustup")
_BESIDE_BIN = ("lib", "lib64", "libexec", "pyvenv.cfg")  # Not all of the parent: ~/.cargo also holds a token.
_MOST_ARGUMENTS = 8900  # Bubblewrap takes 9,000.


class Sandbox:
    """Starts from an empty disk, and adds the system's programs, those on PATH, and the `readable` places."""

    def __init__(self, readable: Iterable[str | os.PathLike[str]]) -> None:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise UsageError("the sandbox needs bubblewrap, and there is no bwrap on PATH: install it (Linux only)")
        self._named = [Path(os.path.abspath(os.path.expanduser(path))) for path in readable]
        if isinstance(readable, str) or not all(path.exists() for path in self._named):
            raise UsageError(f"sandbox= takes True, or a list of existing places to read, not {readable!r}")
        home = Path(os.path.expanduser("~"))
        self._start = [bwrap, *_ISOLATION]
        if home != home.parent:
            self._start += ["--tmpfs", str(home)]
        programs = [path for path in _programs() if not home.is_relative_to(path)]
        self._readable = {*self._named, *programs}
        self._check_that_it_runs(bwrap)

    def _check_that_it_runs(self, bwrap: str) -> None:
        probe = [*self._start, *_read_only(self._readable), "/bin/sh", "-c", ":"]
        try:
            done = subprocess.run(probe, capture_output=True, env={}, timeout=30, check=False)
        except (OSError, subprocess.SubprocessError) as error:
            cause = str(error)
        else:
            if done.returncode == 0:
                return
            cause = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
        raise UsageError(f"the sandbox's {bwrap} cannot run here ({cause}): allow user namespaces")

    def survey(self, places: Places) -> Survey:
        """Besides the workdir, it covers the skills' folders, and the named places that are in the same repository."""
        if users_state_folder().resolve().is_relative_to(places.workdir):
            make_record_folders()
        repo = repository(places.workdir)
        others = [*places.skills, *(path for path in self._named if path.is_relative_to(repo))]
        return Survey(places, [path for path in outermost(others) if not path.is_relative_to(places.workdir)])

    def prefix(self, places: Places, survey: Survey, scratch: Path) -> list[str]:
        """What goes before a command, while the folder `scratch` lasts. A later mount covers an earlier one."""
        workdir = places.workdir
        readable = (*self._readable, *places.skills, *places.copied_skills)
        outside = [path for path in readable if not path.is_relative_to(workdir)]
        hidden = outermost(survey.hidden)
        argv = [
            *self._start,
            *_read_only(outside),
            *_writable(workdir, immovable={folder for path in hidden for folder in path.parents}),
            *_read_only(survey.read_only),
            *_unreadable(hidden),
        ]
        end = ["--remount-ro", "/", "--chdir", str(workdir), "--"]
        if len(argv) > _MOST_ARGUMENTS:
            raise ToolError(
                f"The command was not run: the sandbox cannot hide {len(hidden):,} files and guard "
                f"{len(survey.read_only):,}. The host can allow those that hold no secrets, or deny whole folders."
            )
        in_workdir = [path for path in hidden if workdir in path.parents]
        for number, (index, content) in enumerate(git_index.indexes(argv + end, in_workdir)):
            copy = scratch / str(number)
            copy.write_bytes(content)
            argv += ["--ro-bind", str(copy), str(index)]
        return argv + end


class Confined(Disk):
    """A run's local workspace, with its commands in a sandbox."""

    def __init__(self, sandbox: Sandbox, places: Places) -> None:
        if places.is_remote:
            raise UsageError("the sandbox is on this machine, and this workspace is on another: leave sandbox= out")
        super().__init__(places.workspace.named_workdir)
        self._sandbox = sandbox
        self._places = places

    def run(self, command: Command, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
        survey = self._sandbox.survey(self._places)
        try:
            with TemporaryDirectory(prefix="harness-sandbox-") as scratch:
                prefix = self._sandbox.prefix(self._places, survey, Path(scratch))
                ended = super().run(replace(command, argv=[*prefix, *command.argv]), on_output, should_stop)
        finally:
            renamed = ", ".join(survey.set_aside_new())
        if not renamed:
            return ended
        note = f"A command may not create files that git or agents obey. Renamed to: {renamed:.2000}."
        return replace(ended, note=note)


def _programs() -> Iterator[Path]:
    for place in (*_SYSTEM, *_TOOLCHAINS):
        yield Path(os.path.expanduser(place))
    for entry in (*os.get_exec_path(), f"{sys.base_prefix}/bin"):
        folder = Path(entry)
        if not folder.is_absolute():
            continue
        yield folder
        if folder.name == "bin":
            yield from map(folder.with_name, _BESIDE_BIN)


def _writable(workdir: Path, immovable: Iterable[Path]) -> list[str]:
    """Under another folder's name, a hidden file might not be hidden from the next command.

    A folder that is mounted on cannot be renamed, even once the workdir is mounted again over that mount.
    """
    mount = ["--bind", str(workdir), str(workdir)]
    inside = [folder for folder in immovable if workdir in folder.parents]
    if not inside:
        return mount
    argv = list(mount)
    for folder in sorted(inside, reverse=True):
        argv += ["--tmpfs", str(folder)]
    return argv + mount


def _read_only(paths: Iterable[Path]) -> list[str]:
    argv = []
    for path in outermost(filter(os.path.exists, paths)):
        argv += ["--ro-bind", str(path), str(path)]
    return argv


def _unreadable(paths: Iterable[Path]) -> list[str]:
    argv = []
    for path in paths:
        if path.is_dir():
            argv += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:
            argv += ["--ro-bind", os.devnull, str(path)]
    return argv
