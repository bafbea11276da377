"""Notes in a file."""

import os
from pathlib import Path

from durable import (
    Middleware,
    NextRun,
    Result,
    RunContext,
    ToolContext,
    ToolError,
    UsageError,
    get_logger,
    in_thread,
    text,
    tool,
)
from harness.workdir import FileTool, Places, Unreachable

logger = get_logger(__name__)
_MAX_NOTES_BYTES = 100_000
_MAX_READ_BYTES = 2 * _MAX_NOTES_BYTES  # A person's edit may take the file past what `remember` would.


class Notes(Middleware):
    """Notes that outlast a session, in a text file that people can edit. A relative path is in the workdir."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._pin = f"notes:{self._path}"
        remember = tool(self._remember, name="remember", idempotent=True)
        self.tools = [remember if self._path.is_absolute() else FileTool.of(remember, "write", str(self._path))]

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.resumed:
            data = await in_thread(self._read, run)
            if data is None:
                logger.warning("the notes in %s are not shown: the file may not be read unasked", self._path)
            else:
                self._show(run, self._decode(data).strip())
        return await next()

    def _show(self, run: RunContext, notes: str) -> None:
        earlier = run.log.pins.get(self._pin)
        if earlier is None and not notes:
            return
        shown = f"Notes from earlier sessions:\n{notes or '(none)'}"
        if earlier is None or earlier.text != shown:
            run.add(text(shown, injection="meta", pin=self._pin))

    def _remember(self, ctx: ToolContext, note: str) -> str:
        """Save one short fact for later sessions. Where notes disagree, the later one holds."""
        if not note.strip():
            raise ToolError("The note is empty.")
        if places := self._gate(ctx.run):
            with places.change(ctx.call, str(self._path), reads=False) as file:
                if addition := self._addition(ctx.run, note):
                    file.append(addition)
        elif addition := self._addition(ctx.run, note):
            self._append_to_hosts_file(addition)
        return "Saved."

    def _addition(self, run: RunContext, note: str) -> bytes:
        """What to append: nothing if the note is the last one already, as when a call is repeated after a crash."""
        data = self._read(run)
        if data is None:
            raise ToolError(f"Not saved: {self._path} may not be read, so it cannot hold notes.")
        notes = self._decode(data)
        line = f"- {' '.join(note.split())}\n"
        if f"\n{notes}".endswith(f"\n{line}"):
            return b""
        if notes and not notes.endswith("\n"):
            line = f"\n{line}"
        addition = line.encode()
        if len(data) + len(addition) > _MAX_NOTES_BYTES:
            raise ToolError(f"Not saved: the notes are full. Ask the user to shorten {self._path}.")
        return addition

    def _gate(self, run: RunContext) -> Places | None:
        """That of the workdir which holds the file, where it may be a stranger's link. None for the host's own file."""
        places = Places.of(run)
        if not self._path.is_absolute():
            return places
        for gate in (places, places.on_host):
            workdir = gate.workspace.named_workdir
            # Working in the home folder does not make the user's own file a stranger's.
            if self._path.is_relative_to(workdir) and not Path.home().is_relative_to(workdir):
                return gate
        return None

    def _read(self, run: RunContext) -> bytes | None:
        """Empty if there is no file yet, and None if it may not be shown."""
        try:
            if places := self._gate(run):
                return places.load(str(self._path))
            return self._read_hosts_file()
        except Unreachable:
            raise
        except ToolError:
            problem = f"{self._path} leads out of the workdir: remove the link, or give Notes a path outside it"
            raise UsageError(problem) from None
        except OSError as error:
            raise UsageError(f"{self._path} cannot hold notes: {error.strerror or error}") from None

    def _decode(self, data: bytes) -> str:
        if len(data) > _MAX_READ_BYTES:
            raise UsageError(f"{self._path} must be a text file of at most {_MAX_NOTES_BYTES:,} bytes: shorten it")
        try:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            raise UsageError(f"{self._path} is not UTF-8 text: save it as UTF-8") from None

    def _read_hosts_file(self) -> bytes:
        if not self._path.exists():
            return b""
        if not self._path.is_file():
            raise OSError("it is not a regular file")
        with self._path.open("rb") as file:
            return file.read(_MAX_READ_BYTES + 1)

    def _append_to_hosts_file(self, data: bytes) -> None:
        self._path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab", buffering=0) as file:  # One append, so that sessions never overwrite each other.
            file.write(data)
            os.fsync(file.fileno())
