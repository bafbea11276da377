"""Running the model again on a stored session, under an edit."""

from collections.abc import Iterable
from typing import Unpack, cast

from durable import Spending, UsageError, verb
from harness.factory import Harness
from harness.options import Folder, Overlay, check_count
from harness.replay.builds import Builds
from harness.replay.exposure import Exposures
from harness.replay.meter import Meter
from harness.replay.outcome import Attempt, Outcome
from harness.replay.recording import Recording
from harness.replay.script import Wording
from harness.replay.take import Take, turns_from

# A session's text goes to a provider again, which must not be on another's key or past fewer of the host's filters.
_NEEDED_TO_ASK_A_MODEL = ("model", "middleware", "prompt_builder", "a harness that has configure=")


@verb
async def replay(
    h: Harness,
    session_id: str,
    *,
    repeats: int = 1,
    max_cost: float | None = None,
    ignore: Iterable[str] = (),
    from_start: bool = False,
    workdir: Folder = None,
    allow_changes: bool = False,
    **overlay: Unpack[Overlay],
) -> Outcome:
    """Run the model again from the first step that would differ today, and answer its calls from the log.

    No tool runs, and the store is only read. With more `repeats` than one, the unchanged build runs as often.
    `ignore` lists arguments that are wording, as "tool.argument". `max_cost` is for all runs.
    """
    check_count("repeats", repeats)
    wording, meter = Wording(ignore), Meter(max_cost)
    edit = Exposures(Builds(h, overlay, workdir))
    recording = await _read(h, session_id)
    exposure = await edit.first_to_alter(recording)
    position = exposure.position if exposure and not from_start else 0
    start = exposure.hit if exposure else None
    recorded = _as_recorded(recording, position)
    if not recording.turns or not (exposure or from_start):
        return Outcome(session_id, start, recorded)
    if not allow_changes:
        await edit.builds.check_has(recording, _NEEDED_TO_ASK_A_MODEL)

    runs: list[Attempt] = []
    unchanged: list[Attempt] = []
    arms = [(edit, runs)]
    if repeats > 1:
        arms.append((Exposures(Builds(h, _without_the_edit(overlay), workdir, as_recorded=True)), unchanged))
    for exposures, attempts in arms * repeats:  # In turn, so that a cost limit leaves both about as many runs.
        if not meter.has_refused:
            attempts.append(await Take(h, exposures, edit, wording, meter).run(recording, position))
    limited = any(attempt.status == "limit" for attempt in (*runs, *unchanged))
    return Outcome(session_id, start, recorded, tuple(runs), tuple(unchanged), meter.spent.cost, limited=limited)


async def _read(h: Harness, session_id: str) -> Recording:
    info = await (await h.session(session_id)).info()
    if info.parent:
        raise UsageError(f"{session_id!r} is a sub-agent's session: replay {info.parent!r}, which includes it")
    recording = await Recording.read(h.store, session_id)
    if not all(turn.setup.snapshot for turn in recording.turns):
        raise UsageError(f"session {session_id!r} has no snapshot to compare with, since no harness built its agent")
    return recording


def _without_the_edit(overlay: Overlay) -> Overlay:
    """Both builds have the same model, and the same middleware around it, so that only their text differs."""
    kept = ("model", "models", "middleware", "deps", "tuning")
    return cast(Overlay, {name: value for name, value in overlay.items() if name in kept})


def _as_recorded(recording: Recording, position: int) -> Attempt:
    total = Spending(recording.path)
    answers = tuple(turn.answer for turn in turns_from(recording, position))
    return Attempt("completed", answers, total.steps, total.usage, total.cost)
