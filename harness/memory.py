"""What an agent keeps: typed state and a to-do list in the log, and notes in a file."""

import asyncio
import os
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from durable import (
    Custom,
    Log,
    Message,
    Middleware,
    NextRun,
    Reply,
    Result,
    RunContext,
    Tool,
    ToolContext,
    ToolError,
    ToolResult,
    UsageError,
    text,
    tool,
)
from durable.entries import Json
from durable.tools import describe
from harness.tools.places import Places

__all__ = ["Memory", "Notes", "Todo", "TodoItem", "TodoList"]

M = TypeVar("M", bound=BaseModel)
_MAX_NOTES_BYTES = 100_000


class Memory(Middleware, Generic[M]):
    """A pydantic state that the agent reads and updates with the tool `name`. Frozen fields are the host's to set."""

    def __init__(self, model: type[M], *, name: str = "memory") -> None:
        if required := [key for key, field in model.model_fields.items() if field.is_required()]:
            raise UsageError(f"memory starts empty, so give {model.__name__}.{required[0]} a default")
        self._model, self._kind = model, f"memory:{name}"
        self._frozen = {key for key, field in model.model_fields.items() if field.frozen}
        schema = model.model_json_schema(by_alias=False)
        if root := schema.pop("$ref", None):  # A model that contains itself; providers want an object at the top.
            schema |= schema["$defs"][root.rpartition("/")[2]]
        schema["properties"] = {key: value for key, value in schema["properties"].items() if key not in self._frozen}
        about = (
            f"{schema.pop('description', 'Your working memory.')}\nReturns all of it; to read it, pass nothing. "
            "Pass only what changes: objects are merged, lists are replaced whole, and null removes a key."
        )
        self.tools = [Tool(name, about, schema, self._update, _as_changes, "ctx", idempotent=True, read_only=True)]

    def get(self, log: Log) -> M:
        """The state in `run.log` or `await agent.log()`, as a copy."""
        return self._model.model_validate_json(to_json(log.state(self._kind) or {}), by_alias=False, by_name=True)

    def set(self, run: RunContext, state: M) -> None:
        """Replace the state, from an async tool or a hook, and show it to the model."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("Memory.set writes to the log, so the tool that calls it must be `async def`") from None
        shown = self._store(run, self._checked(_dump(state)))
        run.add(text(shown, injection="meta", pin=self._kind))

    async def _update(self, ctx: ToolContext, changes: dict[str, Json]) -> ToolResult:
        if frozen := sorted(self._frozen & changes.keys()):
            raise ToolError(f"Nothing was changed: {frozen[0]} is kept by the host.")
        try:
            # Onto the stored data, so that the agent can mend a state that a changed model no longer accepts.
            state = self._checked(_merged(ctx.run.log.state(self._kind) or _dump(self._model()), changes))
        except ValidationError as error:
            raise ToolError(f"Nothing was changed:\n{describe(error)}") from None
        log = ctx.run.log
        shown, before = self._store(ctx.run, state), log.pins.get(self._kind)
        # What `set` said earlier in this step follows all of the step's results, and would be the last word.
        if isinstance(before, Message) and before.id > next(e.id for e in log.backwards() if isinstance(e, Reply)):
            ctx.run.add(text(shown, injection="meta", pin=self._kind))
        return ToolResult((shown,), pin=self._kind)

    def _checked(self, data: Json) -> M:
        return self._model.model_validate_json(to_json(data), extra="forbid", by_alias=False, by_name=True)

    def _store(self, run: RunContext, state: M) -> str:
        if (data := _dump(state)) != run.log.state(self._kind):
            run.add(Custom(self._kind, data))
        return f"Your {self.tools[0].name} is now: {to_json(data).decode()}"


def _as_changes(arguments: dict[str, Json]) -> dict[str, Json]:
    return {"changes": arguments}


def _dump(state: BaseModel) -> Json:
    return state.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)


def _merged(state: Json, patch: Json) -> Json:
    """JSON Merge Patch, RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    state = state if isinstance(state, dict) else {}
    merged = state | {key: _merged(state.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if key not in patch or value is not None}


class TodoItem(BaseModel):
    """One step of the task."""

    text: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoList(BaseModel):
    """Your to-do list. For a task of several steps, write it first and keep it current."""

    items: list[TodoItem] = []


class Todo(Memory[TodoList]):
    """A ready-made to-do list, as the tool `todo`."""

    def __init__(self) -> None:
        super().__init__(TodoList, name="todo")


class Notes(Middleware):
    """Notes that outlast a session, in a text file that people can edit. A relative path is in the workdir."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self.tools = [tool(self._remember, name="remember", idempotent=True)]

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.resumed:
            notes = (await asyncio.to_thread(self._read, run)).strip()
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
