"""Typed state, and a to-do list, in the log."""

import asyncio
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from durable import (
    Custom,
    Json,
    Log,
    Message,
    Middleware,
    Reply,
    RunContext,
    Tool,
    ToolContext,
    ToolError,
    ToolResult,
    UsageError,
    describe_invalid,
    text,
)

M = TypeVar("M", bound=BaseModel)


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
            raise ToolError(f"Nothing was changed:\n{describe_invalid(error)}") from None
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
