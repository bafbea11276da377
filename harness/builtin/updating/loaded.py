"""Replacing the skills and folder instructions that the model has been given, when those have changed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from durable import Log, Message, Reply, RunContext, ToolResult, text
from harness.builtin import nested
from harness.builtin.skills import loading
from harness.builtin.skills.library import Library
from harness.builtin.skills.placeholders import Placeholders
from harness.snapshot import Snapshot
from harness.workdir import Places
from resolvers import Skill


@dataclass(frozen=True)
class Replacement:
    """`message` takes over the pin of the entry `stale`, and the model is told `why`."""

    stale: int
    why: str
    message: Message


def replacements(run: RunContext, snapshot: Snapshot, changed_skills: Collection[str]) -> list[Replacement]:
    """This lists the files of skills, so it may block."""
    found = [*_of_skills(run, snapshot.library, changed_skills), *_of_instructions(run.log, snapshot)]
    return [item for item in found if not loading.in_view(run.log, item.message.pin or "", item.message.text)]


def _of_skills(run: RunContext, library: Library, changed: Collection[str]) -> Iterator[Replacement]:
    log = run.log
    loaded = {**log.set_aside, **{pin: entry.id for pin, entry in log.pins.items()}}
    for pin, entry_id in loaded.items():
        key = loading.key_in(pin)
        if key is None or (key in library.usable and key not in changed):
            continue
        why = f"Stop following the text of the skill {key!r} that you were given earlier."
        yield Replacement(entry_id, why, _skill_as_it_is(run, library, key, pin))


def _skill_as_it_is(run: RunContext, library: Library, key: str, pin: str) -> Message:
    skill = library.usable.get(key)
    if skill is None:
        return text(f"The skill {key!r} has been withdrawn.", injection="meta", pin=pin)
    if pin in run.log.set_aside or library.runs_commands(skill):  # It would crowd the window, or act unasked.
        return text(f"The skill {key!r} has changed. Load it again before you use it.", injection="meta", pin=pin)
    values = Placeholders(skill, _arguments_of(run.log, skill), run.agent, Places.of(run))
    return library.as_message(values, library.without_running(skill))


def _arguments_of(log: Log, skill: Skill) -> str:
    """Those with which the user or the model last loaded it."""
    call_id = None
    for entry in log.backwards():
        match entry:
            case Message(injection=None) if call_id is None:
                command, _, arguments = entry.text.partition(" ")
                if command == f"/{skill.key}":
                    return arguments
            case ToolResult() if call_id is None and entry.pin == loading.pin(skill) and entry.name == "skill":
                call_id = entry.call_id
            case Reply() if call_id:
                return next((str(c.arguments.get("arguments", "")) for c in entry.calls if c.call_id == call_id), "")
    return ""


def _of_instructions(log: Log, snapshot: Snapshot) -> Iterator[Replacement]:
    given = {pin: entry for pin, entry in log.pins.items() if pin.startswith(nested.PIN_PREFIX)}
    current = {message.pin: message for message in nested.messages(snapshot.instructions).values()} if given else {}
    for pin, entry in given.items():
        reach = pin.removeprefix(nested.PIN_PREFIX)
        message = current.get(pin) or text(f"No instructions apply to {reach} now.", injection="meta", pin=pin)
        if message.text != entry.text:
            yield Replacement(entry.id, f"Stop following the instructions for {reach} that you were given.", message)
