"""Running one hook's command."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from durable import Json, in_thread, names_a_secret
from harness.policies.hooks.answers import Answer, answer_of, failed
from harness.scripts import Scripts, filled_in, variables_of
from resolvers import Hook

_MOST_BYTES = 5_000_000


async def run_hook(hook: Hook, event: dict[str, Json], workdir: Path) -> Answer:
    """It gets the event on stdin, and the host's environment without its secrets."""
    if hook.checksum and hook.checksum != (await in_thread(Scripts, hook, workdir)).checksum:
        return failed(hook, "a script that it names has changed since it was trusted: review it with `harness trust`")
    # Files and not pipes, which a job that the hook leaves in the background would hold open.
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(json.dumps(event).encode())
        stdin.seek(0)
        try:
            process = await _start(hook, variables_of(hook, workdir), stdin, stdout, stderr)
        except (OSError, ValueError) as error:
            return failed(hook, f"it could not be started: {error}")
        try:
            async with asyncio.timeout(hook.timeout):
                code = await process.wait()
        except TimeoutError:
            return failed(hook, f"it was killed after {hook.timeout:g} seconds")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if os.fstat(stdout.fileno()).st_size > _MOST_BYTES:
            return failed(hook, f"it printed more than {_MOST_BYTES:,} bytes")
        return answer_of(hook, code, _text_in(stdout), _text_in(stderr))


async def _start(
    hook: Hook, variables: dict[str, str], stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]
) -> asyncio.subprocess.Process:
    if hook.args is None:
        argv = [shutil.which("bash") or "/bin/sh", "-c", "--", hook.command]
    else:
        argv = [filled_in(part, variables) for part in (hook.command, *hook.args)]
    if data := variables.get("PLUGIN_DATA"):
        os.makedirs(data, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not names_a_secret(name)}
    return await asyncio.create_subprocess_exec(
        *argv,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=variables["CLAUDE_PROJECT_DIR"],
        env=inherited | variables,
        start_new_session=True,
    )


def _text_in(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")
