"""Everything that the runtime raises descends from `HarnessError`."""

from collections.abc import Sequence


class HarnessError(Exception):
    """The root of the tree."""


class UsageError(HarnessError, ValueError):
    """The host asked for something that cannot be done; the message says what to change."""


class SessionError(HarnessError):
    """The session is not in a state that allows this."""


class SessionNotFound(SessionError):
    """No session has this id."""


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
    """The session was recorded in another folder."""


class BuildChanged(SessionError):
    """An unfinished run needs a tool or middleware that this build lacks."""


class DecisionConflict(SessionError):
    """The call is not waiting for a decision, or was decided otherwise."""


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


class ModelUnavailable(ModelError):
    """A passing fault: overload, a rate limit, or a stream that broke or stalled. The loop retries these."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class AccessDenied(ModelError):
    """The key is missing, wrong or out of credit."""


class Refused(ModelError):
    """The model or its content filter declined to answer."""


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


class StaleReasoning(ModelError):
    """The provider will not take back reasoning from earlier turns."""


class RequestRejected(ModelError):
    """The provider found the request invalid. `entry_ids` are the entries at fault, or likeliest to be."""

    def __init__(self, message: str, entry_ids: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.entry_ids = tuple(entry_ids)


class FileRejected(RequestRejected):
    """The provider cannot take an image or document in `entry_ids`."""


class ToolError(HarnessError):
    """Raise in a tool or tool middleware to answer the call with this message, as an error."""
