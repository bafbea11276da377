"""What the loop makes of a request that a provider has rejected."""

from dataclasses import replace

from durable.content.size import estimate_tokens
from durable.entries import Reply, Withheld
from durable.errors import FileRejected, Remedy, RequestRejected
from durable.loop.active import ActiveRun
from durable.models import Request

FITS_ANY_WINDOW = 1000
"""So few tokens that their number is never why a request was rejected."""
# An estimate may be low. A window that we do not know is often a local server's, of 4,096.
_WORTH_ASKING = 6000
_WORTH_ASKING_IN_AN_UNKNOWN_WINDOW = 3000


def without_history(request: Request, size: int) -> Request | None:
    """The request cut down to the last reply and what followed it, unless it or its history is small.

    Servers word an overflow in too many ways to know them all. If one takes this after rejecting the whole, then
    the history was the trouble, and compaction will help. If it rejects this too, asking has cost nothing.
    """
    if size <= (_WORTH_ASKING if request.model.window() else _WORTH_ASKING_IN_AN_UNKNOWN_WINDOW):
        return None
    turns = request.messages
    replies = [position for position, turn in enumerate(turns) if isinstance(turn, Reply)]
    if not replies or estimate_tokens(*turns[: replies[-1]]) <= FITS_ANY_WINDOW:
        return None
    return replace(
        request,
        messages=turns[replies[-1] :],
        tool_choice="none",
        purpose="summary",  # Its reply is shown to nobody, and it is not worth caching.
        replay_after=max(turn.id for turn in turns),
        cache={},
    )


def with_remedy(error: RequestRejected, run: ActiveRun) -> RequestRejected:
    """The error to raise. Files that it names are withheld, because they would fail every later request too."""
    named = [entry_id for entry_id in error.entry_ids if entry_id]
    if not named:  # Hiding an entry would not help.
        return RequestRejected(error.problem)
    if not isinstance(error, FileRejected):
        return RequestRejected(f"{error}. One of the entries {named} may be the cause", named, remedy=Remedy.WITHHOLD)
    for entry_id in named:
        run.add(Withheld(entry_id, "The provider could not take it.", files_only=True))
    return FileRejected(f"{error}. The files in entries {named} are now withheld", named, remedy=Remedy.RESUME)
