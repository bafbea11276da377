"""Turns a conversation into wire messages that a provider accepts, encoding each turn once."""

import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, groupby

from durable.content.media import visual_type
from durable.entries import Content, File, Json, Message, Part, Reply, ToolCall, ToolResult, Turn
from durable.errors import FileRejected
from durable.models.base import ToolSpec
from durable.models.wire import dump

# Providers refuse empty content, and a request that does not end with the user's turn.
EMPTY, NO_REPLY, CONTINUE = "(empty)", "(no reply)", "Continue."

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class History(ABC):
    """The encoded messages of one conversation. The bytes depend on the turns alone, not on how they were added."""

    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def __init__(self, origin: str, replay_after: int) -> None:
        self.origin = origin
        self.replay_after = replay_after
        self.turns: list[Turn] = []
        self.encoded: list[bytes] = []
        self.sources: list[Sequence[Turn]] = []  # The turns behind each encoded message.
        self.awaits_user = True
        self._ids: set[str] = set()
        self._unanswered: list[ToolCall] = []

    @abstractmethod
    def user(self, parts: list[Part]) -> Json:
        """The wire message for a user's text and files."""

    @abstractmethod
    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, reasoning: bool) -> list[Json]:
        """The wire messages for a reply. `calls` have valid names and ids; `native` is None unless it is ours."""

    @abstractmethod
    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        """Add the results of one reply, each with its call's wire id."""

    def add(self, message: Json, *sources: Turn) -> None:
        self.encoded.append(dump(message))
        self.sources.append(sources)

    def leads_to(self, turns: list[Turn]) -> bool:
        """Whether `turns` only add to what is encoded."""
        known = len(self.turns)
        adds_to_results = len(turns) > known and isinstance(turns[known], ToolResult) and not self._unanswered
        return not adds_to_results and turns[:known] == self.turns

    def extend(self, turns: list[Turn]) -> list[bytes]:
        """Encode the turns that are new, and return all the messages to send."""
        for are_results, group in groupby(turns[len(self.turns) :], lambda turn: isinstance(turn, ToolResult)):
            if are_results:
                self._answer([turn for turn in group if isinstance(turn, ToolResult)])
                continue
            for turn in group:
                self._answer([])
                if isinstance(turn, Reply):
                    self._reply(turn)
                else:
                    self._say(turn)
        self._answer([])
        self.turns = turns
        # The same words stand between adjacent replies, so the next request will repeat this one.
        prompt = [dump(self.user([CONTINUE]))] if self.awaits_user else []
        return self.encoded + prompt

    def _say(self, turn: Message | ToolResult) -> None:
        self.add(self.user(parts(turn)), turn)
        self.awaits_user = False

    def _reply(self, reply: Reply) -> None:
        if self.awaits_user:
            self._say(Message((CONTINUE,)))
        self._unanswered = [
            ToolCall(_NOT_IN_NAME.sub("_", call.name)[:64] or "_", call.arguments, call.call_id, self._wire_id(call))
            for call in reply.calls
        ]
        native = reply.native.data if reply.native and reply.native.origin == self.origin else None
        self.awaits_user = True
        # An id of 0 is a reply that is not in a log, so no mark can have come after it.
        reasoning = reply.id > self.replay_after or not self.replay_after
        for message in self.assistant(reply, self._unanswered, native, reasoning):
            self.add(message, reply)

    def _wire_id(self, call: ToolCall) -> str:
        id = call.provider_id
        if id in self._ids or not self.valid_id.fullmatch(id):
            # Nine letters and digits, which even Mistral takes.
            id = next(id for n in count(len(self._ids)) if (id := f"call{n:05}") not in self._ids)
        self._ids.add(id)
        return id

    def _answer(self, results: list[ToolResult]) -> None:
        """Pair results with calls in the calls' order, which is all that some chat templates go by."""
        if not results and not self._unanswered:
            return
        waiting: dict[str, list[ToolResult]] = {}
        for result in results:
            waiting.setdefault(result.call_id, []).append(result)
        missing = ToolResult(("This call has no result.",), is_error=True)
        answers = [(c.provider_id, (waiting.get(c.call_id) or [missing]).pop(0)) for c in self._unanswered]
        if answers:
            self.results(answers)
            self._unanswered, self.awaits_user = [], False
        for strays in waiting.values():
            for stray in strays:
                self._say(stray)


def parts(entry: Content) -> list[Part]:
    """An entry's content as non-blank text, images and PDFs. Never empty."""
    shown = [_shown(part, entry) if isinstance(part, File) else part for part in entry.content]
    return [part for part in shown if isinstance(part, File) or part.strip()] or [EMPTY]


def _shown(file: File, entry: Content) -> Part:
    if kind := visual_type(file.data, file.media_type):
        return replace(file, media_type=kind)
    text = file.data.decode("utf-8-sig", "replace")
    if "\0" in text or ("\ufffd" in text and not file.media_type.strip().lower().startswith("text/")):
        raise FileRejected(
            f"the model cannot read {file.name or 'a file'} ({file.media_type}): "
            "send UTF-8 text, a PDF, or a JPEG, PNG, GIF or WebP image",
            [entry.id],
        )
    return f"<file name={dump(file.name).decode()}>\n{text}\n</file>"


def plain(parts: list[Part]) -> str | None:
    """The parts as one string, unless there is a file among them."""
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else None


def base64(file: File) -> str:
    return b64encode(file.data).decode()


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64(file)}"


def schema(tool: ToolSpec) -> dict[str, Json]:
    """The tool's parameters as providers insist on them: a plain object at the root, and `items` in every array."""
    root: dict[str, Json] = _with_items(tool.parameters)
    return _flat(root, root, set()) | {"type": "object"}


def _flat(node: Json, root: Json, followed: set[str]) -> dict[str, Json]:
    """The node with its reference and its branches merged in. It may allow more: the tool checks its arguments."""
    flat = dict(node) if isinstance(node, dict) else {}
    if (reference := flat.pop("$ref", None)) and reference not in followed:
        followed.add(reference)
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        flat = _flat(target, root, followed) | flat
    forms: dict[str, dict[bytes, Json]] = {}  # A union's tag, for one, has another form in each branch.
    for combinator in ("allOf", "anyOf", "oneOf"):
        for branch in (_flat(branch, root, followed) for branch in flat.pop(combinator, ())):
            for name, form in branch["properties"].items():
                forms.setdefault(name, {})[dump(form)] = form
            if combinator == "allOf" and branch.get("required"):
                flat["required"] = list(dict.fromkeys([*flat.get("required", ()), *branch["required"]]))
    merged = {name: {"anyOf": [*of.values()]} if len(of) > 1 else of.popitem()[1] for name, of in forms.items()}
    return flat | {"properties": merged | (flat.get("properties") or {})}


def _with_items(node: Json) -> Json:
    """OpenAI refuses an array without `items`, which is how pydantic writes a tuple."""
    if isinstance(node, list):
        return [_with_items(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_items(value) for key, value in node.items()}
    if node.get("type") == "array":
        node.setdefault("items", {})
    return node
