"""One run through a recorded session, from a given place in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from durable import (
    Custom,
    Detached,
    Entry,
    Handle,
    MemoryStore,
    RunContext,
    Setup,
    Spending,
    verb,
)
from harness.agent import Agent
from harness.factory import Harness
from harness.options import Overlay
from harness.replay.exposure import Exposures
from harness.replay.meter import Meter
from harness.replay.outcome import Attempt
from harness.replay.playback import Answering, Cue, Part, Prompting, Tally
from harness.replay.recording import Recording, Turn
from harness.replay.script import Script, Wording
from harness.replay.stage import sealed_agent


@dataclass(frozen=True, eq=False, repr=False)
class _Opener(Harness):
    """What the `agent` and `skill` tools ask for their sub-agents."""

    take: "Take" = field(kw_only=True)

    @verb
    async def open(self, session_id: str, *, create: bool, caller: RunContext, **overlay: Any) -> Agent:  # type: ignore[override]
        return await self.take.open_subagent(session_id, caller, cast(Overlay, overlay))


class Take:
    """`exposures` has the builds to run. `edit` has the edited ones, which decide what a baseline runs again too."""

    def __init__(self, h: Harness, exposures: Exposures, edit: Exposures, wording: Wording, meter: Meter) -> None:
        self._exposures = exposures
        self._edit = edit
        self._wording = wording
        self._scratch = MemoryStore()
        self._opener = _Opener(replace(h.options, store=self._scratch), (h,), take=self)
        self._tally = Tally(meter)
        self._parts: dict[str, Part] = {}

    async def run(self, recording: Recording, position: int) -> Attempt:
        try:
            answers = await self._turns(recording, position)
        finally:
            await self._scratch.close()
        tally = self._tally
        if tally.error:
            raise tally.error
        total = Spending(tally.charged)
        return Attempt(tally.ending, tuple(answers), total.steps, total.usage, total.cost, tuple(tally.divergences))

    async def _turns(self, recording: Recording, position: int) -> list[str]:
        answers: list[str] = []
        for turn in turns_from(recording, position):
            cut = cut_in(turn, position)
            if not answers:
                await self._copy(recording, recording.session_id, None, cut)
            setup = next((step.setup for step in turn.steps if step.reply.id >= cut), turn.setup)
            build = await self._exposures.builds.of(recording, setup)
            edited = await self._edit.builds.of(recording, setup)
            comparison = await self._exposures.comparison(build, recording)
            part = Part(recording, turn, cut, self._script(turn, cut, None), build, edited, comparison)
            agent = self._agent(recording.session_id, part, None)
            if cut == turn.after:
                result = await agent.run("(replaced by the recorded input)", settings=turn.started.settings)
            else:
                result = await agent.resume(allow_changes=True)
            answers.append(result.text if part.has_answered(result) else "")
            if self._tally.is_over:
                break
        return answers

    async def open_subagent(self, session_id: str, caller: RunContext, overlay: Overlay) -> Agent:
        above = self._parts[caller.session_id]
        cue = self._tally.cues.get(session_id, Cue(None, 0))
        recording = cue.recording
        turn = recording.turns[0] if recording and recording.turns else None
        setup = turn.setup if turn else None
        build = await self._exposures.builds.below(above.build, overlay, setup)
        edited = await self._edit.builds.below(above.edited, overlay, setup)
        cut = cut_in(turn, cue.position) if turn else 0
        if recording and turn and cut != turn.after:
            await self._copy(recording, session_id, caller.session_id, cut)
        comparison = await self._exposures.comparison(build, recording) if recording and build.recorded else None
        part = Part(recording, turn, cut, self._script(turn, cut, recording), build, edited, comparison)
        return self._agent(session_id, part, caller)

    def _script(self, turn: Turn | None, cut: int, subagent: Recording | None) -> Script:
        steps = [step for step in turn.steps if step.reply.id >= cut] if turn else []
        return Script(steps, subagent, self._wording, self._tally.divergences)

    def _agent(self, session_id: str, part: Part, caller: RunContext | None) -> Agent:
        self._parts[session_id] = part
        return sealed_agent(
            session_id,
            part.build,
            self._scratch,
            opener=self._opener,
            caller=caller,
            outermost=Prompting(part, self._tally),
            innermost=Answering(part, self._tally, self._edit),
        )

    async def _copy(self, recording: Recording, session_id: str, parent: str | None, cut: int) -> None:
        """The entries keep their ids, which previews and summaries refer to."""
        self._tally.charged += [entry for entry in recording.path if entry.id <= cut]
        async with Handle(session_id, self._scratch, parent=parent).edit() as session:
            for entry_id in range(1, cut + 1):
                session.add(_as_history(recording.log[entry_id]))
            for mark in recording.withheld.values():
                if mark.entry_id <= cut and mark.entry_id not in session.log.withheld:
                    session.add(mark)
            session.add(Setup("", meta=recording.log.meta))


def turns_from(recording: Recording, position: int) -> Sequence[Turn]:
    """The turn that has this entry, and those after it."""
    earlier = sum(turn.after < position for turn in recording.turns)
    return recording.turns[max(earlier - 1, 0) :]


def cut_in(turn: Turn, position: int) -> int:
    """The last entry to keep: the last reply before the position, whose calls are then answered anew."""
    return max((step.reply.id for step in turn.steps if step.reply.id < position), default=turn.after)


def _as_history(entry: Entry) -> Entry:
    """No call of the copy goes on in the background, and it insists on no tool or middleware."""
    if isinstance(entry, Detached):
        return Custom("harness.replay:detached")
    if isinstance(entry, Setup):
        return replace(entry, tools=(), middleware=(), build={})
    return entry
