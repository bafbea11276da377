"""Turning a stored session into a case."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from durable import (
    CallPaused,
    File,
    Handle,
    Json,
    Log,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    UsageError,
    in_thread,
    verb,
)
from harness.builtin.deferring import as_meant
from harness.builtin.skills import loading
from harness.factory import Harness
from harness.options import Folder
from harness.snapshot import Snapshot
from harness.workdir import write_whole
from resolvers import Skill, UnknownName, evals

_LONGEST_EXACT_ARGUMENT = 80
_AGREES = "The answer agrees in substance with the expected output."


@dataclass(frozen=True)
class SavedCase:
    """`data` is what was added to the file at `path`, as the case `name` of the skill."""

    skill: str
    name: str
    path: Path
    data: dict[str, Json]


@verb
async def save_case(
    h: Harness,
    session_id: str,
    *,
    skill: str | None = None,
    trigger: bool | None = None,
    file: str = "evals.json",
    workdir: Folder = None,
) -> SavedCase:
    """Add a session to the cases of the skill that it loaded, or of `skill`: its turns, its calls and its answer.

    With `trigger`, save only its first request, as one that should or should not load the skill.
    """
    if Path(file).name != file or not file.endswith(".json"):
        raise UsageError(f"a file of cases has a name such as triggers.json, with no folder, not {file!r}")
    session = await h.session(session_id)
    log = await session.log()
    snapshot = await in_thread((await h.configured(log.meta, workdir, session_id=session_id)).snapshot, workdir)
    tested = _skill_of(await _with_subagents(session, log), snapshot, skill)
    _check_is_the_users_own(tested, snapshot)
    turns = [turn for turn in log.transcript() if isinstance(turn, Message)]
    if not turns or any(isinstance(part, File) for turn in turns for part in turn.content):
        raise UsageError(f"session {session_id!r} has no request, or one with an attachment: write this case yourself")

    data: dict[str, Json]
    if trigger is not None:
        data = {"query": turns[0].text, "should_trigger": trigger}
    else:
        data = await _as_task(session, log, [turn.text for turn in turns], tested, snapshot)
    return await in_thread(_add, tested, file, {**data, "session": session_id})


async def _with_subagents(session: Handle, log: Log) -> list[Log]:
    """This log first, and then those of its sub-agents, to any depth."""
    logs = [log]
    for call in _successful_calls(log):
        child = session.subagent(call.call_id)
        below = await child.log()
        if below.started:
            logs += await _with_subagents(child, below)
    return logs


def _skill_of(logs: list[Log], snapshot: Snapshot, name: str | None) -> Skill:
    if name is not None:
        try:
            return snapshot.skills.find(name)
        except UnknownName as error:
            raise UsageError(str(error)) from None
    entries = [entry for log in logs for entry in log.trail]
    loaded = [skill for skill in snapshot.skills.values() if any(loading.loads(entry, skill) for entry in entries)]
    if len(loaded) != 1:
        which = ", ".join(skill.key for skill in loaded) or "none of the skills here"
        raise UsageError(f"the session loaded {which}: name the skill that this case is for")
    return loaded[0]


def _check_is_the_users_own(skill: Skill, snapshot: Snapshot) -> None:
    """A plugin from git is read from a cache, which must stay as its commit has it."""
    for plugin in snapshot.plugins.values():
        if plugin.url and skill.source.startswith(f"{plugin.dir}/"):
            raise UsageError(
                f"the skill {skill.key!r} comes from {plugin.url}, so its cases belong in that repository: "
                "clone it, and give the clone as a plugin, as in --plugin PATH"
            )


async def _as_task(session: Handle, log: Log, turns: list[str], skill: Skill, snapshot: Snapshot) -> dict[str, Json]:
    if log.ended is None or log.ended.status != "completed":
        raise UsageError("the session's last run has not completed: finish it, or save only its request as a trigger")
    _check_never_waited(log)
    data: dict[str, Json] = {"prompt": turns[0]}
    if turns[1:]:
        data["follow_ups"] = turns[1:]
    if _was_chosen_by_the_model(skill, log, turns, snapshot):
        data["should_trigger"] = True
    data["expected_output"] = log.ended.text
    checks: list[Json] = []
    for call in await _calls_that_acted(session, log, snapshot):
        if (check := _check_for(call)) not in checks:
            checks.append(check)
    data["assertions"] = [*checks, _AGREES]
    return data


def _check_never_waited(log: Log) -> None:
    pauses = [entry for entry in log.trail if isinstance(entry, CallPaused)]
    if waits := [pending for pause in pauses for pending in pause.pending if not pending.needs_person]:
        raise UsageError(
            f"the session waited for a {waits[0].kind}, which no case can give: "
            "save only its request as a trigger, or test it with replay or rerun"
        )


def _was_chosen_by_the_model(skill: Skill, log: Log, turns: list[str], snapshot: Snapshot) -> bool:
    """The harness itself calls `skill` for a user who asks for one that forks or runs commands."""
    if any(turn.split()[:1] == [loading.as_typed(skill, "").text] for turn in turns):
        return False
    for call in (call for call in _successful_calls(log) if call.name == "skill"):
        with suppress(UnknownName):
            if snapshot.skills.find(str(call.arguments.get("name"))).key == skill.key:
                return True
    return False


async def _calls_that_acted(session: Handle, log: Log, snapshot: Snapshot) -> list[ToolCall]:
    """Those of sub-agents too. How the model looked things up is its own affair, so reading calls are left out."""
    tools = dict(snapshot.tools)
    for functions in snapshot.library.functions.values():
        tools.update(functions)
    found = []
    for call in _successful_calls(log):
        child = session.subagent(call.call_id)
        below = await child.log()
        if below.started:
            found += await _calls_that_acted(child, below, snapshot)
        elif call.name in tools and not tools[call.name].read_only:
            found.append(call)
    return found


def _successful_calls(log: Log) -> Iterator[ToolCall]:
    succeeded = {entry.call_id for entry in log.trail if isinstance(entry, ToolResult) and not entry.is_error}
    replies = [entry for entry in log.trail if isinstance(entry, Reply)]
    for call in (call for reply in replies for call in reply.calls if call.call_id in succeeded):
        if call.name == "skill_call" and isinstance(arguments := call.arguments.get("arguments", {}), dict):
            yield ToolCall(str(call.arguments.get("function")), arguments, call.call_id)
        else:
            yield as_meant(call, log.setup.tools if log.setup else ())


def _check_for(call: ToolCall) -> dict[str, Json]:
    """Numbers, flags and single words must be the same next time. Prose will not be."""
    arguments = {name: value for name, value in call.arguments.items() if _is_exact(value)}
    check: dict[str, Json] = {"type": "called", "value": call.name}
    return {**check, "arguments": arguments} if arguments else check


def _is_exact(value: Json) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_EXACT_ARGUMENT and value.split() == [value] and not value.startswith("/")
    return isinstance(value, int | float)


def _add(skill: Skill, file: str, data: dict[str, Json]) -> SavedCase:
    if skill.dir is None or "://" in skill.dir:
        raise UsageError(f"the skill {skill.key!r} has no folder on this machine to keep a case in")
    folder = Path(skill.dir).expanduser().resolve()
    path = folder / evals.FOLDER / file
    if not path.resolve().is_relative_to(folder):
        raise UsageError(f"{path} is a link that leads out of the skill's folder, so its cases would not be read")
    document: Json = _document(path) if path.exists() else {"skill_name": skill.name, "evals": []}
    cases = document if isinstance(document, list) else document["evals"]
    written = [case for case in cases if isinstance(case, dict)]
    if any(data.items() <= case.items() for case in written):
        raise UsageError(f"{path} has this case already")
    ids = [int(case["id"]) for case in written if str(case.get("id")).isdecimal()]
    data = {"id": max([len(cases), *ids]) + 1, **data}
    cases.append(data)
    write_whole(path.resolve(), (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode())
    return SavedCase(skill.key, f"{path.stem}:{data['id']}", path, data)


def _document(path: Path) -> Json:
    """Only plain JSON can be written back without loss."""
    try:
        document = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=_each_key_once)
    except ValueError:
        document = None
    if not isinstance(document.get("evals") if isinstance(document, dict) else document, list):
        raise UsageError(
            f"{path} is not a plain JSON list of cases, so adding to it could lose some: name another file"
        )
    return document


def _each_key_once(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is written twice")
    return dict(pairs)
