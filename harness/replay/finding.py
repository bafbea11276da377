"""Which stored sessions an edit touches."""

from collections.abc import Iterable
from typing import Unpack

from durable import BuildChanged, SessionNotFound, SessionStatus, StoreError, UsageError, verb
from harness.factory import Harness, Meta, Time
from harness.options import Folder, Overlay
from harness.replay.builds import Builds
from harness.replay.exposure import Exposures, Hit
from harness.replay.recording import Recording

_NEEDED_TO_COMPILE = ("prompt_builder", "a harness that has configure=")


@verb
async def affected(
    h: Harness,
    *,
    indexed: bool = False,
    ids: Iterable[str] | None = None,
    workdir: Folder = None,
    status: SessionStatus | None = None,
    prefix: str = "",
    where: Meta = None,
    before: Time = None,
    limit: int | None = None,
    offset: int = 0,
    **overlay: Unpack[Overlay],
) -> list[Hit]:
    """Of the sessions that `h.sessions` lists, those that met something which differs today, under this overlay.

    `indexed` adds those that only had it in a list, and `ids` narrows the search to these sessions. Sources are read
    in `workdir`, or else in each session's own.
    """
    exposures = Exposures(Builds(h, overlay, workdir))
    sessions = await h.sessions(status=status, prefix=prefix, where=where, before=before, limit=limit, offset=offset)
    if ids is not None:
        wanted = {ids} if isinstance(ids, str) else set(ids)
        sessions = [info for info in sessions if info.id in wanted]
    hits = [await _first_hit(h, exposures, info.id) for info in sessions]
    return [hit for hit in hits if hit and (indexed or hit.how != "indexed")]


async def _first_hit(h: Harness, exposures: Exposures, session_id: str) -> Hit | None:
    """One session that cannot be read or built does not hide the others, and does not pass for unaffected."""
    in_the_index = None
    try:
        recording = await Recording.read(h.store, session_id)
        await exposures.builds.check_has(recording, _NEEDED_TO_COMPILE)
        async for exposure in exposures.of(recording):
            if exposure.hit.how != "indexed":
                return exposure.hit
            in_the_index = in_the_index or exposure.hit
    except SessionNotFound:  # It was deleted after it was listed.
        return None
    except (BuildChanged, UsageError, StoreError) as error:
        return Hit(session_id, "unknown", None, None, error.problem)
    return in_the_index
