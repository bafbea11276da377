"""What the tools rely on in a workspace, as checks that hosts can run on their own backend, under any test runner.

Each check works in a new folder below the root, and removes it.
"""

import os
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from durable import in_thread, verb
from harness.workdir.backend import Backend
from harness.workdir.command import Command, Exit
from harness.workdir.remote.workspace import RemoteWorkspace
from harness.workdir.running import capture
from harness.workdir.workspace import Workspace

__all__ = ["CHECKS", "Check", "verify"]

Check: TypeAlias = Callable[[Backend], None]
_Promise: TypeAlias = Callable[[Workspace, Path], None]
CHECKS: list[Check] = []
"""Each takes a backend, blocks, and raises if the backend breaks the promise that is the check's name."""
_EVERY_BYTE = bytes(range(256))
_SECONDS = 60


@verb
async def verify(backend: Backend) -> None:
    """Run every check. Raises an `ExceptionGroup` that names each broken promise."""
    failures = {}
    for check in CHECKS:
        try:
            await in_thread(check, backend)
        except Exception as error:
            error.add_note(f"in the check {check.__name__}")
            failures[check.__name__] = error
    if failures:
        raise ExceptionGroup(f"{type(backend).__name__} fails {', '.join(failures)}", list(failures.values()))


def _check(promise: _Promise) -> _Promise:
    def check(backend: Backend) -> None:
        workspace = RemoteWorkspace(backend)
        folder = workspace.workdir / f"conformance-{secrets.token_hex(4)}"
        _same(_sh(workspace, workspace.workdir, 'mkdir "$1"', str(folder)), b"")
        try:
            promise(workspace, folder)
        finally:
            _sh(workspace, workspace.workdir, 'rm -rf "$1"', str(folder))

    check.__name__ = promise.__name__
    CHECKS.append(check)
    return promise


def _script(folder: Path, script: str, *arguments: str) -> list[str]:
    return ["sh", "-c", f'cd "$1" || exit; shift\n{script}', "sh", str(folder), *arguments]


def _sh(workspace: Workspace, folder: Path, script: str, *arguments: str) -> bytes:
    ended, output = capture(workspace, Command(_script(folder, script, *arguments), _SECONDS))
    _same(ended, Exit(0))
    return output


def _same(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"expected {expected!r:.300}, and found {found!r:.300}")


def _fails(action: Callable[[], object], cause: str) -> None:
    try:
        action()
    except OSError as error:
        _same(str(error), cause)
    else:
        raise AssertionError(f"expected {cause!r}, and it went through")


@_check
def a_command_runs_once_with_its_input_output_and_code(workspace: Workspace, folder: Path) -> None:
    argv = _script(folder, "echo ran >>count; cat; echo oops >&2; exit 3")
    _same(capture(workspace, Command(argv, _SECONDS, stdin=_EVERY_BYTE)), (Exit(3, b"oops\n"), _EVERY_BYTE))
    _same(workspace.open(folder / "count").read(), b"ran\n")


@_check
def text_comes_in_order_with_its_errors(workspace: Workspace, folder: Path) -> None:
    output: list[bytes] = []
    command = Command(_script(folder, 'echo " é "; echo b >&2; printf "%s" "$GIVEN"'), _SECONDS, {"GIVEN": "$c 'd'"})
    _same(workspace.run(command, output.append, lambda: False), Exit(0))
    _same(b"".join(output).decode(), " é \nb\n$c 'd'")


@_check
def a_command_that_runs_out_of_time_is_told_and_its_children_end(workspace: Workspace, folder: Path) -> None:
    script = "trap 'echo told >term; exit' TERM; (trap '' TERM; while :; do echo >>beats; sleep 1; done) & wait"
    ended, _ = capture(workspace, Command(_script(folder, script), seconds=3, grace=1))
    _same(ended.code, None)
    _same(workspace.open(folder / "term").read(), b"told\n")
    beats = workspace.open(folder / "beats").read()
    time.sleep(1.5)
    _same(workspace.open(folder / "beats").read(), beats)


@_check
def two_commands_run_at_once(workspace: Workspace, folder: Path) -> None:
    meeting = ': >"$1"; for try in 1 2 3 4 5 6 7 8 9; do [ ! -e "$2" ] || exit 0; sleep 1; done; exit 1'
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda names: _sh(workspace, folder, meeting, *names), ["ab", "ba"]))


@_check
def names_and_contents_are_never_taken_for_code(workspace: Workspace, folder: Path) -> None:
    names = ["a b", "-n", "it's", '"$HOME"', "$(exit)", "`exit`", "a\\nb", "line\nend\n", "*", "%s", "é"]
    for name in names:
        workspace.save(folder / name / name, name.encode() + _EVERY_BYTE)
    files = [str(folder / name / name) for name in names]
    listing = workspace.listing(folder)
    _same(listing and listing.entries, dict.fromkeys(names, "dir"))
    for name, file in zip(names, workspace.read_ahead(files, lambda file: True), strict=True):
        _same(workspace.open(file).read(), name.encode() + _EVERY_BYTE)


@_check
def a_large_file_goes_there_and_back(workspace: Workspace, folder: Path) -> None:
    data = os.urandom(1_000_000)
    workspace.save(folder / "large", data)
    _same(workspace.open(folder / "large").read(), data)


@_check
def a_file_that_is_replaced_keeps_its_mode(workspace: Workspace, folder: Path) -> None:
    _sh(workspace, folder, "echo old >script; chmod 751 script")
    workspace.save(folder / "script", b"new")
    workspace.append(folder / "script", b"er")
    _same(_sh(workspace, folder, "ls -l script | cut -c1-10; cat script; ls -A"), b"-rwxr-x--x\nnewerscript\n")


@_check
def links_are_seen_and_never_opened(workspace: Workspace, folder: Path) -> None:
    _sh(workspace, folder, "mkdir real; echo a >real/file; ln -s real way; ln -s way/file link; ln real/file twin")
    _same(workspace.real(folder / "link"), folder / "real/file")
    _same(workspace.real(folder / "way/new/../other"), folder / "real/other")
    _same(workspace.shared_identity(folder / "twin") is None, False)
    _same(workspace.shared_identity(folder / "twin"), workspace.shared_identity(folder / "real/file"))
    refusal = "Too many levels of symbolic links"
    _fails(lambda: workspace.open(folder / "link"), refusal)
    _fails(lambda: workspace.open(folder / "way/file"), refusal)
    _fails(lambda: workspace.save(folder / "way/new/file", b""), refusal)
    _same(_sh(workspace, folder, "ls real"), b"file\n")


@_check
def what_is_no_regular_file_is_refused_without_a_wait(workspace: Workspace, folder: Path) -> None:
    _sh(workspace, folder, "mkfifo pipe")
    _fails(lambda: workspace.open(folder / "pipe"), "it is not a regular file")
    _fails(lambda: workspace.open(folder), "it is a folder")
    _fails(lambda: workspace.open(folder / "missing"), "No such file or directory")
