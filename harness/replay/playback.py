"""The middleware that plays a recording to a live model: the user's and the host's words, and the results of calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from durable import (
    Call,
    Entry,
    Message,
    Middleware,
    NextModel,
    NextRun,
    NextTool,
    Pause,
    Reply,
    Request,
    Result,
    RunContext,
    Spent,
    ToolResult,
    in_thread,
)
from harness.builtin import nested
from harness.builtin.delegation import delegate
from harness.builtin.skills import commands, suggesting
from harness.builtin.skills.placeholders import Placeholders
from harness.builtin.updating.middleware import OPENING
from harness.replay.builds import Build, overlay_of_subagent
from harness.replay.comparison import Comparison
from harness.replay.exposure import Exposures, skill_in, typed_skill
from harness.replay.meter import Meter
from harness.replay.outcome import Divergence, Ending
from harness.replay.recording import Exchange, Recording, Turn
from harness.replay.script import Script, only_looks_up
from harness.replay.stage import delegate_as_before, refusal_of
from resolvers import Skill, UnknownName

_OVER = "the replay is over"
_RUN_OUT = "the recording of this turn ends here"
_NO_RESULT = ToolResult(("The log has no result for this call.",), is_error=True)
_MADE_ANEW = (nested.PIN_PREFIX, suggesting.PIN_PREFIX)


@dataclass(frozen=True)
class Cue:
    """The recording that a sub-agent is to follow. Its entries before `position` are copied, and not run again."""

    recording: Recording | None
    position: int


@dataclass
class Tally:
    """What all the agents of one run through a session have in common."""

    meter: Meter
    divergences: list[Divergence] = field(default_factory=list)
    charged: list[Entry] = field(default_factory=list)
    """The entries, recorded or new, whose steps and cost count for this run."""
    cues: dict[str, Cue] = field(default_factory=dict)
    ending: Ending = "completed"
    error: Exception | None = None

    @property
    def is_over(self) -> bool:
        return self.ending != "completed" or self.error is not None

    def end(self, run: RunContext, ending: Ending) -> None:
        if not self.is_over:
            self.ending = ending
        run.stop(_OVER)


@dataclass(frozen=True)
class Part:
    """One agent in one turn. `cut` is the last recorded entry that it keeps.

    It runs on `build`. That is the `edited` build, except in a run of the baseline.
    """

    recording: Recording | None
    turn: Turn | None
    cut: int
    script: Script
    build: Build
    edited: Build
    comparison: Comparison | None

    @property
    def has_new_rules(self) -> bool:
        return self.comparison is not None and self.comparison.has_new_rules

    def has_changed(self, skill: str) -> bool:
        return self.comparison is None or ("skill", skill) in self.comparison.changes

    def has_answered(self, result: Result[None]) -> bool:
        return result.reason not in (_OVER, _RUN_OUT)


class Prompting(Middleware):
    """Gives the model what the user and the host had said, at the same points."""

    def __init__(self, part: Part, tally: Tally) -> None:
        self._part = part
        self._tally = tally

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        part, turn = self._part, self._part.turn
        if turn and not run.resumed:
            if run.caller:  # Its task is the new one.
                run.input = [*(item for item in self._as_they_were(turn.input) if item.injection), *run.input]
            else:
                run.input = await in_thread(lambda: list(self._as_of_today(run, turn.input)))
            if not turn.steps:
                run.stop(_RUN_OUT)
        try:
            result = await next()
        except Exception as error:  # In a sub-agent it would pass for a tool's failure, and then for a divergence.
            self._tally.error = self._tally.error or error
            raise
        met_a_limit_before = turn is not None and turn.ended is not None and turn.ended.status == "limit"
        if result.status == "limit" and part.has_answered(result) and not met_a_limit_before:
            self._tally.end(run, "limit")
        return result

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose == "step":
            notes = await in_thread(list, self._as_of_today(run, self._part.script.notes_due(run)))
            request = request.extended(*map(run.add, notes))
        return await next(request)

    async def veto_stop(self, run: RunContext) -> str | None:
        """A gate or a hook is not asked again. Where one had sent the answer back, so does this."""
        if not self._tally.is_over:
            for note in await in_thread(list, self._as_of_today(run, self._part.script.after_an_answer(run))):
                run.add(note)
        return None

    def _as_they_were(self, messages: Sequence[Message]) -> Iterator[Message]:
        """The recorded messages, less those that a build makes from its artifacts: this build makes its own."""
        recording = self._part.recording
        for message in messages:
            is_update = message.injection and message.text.startswith(OPENING)
            if not (is_update or skill_in(message) or (message.pin or "").startswith(_MADE_ANEW)):
                yield recording.as_shown(message) if recording else message

    def _as_of_today(self, run: RunContext, messages: Sequence[Message]) -> Iterator[Message]:
        """A skill that the user asked for has this build's text. That may list files, so this may block."""
        library = self._part.build.snapshot.library
        for position, message in enumerate(messages):
            key, arguments = typed_skill(messages, position) or ("", "")
            if not key:
                yield from self._as_they_were([message])
            elif self._part.recording and not self._part.has_changed(key):
                yield self._part.recording.as_shown(message)
            elif key in library.usable:
                yield library.input_for(Placeholders(library.usable[key], arguments, run.agent), run.agent)


class Answering(Middleware):
    """Answers calls from the log, and counts what the model's own answers cost."""

    def __init__(self, part: Part, tally: Tally, edit: Exposures) -> None:
        self._part = part
        self._tally = tally
        self._edit = edit
        self._loading: set[str] = set()
        self._is_stub = False

    def observe(self, session_id: str, entry: Entry) -> None:
        is_a_copy = isinstance(entry, Spent) and entry.source
        if not is_a_copy and not (isinstance(entry, Reply) and self._is_stub and not entry.usage.total_tokens):
            self._tally.charged.append(entry)
            self._tally.meter.charge(entry)

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        tally = self._tally
        await run.commit()  # So that the meter knows of all that came before.
        if tally.is_over or not tally.meter.admit(request):
            tally.end(run, "limit")
            self._is_stub = True
            return Reply(_OVER)
        try:
            return await next(request)
        finally:
            tally.meter.settled(request)

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.call_id in self._loading:
            return await self._within_a_skill(run, call, next)
        if self._tally.is_over:
            run.stop(_OVER)
            return _NO_RESULT
        if only_looks_up(call, run.agent.tools.values()):
            return await next(call)
        script = self._part.script
        exchange = script.take(run, call)
        try:
            result = await self._answer(run, call, exchange, next)
        except Pause:  # A skill's file that needs a person's consent, which the log does not have.
            self._tally.end(run, "stopped")
            return _NO_RESULT
        if self._tally.is_over:
            run.stop(_OVER)
        elif exchange and (exchange.result is None or script.has_run_out):
            run.stop(_RUN_OUT)
        return result

    async def _answer(self, run: RunContext, call: Call, exchange: Exchange | None, next: NextTool) -> ToolResult:
        loads_a_skill = call.name == "skill" and run.agent.tools.get("skill") is call.tool
        if exchange is None and loads_a_skill:  # The log need not have that, since it does nothing real.
            return await self._load(run, call, None, next)
        if exchange is None or await self._is_now_refused(run, call, exchange):
            self._tally.end(run, "stopped")
            return _NO_RESULT

        child = exchange.subagent
        if loads_a_skill and exchange.started_as and self._is_for_a_changed_skill(call):
            position: int | None = 0
        else:
            position = await self._where_to_run_again(call, exchange)
        if position is None:
            return self._from_the_log(exchange)
        self._tally.cues[run.agent.subagent(call.call_id).session_id] = Cue(child, position)
        if loads_a_skill:
            return await self._load(run, call, exchange, next)
        if call.tool is delegate or child is None:
            return await next(call)
        return await self._with_new_answer(call, exchange, child, next)

    async def _is_now_refused(self, run: RunContext, call: Call, exchange: Exchange) -> bool:
        part = self._part
        refusal = await refusal_of(run, call, part.build) if part.has_new_rules and exchange.started_as else None
        if refusal:
            part.script.report_refused(exchange, call, refusal)
        return refusal is not None

    async def _where_to_run_again(self, call: Call, exchange: Exchange) -> int | None:
        """The position in the call's sub-agent, or None if its recorded answer will do."""
        child = exchange.subagent
        if child is None or not child.turns or not child.turns[0].setup.snapshot:
            return None
        if self._part.has_new_rules or (call.tool is delegate and _task_of(child) != call.values["task"]):
            return 0
        exposure = await self._edit.first_to_alter(child, self._part.edited)
        if exposure is None:
            return None
        # Only a call that was copied is resumed. A new one starts its sub-agent afresh.
        return exposure.position if call.call_id == exchange.call.call_id else 0

    def _from_the_log(self, exchange: Exchange) -> ToolResult:
        if exchange.subagent:
            self._tally.charged += exchange.subagent.path
        recording = self._part.recording
        return recording.as_shown(exchange.result) if recording and exchange.result else _NO_RESULT

    async def _with_new_answer(self, call: Call, exchange: Exchange, child: Recording, next: NextTool) -> ToolResult:
        """For a host's tool that delegates: its result as it was, with the sub-agent's new answer for the old."""
        overlay = overlay_of_subagent(child.turns[0].setup)
        arguments = {"task": _task_of(child), "role": overlay.get("role"), "allow_tools": overlay.get("allow_tools")}
        result = await next(Call(call.call_id, delegate_as_before, arguments))
        old = child.turns[0].answer
        if not old or exchange.result is None or old not in exchange.result.text:
            return result
        return replace(result, content=(exchange.result.text.replace(old, result.text),))

    # Skills

    def _skill_for(self, call: Call) -> Skill | None:
        try:
            return self._part.build.snapshot.library.usable.find(call.values["name"])
        except UnknownName:
            return None

    def _is_for_a_changed_skill(self, call: Call) -> bool:
        """One that is gone has changed too."""
        skill = self._skill_for(call)
        return skill is None or self._part.has_changed(skill.key)

    async def _load(self, run: RunContext, call: Call, exchange: Exchange | None, next: NextTool) -> ToolResult:
        """The skill tool gives this build's text. It takes a command's output from the log, as after a crash."""
        skill = self._skill_for(call)
        if skill and exchange and self._part.recording:
            commands.take_over(run, call.call_id, skill, self._part.recording.log, exchange.call.call_id)
        self._loading.add(call.call_id)
        try:
            return await next(call)
        finally:
            self._loading.discard(call.call_id)

    async def _within_a_skill(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        """Loading a skill may start a sub-agent, or come to a command whose output the log lacks."""
        if call.tool is delegate:
            return await next(call)
        if not self._tally.is_over:
            self._part.script.report_unknown(call)
        self._tally.end(run, "stopped")
        return _NO_RESULT


def _task_of(child: Recording) -> str:
    return "\n".join(message.text for turn in child.turns[:1] for message in turn.input if not message.injection)
