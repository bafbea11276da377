"""What a session's log is made of. A committed entry is also the event that announces it."""

import mimetypes
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias

from durable.errors import UsageError

Json: TypeAlias = Any
Injection: TypeAlias = Literal["meta", "ephemeral"] | None
Status: TypeAlias = Literal["completed", "paused", "limit", "cancelled"]
SessionStatus: TypeAlias = Status | Literal["idle", "running", "interrupted", "failed"]
StopReason: TypeAlias = Literal["end", "length", "pause"]


@dataclass(frozen=True, slots=True)
class File:
    """An image or a document inside a message or a tool result."""

    data: bytes = field(repr=False)
    media_type: str
    name: str = ""

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Load a file, taking its media type from its name."""
        path = Path(path)
        return cls(path.read_bytes(), mimetypes.guess_type(path)[0] or "application/octet-stream", path.name)


Part: TypeAlias = str | File


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. On every provider `input` includes the cached tokens and `output` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class CacheMiss:
    """The request behind the reply `entry_id` paid again for about `tokens` that the provider had been sent before."""

    entry_id: int
    tokens: int
    reason: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model made it. `call_id` is ours and globally unique; one with an `error` never runs."""

    name: str
    arguments: dict[str, Json]
    call_id: str = ""
    provider_id: str = ""
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Native:
    """A turn in its provider's own form (signed reasoning, item ids), replayed to that origin alone."""

    origin: str
    data: Json


@dataclass(frozen=True, slots=True)
class Pending:
    """A call that waits: for a person, for the signal that `reason` names, or for a time.

    `until` is when a sleep ends or a signal is given up, in seconds since 1970. `session_id` is a sub-agent's when the
    call is.
    """

    call_id: str
    name: str
    arguments: dict[str, Json]
    reason: str = ""
    kind: Literal["approval", "question", "signal", "time"] = "approval"
    session_id: str = ""
    until: float | None = field(default=None, kw_only=True)

    @property
    def needs_person(self) -> bool:
        return self.kind in ("approval", "question")


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A node of the session's tree. Ids count from 1 in commit order; 0 means not in the log."""

    type: ClassVar[str]
    id: int = 0
    parent: int = 0
    at: float = 0.0


@dataclass(frozen=True, slots=True)
class Content(Entry):
    """Text and files for the model. The latest entry with a given `pin` survives compaction and is never clipped.

    A pin that starts with "run:" holds until the next run starts.
    """

    content: tuple[Part, ...]
    pin: str | None = field(default=None, kw_only=True)

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.content if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Message(Content):
    """Input from the user, or, when it has an injection mark, from the host. Steering has a `key` of its own.

    A pinned message that is `foldable` may be set aside when pins crowd the window, as a pinned result may.
    """

    type = "message"
    role: ClassVar[Literal["user"]] = "user"
    injection: Injection = None
    key: str | None = field(default=None, kw_only=True)
    foldable: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class ToolResult(Content):
    """The answer to one call, stored whole. With `clip`, the model is shown that many characters from its start.

    With `preview`, it is shown that many from its start and end together.

    `exception` names the type of an error that the tool did not raise on purpose, whose text this result quotes.
    A call that went on in the background has a second, real result, in which `late` is the id of its `Detached` entry.
    """

    type = "result"
    role: ClassVar[Literal["tool"]] = "tool"
    call_id: str = ""
    name: str = ""
    is_error: bool = False
    clip: int | None = None
    exception: str = ""
    late: int = 0
    preview: int | None = None


@dataclass(frozen=True, slots=True)
class Reply(Entry):
    """One turn of the model. `prefix` fingerprints the request that it answered.

    `context_tokens` is the conversation's size after this turn, where `usage` sums several passes and overstates it.
    `layout` is the version of the way in which the model's adapter wrote that request, so that the next can repeat it.
    """

    type = "reply"
    role: ClassVar[Literal["assistant"]] = "assistant"
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    stop: StopReason = "end"
    usage: Usage = Usage()
    model: str = ""
    seconds: float = 0.0
    native: Native | None = None
    prefix: str = ""
    context_tokens: int = 0
    layout: int = 0


Turn: TypeAlias = Message | Reply | ToolResult


@dataclass(frozen=True, slots=True)
class Custom(Entry):
    """A host's own JSON data, which the model never sees. `log.state(kind)` is the latest of a kind."""

    type = "custom"
    kind: str
    data: Json = None


@dataclass(frozen=True, slots=True)
class Setup(Entry):
    """The build that runs the session from here on. `build` is for whoever compiled it.

    `tokens` is about how much its system prompt and tools add to each request. `meta` says whose session it is.
    """

    type = "setup"
    workdir: str
    snapshot: str = ""
    tools: tuple[str, ...] = ()
    middleware: tuple[str, ...] = ()
    build: dict[str, Json] = field(default_factory=dict)
    tokens: int = 0
    meta: dict[str, Json] = field(default_factory=dict)

    @property
    def has_typed_output(self) -> bool:
        """Whether the run was given `output=`, which a resume of it then needs too."""
        return "Output" in self.middleware


@dataclass(frozen=True, slots=True)
class RunStarted(Entry):
    """New input follows. With a `key`, `digest` tells a repeat of that input from other input."""

    type = "run_started"
    key: str | None = None
    settings: dict[str, Json] = field(default_factory=dict)
    digest: str = ""


@dataclass(frozen=True, slots=True)
class RunResumed(Entry):
    """An unfinished run carries on."""

    type = "run_resumed"


@dataclass(frozen=True, slots=True)
class RunSuspended(Entry):
    """The calls that are running were cut off because the run was set aside, and not because its process died."""

    type = "run_suspended"


@dataclass(frozen=True, slots=True)
class LimitReached(Entry):
    """The run takes no further step."""

    type = "limit_reached"
    reason: str


@dataclass(frozen=True, slots=True)
class RunEnded(Entry):
    """How a run stopped. A paused or failed one can be resumed. The fields are as in `Result`."""

    type = "run_ended"
    status: Status | Literal["failed"]
    text: str = ""
    usage: Usage = Usage()
    reason: str = ""
    unchecked: bool = False
    cost: float | None = None
    cache_misses: tuple[CacheMiss, ...] = ()


@dataclass(frozen=True, slots=True)
class CallStarted(Entry):
    """The tool is about to run: from here on its side effect may have happened."""

    type = "call_started"
    call_id: str
    name: str


@dataclass(frozen=True, slots=True)
class CallPaused(Entry):
    """The call cannot go on without what is `pending`. With nothing, it was stopped just before it ran."""

    type = "call_paused"
    call_id: str
    pending: tuple[Pending, ...]


@dataclass(frozen=True, slots=True)
class Progress(Entry):
    """A tool's note on how far its call has come, for people to read."""

    type = "progress"
    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Step(Entry):
    """What a resumable call must find again when it is entered again. The latest with each `kind` and `name` counts.

    `value` is the result of some work or the text of its failure, the secret part of an address, or when a wait ends.
    `exception` is as in `ToolResult`.
    """

    type = "step"
    call_id: str
    kind: Literal["work", "address", "signal", "time"]
    name: str
    status: Literal["started", "finished", "failed"] = "started"
    value: Json = None
    exception: str = ""


@dataclass(frozen=True, slots=True)
class Signalled(Entry):
    """The signal `name` came for the call `to`, which is the call `call_id` or is made by a sub-agent under that."""

    type = "signalled"
    call_id: str
    to: str
    name: str
    data: Json = None


@dataclass(frozen=True, slots=True)
class Detached(Entry):
    """The conversation goes on while this call waits. The result that follows only tells the model so."""

    type = "detached"
    call: ToolCall

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def pin(self) -> str:
        """That of the result that follows, so that the model knows of the call for as long as it lasts."""
        return f"background call {self.id}"


@dataclass(frozen=True, slots=True)
class Decision(Entry):
    """A person's verdict on exactly this pending call. `text` is their answer, or their reason to deny.

    `by` is who they were, and `arguments` are those that they changed.
    """

    type = "decision"
    pending: Pending
    approved: bool
    text: str = ""
    by: str = ""
    arguments: dict[str, Json] = field(default_factory=dict)

    @property
    def call_id(self) -> str:
        return self.pending.call_id


@dataclass(frozen=True, slots=True)
class Spent(Entry):
    """Tokens that no reply of this session accounts for, such as a summary's or a failed attempt's.

    With a `source` it is a copy of what that entry of a sub-agent's session spent, and is named "session:id".
    """

    type = "spent"
    model: str
    usage: Usage
    source: str = ""
    steps: int = 0
    calls: int = 0


@dataclass(frozen=True, slots=True)
class Branched(Entry):
    """The session continues from this entry's parent."""

    type = "branched"


@dataclass(frozen=True, slots=True)
class Forked(Entry):
    """The entries before this one were copied from the session `origin`."""

    type = "forked"
    origin: str


@dataclass(frozen=True, slots=True)
class PrefixChanged(Entry):
    """Later requests do not repeat earlier ones, so reasoning from before this mark is not replayed."""

    type = "prefix_changed"


@dataclass(frozen=True, slots=True)
class Withheld(Entry):
    """The model is shown a note in place of an entry's content, or in place of its files alone."""

    type = "withheld"
    entry_id: int
    reason: str = ""
    files_only: bool = False


@dataclass(frozen=True, slots=True)
class Compacted(Entry):
    """For the model, all that came before is now the entries in `keep`, the summary, and those in `tail`.

    `set_aside` has the ids of the pinned entries that have had to make room so far, and that the model can read again.
    If the history `can_be_read`, the model is told how to search it.
    """

    type = "compacted"
    summary: str
    keep: tuple[int, ...] = ()
    tail: tuple[int, ...] = ()
    set_aside: dict[str, int] = field(default_factory=dict)
    can_be_read: bool = False


def message(*content: Part, injection: Injection = None, pin: str | None = None) -> Message:
    """A message of text and files. Mark it "meta" to hide it from the transcript, "ephemeral" to not store it."""
    if injection not in (None, "meta", "ephemeral"):
        raise UsageError(f'injection is None, "meta" or "ephemeral", not {injection!r}')
    for part in content:
        if not isinstance(part, str | File):
            raise UsageError(f"a message holds str and durable.File, not {type(part).__name__}")
    return Message(content, injection, pin=pin)


def text(text: str, *, injection: Injection = None, pin: str | None = None) -> Message:
    """A message of plain text."""
    return message(text, injection=injection, pin=pin)
