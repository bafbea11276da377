"""Built-in tools. An agent has none of them unless the host lists it."""

from collections.abc import Iterable, Mapping

from durable import ToolContext, tool
from durable.tools import AnyTool

__all__ = ["ask_user", "workspace"]


def workspace(
    *, sandbox: bool = False, timeout: float = 600, env: Iterable[str] | Mapping[str, str] = ()
) -> list[AnyTool]:
    """The tools `read`, `write`, `edit`, `list`, `grep` and `shell`, for each agent's own workdir.

    The options are the shell's: bubblewrap, the most seconds for a command, and more variables to pass on or to set.
    """
    from harness.tools import files, search, shell

    return [
        files.read,
        files.write,
        files.edit,
        search.list_files,
        search.grep,
        shell.Shell(sandbox, timeout, env).tool(),
    ]


@tool(idempotent=True, read_only=True)
async def ask_user(ctx: ToolContext, question: str) -> str:
    """Ask the user a question and wait for the answer. Use it only for what you cannot find out or decide yourself."""
    return ctx.ask(question, question=True) or "The user gave no answer."
