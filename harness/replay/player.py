"""Playing a session's replies to a real agent, and noting where the host's code does something else than it did."""

import difflib
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from durable import (
    OUTCOME_UNKNOWN,
    Call,
    CallPaused,
    Decision,
    Entry,
    Handle,
    Message,
    Middleware,
    NextModel,
    NextTool,
    Pause,
    Pending,
    Reply,
    Request,
    Result,
    RunContext,
    Signalled,
    ToolCall,
    ToolResult,
    text,
)
from durable.models import OnDelta
from harness.agent import Agent
from harness.replay.exposure import typed_skill
from harness.replay.outcome import written
from harness.replay.recording import Exchange, Recording, Step, Turn

_NOT_THE_HOSTS = ("skill", "skill_search", "agent_search", "tool_search")
_CLOSED_BY_THE_RUNTIME = (OUTCOME_UNKNOWN, "This call was not run: ")
_ENDS_HERE = "the recording ends here"


@dataclass(frozen=True)
class RecordedModel:
    """A model with one reply. It has the name of the real one, so that a limit on cost counts as it did."""

    reply: Reply

    @property
    def name(self) -> str:
        return self.reply.model or "recorded"

    def window(self) -> int | None:
        return None

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        return self.reply

    async def close(self) -> None:
        pass


@dataclass
class _Track:
    """The steps that one session has yet to be given in its turn, and the one that it was given last."""

    recording: Recording
    steps: deque[Step]
    playing: Step | None = None
    new_ids: dict[int, int] = field(default_factory=dict)
    """The id that each recorded result has now."""

    def reply(self) -> Reply:
        self.playing = self.steps.popleft()
        reply = self.playing.reply
        return replace(reply, calls=tuple(map(self._with_new_id, reply.calls)), native=None)

    def _with_new_id(self, call: ToolCall) -> ToolCall:
        old = call.arguments.get("result")
        if call.name != "read_result" or not isinstance(old, int):
            return call
        return replace(call, arguments={**call.arguments, "result": self.new_ids.get(old, old)})


class Player(Middleware):
    """Stands in for the model, the user and whoever decided. `faults` says how the runs differ from the recording."""

    required = False

    def __init__(self, recording: Recording, ignore: Collection[str]) -> None:
        self.faults: list[str] = []
        self._recording = recording
        self._ignore = {*ignore, *_NOT_THE_HOSTS}
        self._tracks = {recording.session_id: _Track(recording, deque())}
        self._exchanges: dict[str, Exchange] = {}  # By the id of the new call.
        self._asked: set[str] = set()
        self._workdirs = "", ""

    async def play(self, agent: Agent) -> None:
        for turn in self._recording.turns:
            self._tracks[agent.session_id].steps = deque(turn.steps)
            self._workdirs = str(agent.workdir), turn.setup.workdir
            input = list(self._from_outside(turn.input, agent)) or [text("(The input was not stored.)")]
            result = await agent.run(input, settings=turn.started.settings)
            while result.status == "paused" and await self._decide(agent, result.pending):
                result = await agent.resume()
            if not self.faults:
                self._check_ending(turn, result)
            if self.faults:
                return

    def _from_outside(self, messages: Sequence[Message], agent: Agent) -> Iterator[Message]:
        """What the user sent, and the results of calls in the background. Middleware adds the rest again."""
        for position, message in enumerate(messages):
            if typed := typed_skill(messages, position):
                yield agent.skill(*typed)[0]
            elif not message.injection or isinstance(self._recording.log[message.id], ToolResult):
                yield message

    async def _decide(self, agent: Agent, pending: Sequence[Pending]) -> bool:
        """Give the decisions that were given. Returns whether there were any."""
        log = await agent.log()
        has_decided = False
        for item in pending:
            exchange = self._exchanges.get(item.call_id)
            recorded = list(self._recording.log.everywhere(Decision, exchange.call.call_id)) if exchange else []
            given = len(list(log.everywhere(Decision, item.call_id)))  # A call may ask several questions in turn.
            if given >= len(recorded):
                continue
            decision = recorded[given]
            if decision.approved:
                await agent.approve(item.call_id, decision.text, arguments=decision.arguments, by=decision.by)
            else:
                await agent.deny(item.call_id, decision.text, by=decision.by)
            has_decided = True
        return has_decided and not self.faults

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return Reply("A summary.")
        await run.commit()  # So that all that came before has been compared.
        track = self._tracks.get(run.session_id)
        if track is None or not track.steps or self.faults:
            self._note_a_step_too_many(run, track)
            run.stop(_ENDS_HERE)
            return Reply(_ENDS_HERE)
        step = track.steps[0]
        if run.caller is None and isinstance(run.agent, Agent):
            was_typed = step.is_answer and step.setup.has_typed_output  # Its type is not stored, only its vetoes.
            if steering := list(step.notes if was_typed else self._from_outside(step.notes, run.agent)):
                await run.agent.steer(steering)
        return await next(replace(request, model=RecordedModel(track.reply())))

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        """A call gets its recorded signals at once. If it would still wait, it gets its recorded result."""
        exchange = self._exchanges.get(call.call_id)
        if exchange is None:
            return await next(call)
        for signal in self._recording.log.everywhere(Signalled):
            if signal.to == exchange.call.call_id and not run.root.log.signal(call.call_id, signal.name):
                run.root.add(replace(signal, call_id=call.call_id, to=call.call_id))
        try:
            return await next(call)
        except Pause as pause:
            result = exchange.late or exchange.result
            if result is None or any(item.needs_person for item in pause.pending):
                raise
            return replace(result, late=0)

    # Comparing

    def observe(self, session_id: str, entry: Entry) -> None:
        track = self._tracks.get(session_id)
        if track and isinstance(entry, Reply):
            self._pair_calls(session_id, track, entry)
        elif track and isinstance(entry, CallPaused | ToolResult) and entry.call_id in self._exchanges:
            exchange = self._exchanges[entry.call_id]
            if isinstance(entry, ToolResult):
                self._compare(track, exchange, entry)
            elif question := _question_in(entry):
                self._asked.add(entry.call_id)
                if not _had_asked(track.recording, exchange):
                    self.faults.append(f"{written(exchange.call)} now waits for a person: {question.reason}")

    def _pair_calls(self, session_id: str, track: _Track, reply: Reply) -> None:
        if reply.calls and not reply.model and track.steps and not track.steps[0].reply.model:
            track.reply()  # Middleware answered for the model, then as now.
        for call, exchange in zip(reply.calls, track.playing.exchanges if track.playing else (), strict=False):
            self._exchanges[call.call_id] = exchange
            if child := exchange.subagent:
                child_id = Handle(session_id, child.store).subagent(call.call_id).session_id
                self._tracks[child_id] = _Track(child, deque(child.steps()))

    def _compare(self, track: _Track, exchange: Exchange, result: ToolResult) -> None:
        before, call = exchange.late or exchange.result, written(exchange.call)
        if self.faults:  # What follows from the first fault would only hide it.
            return
        if _had_asked(track.recording, exchange) and result.call_id not in self._asked:
            self.faults.append(f"{call} waited for a person, and now does not")
            return
        if before is None or before.text.startswith(_CLOSED_BY_THE_RUNTIME) or exchange.name == "read_result":
            return
        track.new_ids[before.id] = result.id
        now = result.text.replace(*self._workdirs)
        if before.is_error != result.is_error:
            how = "now fails" if result.is_error else "no longer fails"
        elif now != before.text and exchange.name not in self._ignore:
            how = "gives another result"
        else:
            return
        rows = list(difflib.unified_diff(before.text.splitlines(), now.splitlines(), lineterm=""))[3:]
        self.faults.append("\n  ".join([f"{call} {how}:", *rows]))

    def _note_a_step_too_many(self, run: RunContext, track: _Track | None) -> None:
        """A turn that was recorded without an answer simply ends."""
        if self.faults:
            return
        if track is None:
            self.faults.append("a sub-agent starts that the session did not have")
        elif run.steps and track.playing and track.playing.is_answer and not track.playing.notes:
            self.faults.append(f"the answer was accepted, and is now sent back: {run.log.view[-1].text}")

    def _check_ending(self, turn: Turn, result: Result[None]) -> None:
        how = result.status + (f" ({result.reason})" if result.reason else "")
        left = next((track.steps[0] for track in self._tracks.values() if track.steps), None)
        ended = turn.ended
        if left:
            self.faults.append(f"the run ends as {how} before the recorded reply {left.reply.id}")
        elif ended and ended.status in ("completed", "limit") and ended.status != result.status:
            self.faults.append(f"the run ended as {ended.status}, and now as {how}")
        elif ended and ended.status == "completed" and ended.text != result.text:
            self.faults.append(f"the answer was {ended.text!r}, and is now {result.text!r}")


def _question_in(paused: CallPaused) -> Pending | None:
    """That of the call itself, and not of its sub-agent."""
    return next((item for item in paused.pending if item.needs_person and item.call_id == paused.call_id), None)


def _had_asked(recording: Recording, exchange: Exchange) -> bool:
    pauses = (entry for entry in recording.path if isinstance(entry, CallPaused))
    return any(entry.call_id == exchange.call.call_id and _question_in(entry) for entry in pauses)
