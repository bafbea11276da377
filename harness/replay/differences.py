"""What the working tree changes in the compiled snapshot, since a git ref."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from durable import MemoryStore, in_thread, verb
from harness.factory import Harness
from harness.manifest import Change
from harness.options import Folder
from harness.replay.revisions import snapshot_at
from harness.snapshot import Snapshot
from prompt import quoted
from resolvers import AgentDef, Skill, bundle, holds_secrets, repository

_NOT_CONTENT = {"source", "dir", "plugin_root", "trusted", "name", "scope", "files", "body", "prompt"}


@dataclass(frozen=True)
class Difference:
    """A change, with the `lines` of a unified diff if it has text that may be shown."""

    change: Change
    lines: tuple[str, ...] = ()


@verb
async def diff(h: Harness, ref: str, workdir: Folder = None) -> list[Difference]:
    """How the snapshot of the working tree differs from that of a git ref. It needs no model and no store."""
    h = await h.fetched(workdir)
    scratch = MemoryStore()
    with ExitStack() as stack:
        old = await in_thread(stack.enter_context, snapshot_at(h, ref, workdir))
        new = await in_thread(stack.enter_context, snapshot_at(h, None, workdir))
        try:
            await old.save(scratch)
            changes = await new.changes(old.manifest, scratch)
        finally:
            await scratch.close()
        return await in_thread(lambda: [*_differences(changes, old, new), *_in_untrusted_files(old, new)])


def _differences(changes: Iterable[Change], old: Snapshot, new: Snapshot) -> Iterator[Difference]:
    for change in changes:
        before = _text_of(change, old).replace(str(_top_of(old)), str(_top_of(new)))
        lines = _unified(before, _text_of(change, new))
        if change.kind == "skill" and change.what == "changed":
            lines += _in_bundled_files(old.skills[change.name], new.skills[change.name])
        if lines or change.kind != "prompt":  # Otherwise it only names the folder that it was read from.
            yield Difference(change, tuple(lines))


def _text_of(change: Change, snapshot: Snapshot) -> str:
    """Nothing for a setting or a plugin, which may hold a secret."""
    name = change.name
    match change.kind:
        case "prompt":
            return snapshot.system_prompt
        case "instructions":  # The rest are in the prompt.
            return "\n".join(f"For {item.reach}:\n{quoted(item)}" for item in snapshot.instructions if item.nested)
        case "skill" if name in snapshot.skills:
            return f"{_fields_of(snapshot.skills[name])}\n\n{snapshot.skills[name].body}"
        case "agent" if name in snapshot.agents:
            return f"{_fields_of(snapshot.agents[name])}\n\n{snapshot.agents[name].prompt}"
        case "tool" if name in snapshot.tools:
            return f"{snapshot.tools[name].description}\n{json.dumps(snapshot.tools[name].parameters, indent=2)}"
    return ""


def _fields_of(item: Skill | AgentDef) -> str:
    fields = item.model_dump(mode="json", exclude=_NOT_CONTENT, exclude_defaults=True)
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in fields.items()
    )


def _in_bundled_files(old: Skill, new: Skill) -> Iterator[str]:
    before, after = set(bundle.files(old)), set(bundle.files(new))
    for name in sorted(before | after):
        if name not in before:
            yield f"added file {name}"
        elif name not in after:
            yield f"removed file {name}"
        else:
            yield from _in_bundled_file(old, new, name)


def _in_bundled_file(old: Skill, new: Skill, name: str) -> Iterator[str]:
    try:
        before, after = bundle.read(old, name), bundle.read(new, name)
    except OSError as error:
        yield f"file {name} was not compared: {error}"
        return
    if before == after:
        return
    yield f"changed file {name}"
    if not holds_secrets(name) and b"\0" not in before + after:
        yield from _unified(before.decode(errors="replace"), after.decode(errors="replace"))


def _in_untrusted_files(old: Snapshot, new: Snapshot) -> Iterator[Difference]:
    """Hooks, servers and allow rules are not compiled without trust, so the files that have them are compared."""
    before, after = _untrusted_files(old), _untrusted_files(new)
    for name in before | after:
        if name not in before or name not in after:
            yield Difference(Change("setting", f"in {name}", "added" if name in after else "removed"))
        elif before[name] != after[name]:
            yield Difference(Change("setting", f"in {name}", "changed"))


def _untrusted_files(snapshot: Snapshot) -> dict[str, bytes]:
    top = _top_of(snapshot)
    paths = [Path(item.source) for item in snapshot.diagnostics if item.code == "untrusted"]
    return {str(path.relative_to(top)): path.read_bytes() for path in paths if path.is_relative_to(top)}


def _top_of(snapshot: Snapshot) -> Path:
    return repository(snapshot.env.workdir)


def _unified(old: str, new: str) -> list[str]:
    rows = difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm="")
    return list(rows)[2:]  # The first two rows would name the files.
