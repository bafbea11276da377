"""How a build differs from the snapshot that it is to replace, in what the model would read."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from durable import Store, UsageError, redact
from harness.build.compiler import compile_snapshot
from harness.builtin import nested
from harness.index.listing import entry_line
from harness.manifest import Change
from harness.replay.builds import Build, Recorded
from prompt import quoted
from resolvers import Catalog

_READ_BY_THE_MODEL = ("skill", "agent", "instructions", "tool")
INSTRUCTIONS = Change("instructions", "", "changed")
_PROMPT = Change("prompt", "", "changed")


@dataclass(frozen=True)
class Seen:
    """A change, and the old text."""

    change: Change
    text: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """`changes` are by kind and name."""

    build: Build
    recorded: Recorded
    changes: dict[tuple[str, str], Change]

    @classmethod
    async def of(cls, build: Build, store: Store) -> Self:
        assert build.recorded is not None
        found = await build.snapshot.changes(build.recorded.manifest, store)
        changes = {(str(item.kind), item.name): item for item in found if item.kind in _READ_BY_THE_MODEL}
        for name in build.borrowed:
            changes.pop(("tool", name), None)
        return cls(build, build.recorded, changes)

    @cached_property
    def given(self) -> Seen | None:
        """The change in the system prompt, if there is one outside its lists."""
        snapshot, old = self.build.snapshot, self.recorded.artifacts
        if not self._has_another_prompt:
            return None
        role = snapshot.env.role
        if role and role.key in old.agents and old.agents[role.key].prompt != redact(role.prompt):
            return Seen(Change("agent", role.key, "changed"), old.agents[role.key].prompt)
        if ("instructions", "") in self.changes:
            before = [item for item in old.instructions if not item.nested]
            after = [redact(item.content) for item in snapshot.instructions if not item.nested]
            if [item.content for item in before] != after:
                gone = [item for item in before if item.content not in after]
                return Seen(INSTRUCTIONS, "\n".join(map(quoted, gone or before)))
        if not any(kind == "tool" for kind, _ in self.changes) and self._is_written_differently():
            return Seen(_PROMPT, self.recorded.manifest.system_prompt)
        return None

    @cached_property
    def role(self) -> Seen | None:
        """A change in the agent's own definition, of whatever field."""
        role = self.build.snapshot.env.role
        old = self.recorded.artifacts.agents.get(role.key) if role else None
        if old is None or ("agent", old.key) not in self.changes:
            return None
        return Seen(self.changes["agent", old.key], old.prompt)

    @cached_property
    def indexed(self) -> Seen | None:
        """The first changed skill, agent or tool that the model could have asked for."""
        manifest = self.recorded.manifest
        for (kind, name), change in self.changes.items():
            if kind == "tool":
                spec = self.recorded.specs.get(name)
                return Seen(change, spec.description if spec else "")
            if kind == "instructions":
                continue
            line = _line_about(name, manifest.system_prompt)
            is_listed_now = _line_about(name, self.build.snapshot.system_prompt)
            if line or is_listed_now or f"{kind}_search" in manifest.tools:
                return Seen(change, line)
        return None

    @cached_property
    def alters_first_request(self) -> bool:
        """Whether the system prompt or the tools differ. A change in a skill's body alters neither."""
        if self.given or self.role or any(kind == "tool" for kind, _ in self.changes):
            return True
        return self._has_another_prompt and self.indexed is not None

    @cached_property
    def has_new_rules(self) -> bool:
        """Whether the edit is to something that can forbid calls."""
        skills = self.build.snapshot.skills
        edited = (skills[name] for kind, name in self.changes if kind == "skill" and name in skills)
        return self.role is not None or any(skill.disallowed_tools for skill in edited)

    @cached_property
    def searchable(self) -> Seen | None:
        """The first change in what a search among the skills would show."""
        old, new = self.recorded.artifacts.skills, self.build.snapshot.skills
        for (kind, name), change in self.changes.items():
            if kind == "skill" and (change.what != "changed" or entry_line(old[name]) != entry_line(new[name])):
                return Seen(change, entry_line(old[name]) if name in old else "")
        return None

    @cached_property
    def folder_instructions(self) -> dict[str, str]:
        """The pins of the instructions for a folder or some globs that differ, with the old text if there was any."""
        if ("instructions", "") not in self.changes:
            return {}
        old, new = (
            {message.pin or "": redact(message.text) for message in nested.messages(items).values()}
            for items in (self.recorded.artifacts.instructions, self.build.snapshot.instructions)
        )
        return {pin: old.get(pin, "") for pin in old | new if old.get(pin) != new.get(pin)}

    @cached_property
    def _has_another_prompt(self) -> bool:
        return redact(self.build.snapshot.system_prompt) != self.recorded.manifest.system_prompt

    def _is_written_differently(self) -> bool:
        """Whether the old artifacts would give another prompt today, as with another `prompt_builder`."""
        build, old = self.build, self.recorded.artifacts
        without_code = Catalog(skill.model_copy(update={"code": None}) for skill in old.skills.values())
        above = build.above.snapshot if build.above else None
        try:
            again = compile_snapshot(
                build.options, build.snapshot.env.workdir, replace(old, skills=without_code), above
            )
        except UsageError:  # The options name something that is new, such as a role.
            return True
        return redact(again.system_prompt) != self.recorded.manifest.system_prompt


def _line_about(name: str, prompt: str) -> str:
    """Its line in a list, or for a prompt of the host's own making, the first that has the name."""
    escaped = re.escape(name)
    for pattern in (rf"^- {escaped}(: .*)?$", rf"^.*(?<![\w-]){escaped}(?![\w-]).*$"):
        if found := re.search(pattern, prompt, re.MULTILINE):
            return found[0]
    return ""
