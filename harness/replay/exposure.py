"""The places at which a session met something that has changed."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from durable import Entry, Message, Remedy, Setup, UsageError
from harness.builtin import nested
from harness.builtin.deferring import as_meant
from harness.builtin.skills import loading
from harness.builtin.skills.requests import requested_by
from harness.manifest import Change
from harness.replay.builds import Build, Builds, overlay_of_subagent
from harness.replay.comparison import INSTRUCTIONS, Comparison, Seen
from harness.replay.recording import Exchange, Recording, Step

How: TypeAlias = Literal["loaded", "given", "called", "indexed", "unknown"]


@dataclass(frozen=True)
class Hit:
    """A session, the first `entry` at which it met a `change`, and the text that it `saw` there.

    The entry is one of the session `subagent`, if that is set. For a session that could not be compared, `how` is
    "unknown" and `saw` says why.
    """

    session_id: str
    how: How
    change: Change | None
    entry: Entry | None = field(repr=False)
    saw: str = field(repr=False)
    subagent: str = ""

    @property
    def entry_id(self) -> int:
        return self.entry.id if self.entry else 0


@dataclass(frozen=True)
class Exposure:
    """A hit, and the id of the first entry that it can have influenced in the session that was searched.

    `alters` is false if the model would be sent the same requests all the same.
    """

    hit: Hit
    position: int
    alters: bool = True


class Exposures:
    """Searches sessions for the changes that some builds make."""

    def __init__(self, builds: Builds) -> None:
        self.builds = builds
        self._comparisons: dict[tuple[str, int], Comparison] = {}

    async def comparison(self, build: Build, recording: Recording) -> Comparison:
        key = build.snapshot.digest, id(build.recorded)
        if key not in self._comparisons:
            self._comparisons[key] = await Comparison.of(build, recording.store)
        return self._comparisons[key]

    async def first_to_alter(self, recording: Recording, above: Build | None = None) -> Exposure | None:
        """The first exposure that would change a request to the model."""
        async for exposure in self.of(recording, above):
            if exposure.alters:
                return exposure
        return None

    async def of(self, recording: Recording, above: Build | None = None) -> AsyncIterator[Exposure]:
        """In the order in which they came. For a sub-agent's session, `above` is its caller's build."""
        search: _Search | None = None
        messages: list[Message] = []  # Those that no reply has answered yet.
        for turn in recording.turns:
            messages = [*messages, *turn.input]
            for step in turn.steps:
                if not step.setup.snapshot:  # No harness built it.
                    continue
                if search is None or search.setup is not step.setup:
                    try:
                        build = await self._build(recording, step.setup, above)
                    except UsageError as error:
                        if error.remedy is not Remedy.CHOOSE_ROLE or not above:
                            raise
                        yield _without_its_role(recording, step)
                        return
                    search = _Search(recording, step.setup, await self.comparison(build, recording))
                for exposure in (*search.in_messages(messages), *search.in_the_head(step)):
                    yield exposure
                async for exposure in self._in_calls(search, step):
                    yield exposure
                messages = step.notes

    async def _build(self, recording: Recording, setup: Setup, above: Build | None) -> Build:
        if above:
            return await self.builds.below(above, overlay_of_subagent(setup), setup)
        return await self.builds.of(recording, setup)

    async def _in_calls(self, search: "_Search", step: Step) -> AsyncIterator[Exposure]:
        for exchange in step.exchanges:
            for exposure in search.in_call(step, exchange):
                yield exposure
            if exchange.subagent:
                async for below in self.of(exchange.subagent, search.comparison.build):
                    subagent = below.hit.subagent or below.hit.session_id
                    hit = replace(below.hit, session_id=search.recording.session_id, subagent=subagent)
                    yield Exposure(hit, step.reply.id + 1, below.alters)


@dataclass(frozen=True)
class _Search:
    """In the steps that ran with one setup."""

    recording: Recording
    setup: Setup
    comparison: Comparison

    def in_the_head(self, step: Step) -> Iterator[Exposure]:
        comparison = self.comparison
        if seen := comparison.given or comparison.role:
            yield self._at(step.reply, "given", seen)
        elif comparison.indexed:
            yield replace(self._at(step.reply, "indexed", comparison.indexed), alters=comparison.alters_first_request)

    def in_messages(self, messages: list[Message]) -> Iterator[Exposure]:
        for message in messages:
            if change := self.comparison.changes.get(("skill", skill_in(message))):
                yield self._at(message, "given", Seen(change, message.text))
            elif message.pin in self.comparison.folder_instructions:
                yield self._at(message, "given", Seen(INSTRUCTIONS, message.text))

    def in_call(self, step: Step, exchange: Exchange) -> Iterator[Exposure]:
        comparison, result = self.comparison, exchange.result
        if not comparison.changes:
            return
        entry, text = (result, result.text) if result else (step.reply, "")
        found: tuple[How, Seen] | None = None
        if change := self._skill_loaded_by(exchange):
            found = "loaded", Seen(change, text)
        elif change := comparison.changes.get(("tool", exchange.name)):
            spec = comparison.recorded.specs.get(exchange.name)
            is_ours = exchange.name in ("skill", "agent")  # Its schema follows the artifacts.
            found = "indexed" if is_ours else "called", Seen(change, spec.description if spec else "")
        elif exchange.name == "skill_search" and comparison.searchable:
            found = "indexed", comparison.searchable
        elif self._meets_new_instructions(exchange):
            found = "given", Seen(INSTRUCTIONS, "")
        if found:
            yield replace(self._at(entry, *found), position=step.reply.id + 1)

    def _skill_loaded_by(self, exchange: Exchange) -> Change | None:
        if exchange.name != "skill":
            return None
        key = loading.key_in(exchange.result.pin or "") if exchange.result else None
        if key is None:  # It read a bundled file, was loaded already, or ran in a sub-agent.
            named = str(exchange.call.arguments.get("name", exchange.call.name))
            skills = self.comparison.recorded.artifacts.skills
            key = next((key for key, skill in skills.items() if named in (key, skill.name)), named)
        return self.comparison.changes.get(("skill", key))

    def _meets_new_instructions(self, exchange: Exchange) -> bool:
        """Whether the call names a path that had no instructions of its own, and now has."""
        snapshot = self.comparison.build.snapshot
        added = {pin for pin, old in self.comparison.folder_instructions.items() if not old}
        tool = snapshot.tools.get(exchange.name)
        if not added or tool is None:
            return False
        arguments = as_meant(exchange.call, snapshot.tools).arguments
        written = [Path(value) for name in tool.paths if isinstance(value := arguments.get(name), str)]
        paths = [
            path.relative_to(self.setup.workdir) if path.is_relative_to(self.setup.workdir) else path
            for path in written
        ]
        below = [item for item in snapshot.instructions if item.nested]
        reaches = nested.NestedInstructions(below).reaches(Path(self.setup.workdir), paths)
        return any(nested.messages(below)[reach].pin in added for reach in reaches)

    def _at(self, entry: Entry, how: How, seen: Seen) -> Exposure:
        return Exposure(Hit(self.recording.session_id, how, seen.change, entry, seen.text), entry.id)


def skill_in(message: Message) -> str:
    """The key of the skill that a message gives or asks for, or nothing."""
    wanted = requested_by(message)
    return str(wanted.get("name", "")) if wanted else loading.key_in(message.pin or "") or ""


def typed_skill(messages: Sequence[Message], position: int) -> tuple[str, str] | None:
    """The key and arguments of a skill, if the message at this position loads it because the user asked for it."""
    key = skill_in(messages[position])
    if not key or position + 1 == len(messages):
        return None
    command, _, arguments = messages[position + 1].text.partition(" ")
    return (key, arguments) if command == f"/{key}" else None


def _without_its_role(recording: Recording, step: Step) -> Exposure:
    change = Change("agent", str(step.setup.build.get("role", "")), "removed")
    return Exposure(Hit(recording.session_id, "given", change, step.reply, ""), step.reply.id)
