"""A stored session as a test of the host's code: its recorded replies meet today's tools and middleware."""

import os
import tempfile
from collections.abc import Collection
from contextlib import AsyncExitStack
from typing import Unpack

from durable import Handle, MemoryStore, UsageError, verb
from durable.stores import transfer
from harness.agent import Agent
from harness.build import recipes
from harness.factory import Harness
from harness.jobs import stop_jobs_of
from harness.options import Folder, Overlay
from harness.replay.player import Player, RecordedModel
from harness.replay.recording import Recording
from harness.workdir.checkpoints.sessions import SessionFiles


@verb
async def rerun(
    h: Harness,
    session: str | os.PathLike[str],
    *,
    ignore: Collection[str] = (),
    workdir: Folder = None,
    **overlay: Unpack[Overlay],
) -> None:
    """Raise `AssertionError` unless today's tools and middleware do what they did in a session. No model is called.

    The tools really run, in `workdir` or else an empty folder, so give `h` those of a test. `session` is an id in the
    store of `h`, or the `Path` of an export. `ignore` names the tools whose results may differ.
    """
    if isinstance(ignore, str):
        raise UsageError(f'ignore= takes a list of tools, such as ["clock"], not {ignore!r}')
    async with AsyncExitStack() as stack:
        scratch = MemoryStore()
        stack.push_async_callback(scratch.close)
        if workdir is None:
            workdir = stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-rerun-"))
            overlay.setdefault("sources_in", h.options.sources_in or h.options.workdir or ".")
        for recording in await _recordings(h, session):
            player = Player(recording, ignore)
            agent = await _agent(h.overlaid(store=scratch), recording, player, workdir, overlay)
            stack.push_async_callback(_clear_up_after, agent)
            await player.play(agent)
            if player.faults:
                faults = "\n".join(player.faults)
                raise AssertionError(f"session {recording.session_id!r} goes differently today:\n{faults}")


async def _recordings(h: Harness, session: str | os.PathLike[str]) -> list[Recording]:
    if isinstance(session, str):
        found = [await Recording.read(h.store, session)]
    else:
        exported = MemoryStore()
        try:
            found = [await Recording.read(exported, item) for item in await transfer.restore(exported, session)]
        finally:
            await exported.close()
    if not found or not all(any(recording.steps()) for recording in found):
        raise UsageError(f"{os.fspath(session)!r} has no replies to play, so it would test nothing")
    return found


async def _agent(h: Harness, recording: Recording, player: Player, workdir: Folder, overlay: Overlay) -> Agent:
    own = recipes.read(recording.log, {}, overlay)
    own["middleware"] = [*own.get("middleware", ()), player]
    own["model"] = RecordedModel(next(recording.steps()).reply)
    return await h.open(recording.session_id, create=True, workdir=workdir, meta=recording.log.meta or None, **own)


async def _clear_up_after(agent: Agent) -> None:
    """Not with `agent.delete`, which also removes the copies of its skills: the real store's sessions use those."""
    await stop_jobs_of(agent, "the rerun is over")
    async with SessionFiles(agent.options).removed_with([agent]):
        await Handle(agent.session_id, agent.store).delete()
