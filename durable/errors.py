"""Everything that the runtime raises descends from `HarnessError`."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from durable.entries import Usage


class Remedy(Enum):
    """What to do about an error, worded for a programmer. A front end can map each member to words of its own."""

    LIST_SESSIONS = "sessions() lists those in this store"
    LIST_PENDING = "state().pending lists those that do"
    START_RUN = "start one with run()"
    SAY_OR_RESUME = "say something, or call resume() to carry on without new input"
    RESUME = "resume() carries the run on"
    ALLOW_CHANGES = "add what is missing, or resume(allow_changes=True)"
    SUPPLY = "pass that to open() or return it from configure=, or do without it by open(allow_changes=True)"
    WITHHOLD = "withhold() hides an entry from the model"
    NAME_WORKDIR = "open it by id to run it there, or name a workdir to move it"
    REPLACE_WORKDIR = "name another workdir to move the session there"
    CHOOSE_MODEL = 'pass model="anthropic/ID", "openai/ID" or "openai-chat/ID"'
    CHOOSE_ROLE = "role= takes the name of an agent definition"


class HarnessError(Exception):
    """The root of the tree. Its text is the `problem`, followed by the `remedy` if it has one."""

    remedy: Remedy | None = None

    def __init__(self, *args: object, remedy: Remedy | None = None) -> None:
        super().__init__(*args)
        self.remedy = remedy

    @property
    def problem(self) -> str:
        """What went wrong, without the remedy."""
        return super().__str__()

    def __str__(self) -> str:
        if self.remedy is None:
            return self.problem
        return f"{self.problem}: {self.remedy.value}"


class UsageError(HarnessError, ValueError):
    """The host asked for something that cannot be done; the message says what to change."""


class SessionError(HarnessError):
    """The session is not in a state that allows this."""


class SessionNotFound(SessionError):
    """No session has this id."""

    @classmethod
    def of(cls, session_id: str) -> Self:
        """The error for an id that someone has named."""
        return cls(f"there is no session {session_id!r}", remedy=Remedy.LIST_SESSIONS)


class SessionExists(SessionError):
    """The id is taken."""


class SessionBusy(SessionError):
    """Another run holds the session. If its owner is gone, the lease ends in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class LeaseLost(SessionError):
    """Another writer took the session over; this one wrote nothing further."""


class WorkdirChanged(SessionError):
    """The session was recorded in another folder, or its folder is gone."""


class BuildChanged(SessionError):
    """The session was built with something that this build lacks, such as a tool or middleware."""

    @classmethod
    def of(cls, session_id: str, missing: Iterable[str], consequence: str = "") -> Self:
        """The error that names what is `missing`, and what went wrong without it, if anything has."""
        problem = f"session {session_id!r} was built with {', '.join(missing)}, which this build lacks"
        return cls(f"{problem} ({consequence})" if consequence else problem, remedy=Remedy.SUPPLY)


class WrongOwner(SessionError):
    """The session's meta is not the one that was named."""


class DecisionConflict(SessionError):
    """The call is not waiting for a decision, or was decided otherwise."""


class KeyConflict(SessionError):
    """The session has a run with this key, and it was given other input."""


class Suspended(SessionError):
    """The run was set aside by a shutdown; `resume` carries it on."""


class StoreError(HarnessError):
    """The store could not be read or written. What it had acknowledged is safe."""


class CompactionFailed(HarnessError):
    """The history cannot be made to fit the model's window."""


class OutputInvalid(HarnessError):
    """The model's answer did not validate, even after corrections."""


class ModelError(HarnessError):
    """A model call failed, and repeating it as it is would not help."""

    usage: "Usage | None" = None
    """What the provider counted before the call failed. A model sets it, so that the attempt is charged.

    An empty one says that the model had begun but nothing was counted, and the attempt is then estimated.
    """


class ModelUnavailable(ModelError):
    """A passing fault: overload, a rate limit, or a stream that broke or stalled. The loop retries these.

    It waits at least `retry_after` seconds, and is more patient with a rate limit, which often lasts a minute.
    """

    def __init__(self, message: str, retry_after: float | None = None, *, is_rate_limit: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.is_rate_limit = is_rate_limit


class AccessDenied(ModelError):
    """The key is missing, wrong or out of credit."""


class Refused(ModelError):
    """The model or its content filter declined to answer."""


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


class StaleReasoning(ModelError):
    """The provider will not take back reasoning from earlier turns."""


class RequestRejected(ModelError):
    """The provider found the request invalid. `entry_ids` are the entries at fault, or likeliest to be.

    There are none when the fault is in a setting or a tool's definition.
    """

    def __init__(self, message: str, entry_ids: Sequence[int] = (), *, remedy: Remedy | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.entry_ids = tuple(entry_ids)


class FileRejected(RequestRejected):
    """The provider cannot take an image or document in `entry_ids`."""


class ToolError(HarnessError):
    """Raise in a tool or tool middleware to answer the call with this message, as an error."""


class OutcomeUnknown(ToolError):
    """A step was cut off, so it may or may not have taken effect. The tool can find out which, and go on."""


class StepFailed(HarnessError):
    """A step's function raised an exception, whose type `exception` names. Each re-entry raises this again."""

    def __init__(self, message: str, exception: str = "") -> None:
        super().__init__(message)
        self.exception = exception
