"""Running the hooks of one event, each at most once. The log holds that each has started, and then its answer."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from durable import Call, Custom, Json, RunContext, get_logger
from harness import Agent
from harness.policies.hooks import calls
from harness.policies.hooks.answers import Answer, failed
from harness.policies.hooks.process import run_hook
from harness.workdir import Places
from resolvers import Hook

logger = get_logger(__name__)
_KIND = "harness.hook"


def role_names(run: RunContext) -> list[str]:
    role = run.agent.snapshot.env.role if isinstance(run.agent, Agent) else None
    return [role.key, role.name] if role else []


async def fire(
    run: RunContext, hooks: Sequence[Hook], occasion: Json, fields: dict[str, Json], call: Call | None = None
) -> list[Answer]:
    """The hooks run side by side. For an `occasion` that the run has met before, they answer as they did then."""
    distinct = {_key(hook, occasion): hook for hook in hooks}
    answers = await asyncio.gather(
        *(_once(run, hook, key, {**_common(run, hook, call), **fields}) for key, hook in distinct.items())
    )
    for answer in answers:
        if answer.stop is not None:
            run.stop(answer.stop)
    return answers


async def _once(run: RunContext, hook: Hook, key: str, event: dict[str, Json]) -> Answer:
    known = _known(run)
    if key in known:
        return known[key] or failed(hook, "it was interrupted, and is not run again as it may have had its effect")
    known[key] = None
    run.add(Custom(_KIND, {"key": key, "hook": hook.title}))
    await run.commit()  # Committed first: a crash must not hide that this ran.
    answer = known[key] = await run_hook(hook, event, _where_sources_are(run))
    said = {name: value for name, value in asdict(answer).items() if value != getattr(Answer, name)}
    run.add(Custom(_KIND, {"key": key, "hook": hook.title, "answer": said}))
    for text in filter(None, (answer.failure, answer.message)):
        logger.warning("%s:%d: %s", hook.source, hook.line, text)
    return answer


def _workdir_of(run: RunContext) -> Path:
    """Where the tools work. A hook must not take a remote file for the host's file of that name."""
    places = Places.of(run)
    return places.workspace.named_workdir if places.is_remote else run.workdir


def _where_sources_are(run: RunContext) -> Path:
    return (run.agent.options.sources_in if isinstance(run.agent, Agent) else None) or run.workdir


def _known(run: RunContext) -> dict[str, Answer | None]:
    """The run's answers so far. There is None for a hook that started, and gave none."""
    if _KIND not in run.locals:
        records = [entry.data for entry in run.entries if isinstance(entry, Custom) and entry.kind == _KIND]
        run.locals[_KIND] = {data["key"]: Answer(**data["answer"]) if "answer" in data else None for data in records}
    known: dict[str, Answer | None] = run.locals[_KIND]
    return known


def _key(hook: Hook, occasion: Json) -> str:
    """The same command in two files runs once, unless the files give it different places."""
    identity = [hook.event, hook.command, hook.args, hook.plugin_root, hook.is_advisory, occasion]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def _common(run: RunContext, hook: Hook, call: Call | None) -> dict[str, Json]:
    fields: dict[str, Json] = {
        "session_id": run.root.session_id,
        "transcript_path": "",
        "cwd": str(_workdir_of(run)),
        "permission_mode": "default",
        "hook_event_name": hook.event,
    }
    if names := role_names(run):
        fields["agent_type"] = names[0]
    if run.caller:
        fields["agent_id"] = run.session_id
    if call:
        fields |= calls.fields_of(call, _workdir_of(run), hook)
    return fields
