"""Notes in a file."""

import os
from pathlib import Path

from durable import Middleware, NextRun, Result, RunContext, ToolContext, ToolError, UsageError, in_thread, text, tool
from harness.workdir import Places

_MAX_NOTES_BYTES = 100_000


class Notes(Middleware):
    """Notes that outlast a session, in a text file that people can edit. A relative path is in the workdir."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self.tools = [tool(self._remember, name="remember", idempotent=True)]

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.resumed:
            notes = (await in_thread(self._read, run)).strip()
            shown, before = f"Notes from earlier sessions:\n{notes or '(none)'}", run.log.pins.get(self._pin)
            if before.text != shown if before else notes:
                run.add(text(shown, injection="meta", pin=self._pin))
        return await next()

    def _remember(self, ctx: ToolContext, note: str) -> str:
        """Save one short fact for later sessions. Where notes disagree, the later one holds."""
        if not note.strip():
            raise ToolError("The note is empty.")
        if not self._path.is_absolute():  # A repository can make it a link into .git.
            Places.of(ctx.run).writable(ctx, str(self._path))
        notes, line = self._read(ctx.run), f"- {' '.join(note.split())}\n"
        if not f"\n{notes}".endswith(f"\n{line}"):  # Else this is a repeat after a crash.
            path, data = self._file(ctx.run), (line if notes[-1:] in ("", "\n") else f"\n{line}").encode()
            if (path.stat().st_size if notes else 0) + len(data) > _MAX_NOTES_BYTES:
                raise ToolError(f"Not saved: the notes are full. Ask the user to shorten {self._path}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab", buffering=0) as file:  # One append, so that sessions never overwrite each other.
                file.write(data)
                os.fsync(file.fileno())
        return "Saved."

    @property
    def _pin(self) -> str:
        return f"notes:{self._path}"

    def _file(self, run: RunContext) -> Path:
        path = (run.workdir / self._path).resolve()
        if not self._path.is_absolute() and not path.is_relative_to(run.workdir.resolve()):
            raise UsageError(f"{self._path} leads out of the workdir: remove the link, or give Notes an absolute path")
        return path

    def _read(self, run: RunContext) -> str:
        if not (path := self._file(run)).exists():
            return ""
        if not path.is_file() or path.stat().st_size > 2 * _MAX_NOTES_BYTES:
            raise UsageError(f"{path} must be a text file of at most {_MAX_NOTES_BYTES:,} bytes: shorten or move it")
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None
