"""Built-in tools. An agent has none of them unless the host lists it."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING

from durable import AnyTool, ToolContext, UsageError, tool
from harness.workdir import Backends, FileTool, Outside, Reach, Remote, Site, with_checkpoints

if TYPE_CHECKING:
    from harness.tools.shell import Sandboxing

__all__ = ["Remote", "ask_user", "workspace"]

_MOST_OUTPUT = 2_000_000


def workspace(
    *,
    backend: Backends | None = None,
    checkpoints: bool = False,
    readable: Iterable[str | PathLike[str]] = (),
    outside: Outside = "repository",
    sandbox: "Sandboxing" = False,
    timeout: float | None = None,
    env: Iterable[str] | Mapping[str, str] = (),
) -> list[AnyTool]:
    """The tools `read`, `write`, `edit`, `list`, `grep`, `shell` and `shell_job`, for each agent's own workdir.

    With a `backend`, or a function of the session that returns one, they work on that machine instead.
    They may also read the `readable` folders and the workdir's repository. `outside="ask"` asks about the rest.
    With `checkpoints`, the files are recorded as the agent goes, for `branch(entry_id, files=True)`.
    For the shell: bubblewrap (True, or more places to read), the most seconds, and more variables to pass on or set.
    """
    from harness.tools.files import changing, reading, search
    from harness.tools.shell import Shell, shell_job

    if backend is not None and sandbox is not False:
        raise UsageError("sandbox= confines commands on this machine, and backend= runs them on another: choose one")
    for_a_command, for_a_job = (600, 3600) if timeout is None else (timeout, timeout)
    reach = Reach.of(readable, outside)
    tools: list[AnyTool] = [
        FileTool.of(reading.read, "read", reach=reach),
        FileTool.of(changing.write, "write"),
        FileTool.of(changing.edit, "edit"),
        FileTool.of(search.list_files, "list", reach=reach),
        FileTool.of(search.grep, "read", reach=reach),
        Shell(sandbox, for_a_command, env, most_seconds_for_a_job=for_a_job, most_chars=_MOST_OUTPUT).tool(),
    ]
    if checkpoints:
        tools = list(map(with_checkpoints, tools))
    *files, shell = tools if backend is None else map(Site(backend).mark, tools)
    return [*files, shell_job, shell]


@tool(idempotent=True, read_only=True)
async def ask_user(ctx: ToolContext, question: str) -> str:
    """Ask the user a question and wait for the answer. Use it only for what you cannot find out or decide yourself."""
    return ctx.ask(question, question=True) or "The user gave no answer."
