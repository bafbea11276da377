"""Typed state, and a to-do list, in the log."""

import asyncio
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from durable import (
    AnyTool,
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
        for key, field in model.model_fields.items():
            if field.is_required():
                raise UsageError(f"memory starts empty, so give {model.__name__}.{key} a default")
        self._model = model
        self._tool_name = name
        self._kind = f"memory:{name}"
        self._frozen = {key for key, field in model.model_fields.items() if field.frozen}
        self.tools = [self._tool()]

    def get(self, log: Log) -> M:
        """The state in `run.log` or `await agent.log()`, as a copy."""
        stored = log.state(self._kind) or {}
        return self._model.model_validate_json(to_json(stored), by_alias=False, by_name=True)

    def set(self, run: RunContext, state: M) -> None:
        """Replace the state, from an async tool or a hook, and show it to the model."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("Memory.set writes to the log, so the tool that calls it must be `async def`") from None
        shown = self._store(run, self._checked(_dump(state)))
        run.add(text(shown, injection="meta", pin=self._kind))

    def _tool(self) -> AnyTool:
        schema = self._model.model_json_schema(by_alias=False)
        if "$ref" in schema:  # The model contains itself, and providers want an object at the top.
            definition = schema.pop("$ref").removeprefix("#/$defs/")
            schema |= schema["$defs"][definition]
        schema["properties"] = {key: value for key, value in schema["properties"].items() if key not in self._frozen}
        about = schema.pop("description", "Your working memory.")
        description = (
            f"{about}\nReturns all of it; to read it, pass nothing. "
            "Pass only what changes: objects are merged, lists are replaced whole, and null removes a key."
        )
        return Tool(
            name=self._tool_name,
            description=description,
            parameters=schema,
            function=self._update,
            validate=_as_changes,
            context="ctx",
            idempotent=True,
            read_only=True,
        )

    async def _update(self, ctx: ToolContext, changes: dict[str, Json]) -> ToolResult:
        frozen = sorted(self._frozen & changes.keys())
        if frozen:
            raise ToolError(f"Nothing was changed: {frozen[0]} is kept by the host.")
        # The changes go onto the stored data, so that the agent can mend a state that a changed model refuses.
        stored = ctx.run.log.state(self._kind) or _dump(self._model())
        try:
            state = self._checked(_merged(stored, changes))
        except ValidationError as error:
            raise ToolError(f"Nothing was changed:\n{describe_invalid(error)}") from None
        shown = self._store(ctx.run, state)
        # The model reads a message after all of its step's results, so the older state would have the last word.
        if self._was_set_in_this_step(ctx.run.log):
            ctx.run.add(text(shown, injection="meta", pin=self._kind))
        return ToolResult((shown,), pin=self._kind)

    def _was_set_in_this_step(self, log: Log) -> bool:
        for entry in log.backwards():
            if isinstance(entry, Reply):
                break
            if isinstance(entry, Message) and entry.pin == self._kind:
                return True
        return False

    def _checked(self, data: Json) -> M:
        return self._model.model_validate_json(to_json(data), extra="forbid", by_alias=False, by_name=True)

    def _store(self, run: RunContext, state: M) -> str:
        """Log the state if it has changed, and return what the model is to be told of it."""
        data = _dump(state)
        if data != run.log.state(self._kind):
            run.add(Custom(self._kind, data))
        return f"Your {self._tool_name} is now: {to_json(data).decode()}"


def _as_changes(arguments: dict[str, Json]) -> dict[str, Json]:
    return {"changes": arguments}


def _dump(state: BaseModel) -> Json:
    return state.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)


def _merged(state: Json, patch: Json) -> Json:
    """JSON Merge Patch, RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(state) if isinstance(state, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged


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
