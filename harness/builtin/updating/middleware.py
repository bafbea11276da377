"""Keeping the start of a session's requests as it was, and deciding when to rewrite it after all."""

from dataclasses import asdict, dataclass, field, replace

from durable import (
    Branched,
    Compacted,
    Custom,
    Log,
    Middleware,
    NextModel,
    NextRun,
    Reply,
    Request,
    Result,
    RunContext,
    Setup,
    Store,
    StoreError,
    Withheld,
    in_thread,
    redact,
    text,
)
from harness.agent import REWRITE
from harness.builtin.updating.head import Head, changes_in_words
from harness.builtin.updating.loaded import Replacement, replacements
from harness.manifest import Manifest
from harness.snapshot import Snapshot

_KNOWN = "harness.known"
OUT_OF_DATE = "It is out of date."
OPENING = "[Your configuration has been updated. What follows takes the place of anything that it contradicts.]"


@dataclass(frozen=True)
class _Known:
    """What the model knows. Requests start as the snapshot `sent` has it, and notes have brought it up to `told`.

    `stale` has the ids of those notes and of the entries that they replace, all of which a rewrite takes out of view.
    """

    sent: str
    told: str
    stale: list[int] = field(default_factory=list)


class Updating(Middleware):
    """Goes outside the host's middleware, which thus sees the request that will be sent."""

    required = False

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        known = _known_in(run.log)
        ours = self._snapshot.digest
        if known and (known.told != ours or known.sent != ours or (known.stale and _is_rewrite_asked_for(run.log))):
            await self._update(run, known)
        return await next()

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        sent: Head | None = run.locals.get(self)
        if sent is None or request.purpose != "step":
            return await next(request)
        if run.log.fingerprint:
            return await next(replace(request, system=sent.system, tools=tuple(sent.tools.values())))
        self._rewrite(run, _Known(**run.log.state(_KNOWN)))  # As after a compaction, the cache is lost anyway.
        return await next(replace(request, messages=tuple(run.log.view)))

    async def _update(self, run: RunContext, known: _Known) -> None:
        replaced = await self._replacements(run, known)
        known = replace(known, stale=[*known.stale, *(item.stale for item in replaced)])
        kept = None if _is_rewrite_due(run.log) else await self._head_to_keep(run.agent.store, known)
        if kept is None:
            self._rewrite(run, known)
        else:
            run.locals[self], lines = kept
            self._append(run, known, [*lines, *(item.why for item in replaced)])
        for item in replaced:
            run.add(item.message)

    async def _replacements(self, run: RunContext, known: _Known) -> list[Replacement]:
        if known.told == self._snapshot.digest:
            return []
        store = run.agent.store
        try:
            changes = await self._snapshot.changes(await Manifest.load(store, known.told), store)
            changed = [change.name for change in changes if change.kind == "skill"]
        except StoreError:  # The session was copied without its snapshots, so any of its skills may have changed.
            changed = list(self._snapshot.skills)
        return await in_thread(replacements, run, self._snapshot, changed)

    async def _head_to_keep(self, store: Store, known: _Known) -> tuple[Head, list[str]] | None:
        """How requests have started so far, and what the model must be told if they go on so. None if they cannot."""
        snapshot = self._snapshot
        now = Head(redact(snapshot.system_prompt), snapshot.described_tools)
        sent = await Head.load(store, known.sent)
        if sent is None or not sent.can_stand_for(now):
            return None
        if known.told == snapshot.digest:
            return sent, []
        told = await Head.load(store, known.told)
        if told is None:
            return None
        lines = changes_in_words(sent, told, now, snapshot.tools)
        return None if sent.is_outweighed_by("\n".join(lines)) else (sent, lines)

    def _append(self, run: RunContext, known: _Known, lines: list[str]) -> None:
        if known.told == self._snapshot.digest:
            return
        notes = [run.add(text("\n".join([OPENING, *lines]), injection="meta")).id] if lines else []
        run.add(Custom(_KNOWN, asdict(_Known(known.sent, self._snapshot.digest, [*known.stale, *notes]))))

    def _rewrite(self, run: RunContext, known: _Known) -> None:
        run.locals.pop(self, None)
        for entry_id in known.stale:
            run.add(Withheld(entry_id, OUT_OF_DATE))
        run.add(Custom(_KNOWN, asdict(_Known(self._snapshot.digest, self._snapshot.digest))))


def _known_in(log: Log) -> _Known | None:
    """Until its snapshot first changes, a session has no entry for this. None if the model has been sent nothing."""
    if state := log.state(_KNOWN):
        return _Known(**state)
    answered = next((entry.id for entry in reversed(log.trail) if isinstance(entry, Reply | Compacted)), 0)
    setup = log.setup
    if setup and setup.id > answered:
        setup = next((e for e in reversed(log.trail) if isinstance(e, Setup) and e.id < answered), None)
    return _Known(setup.snapshot, setup.snapshot) if setup and setup.snapshot else None


def _is_rewrite_due(log: Log) -> bool:
    """It is free once the prefix has changed anyway. A new branch may be from before some text was withdrawn."""
    if not log.fingerprint or _is_rewrite_asked_for(log):
        return True
    return isinstance(next((e for e in reversed(log.trail) if isinstance(e, Reply | Branched)), None), Branched)


def _is_rewrite_asked_for(log: Log) -> bool:
    asked, known = log.states.get(REWRITE), log.states.get(_KNOWN)
    if asked is None:
        return False
    if known is not None and known.id > asked.id:
        return False
    return not any(isinstance(turn, Reply) and turn.id > asked.id for turn in log.view)
