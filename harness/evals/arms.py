"""The skills that an agent has in each arm."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness.evals.results import Arm
from resolvers import Skill, bundle, evals


class Arms:
    """No agent is shown an `evals` folder: it holds the answers, and the search would find a skill by its own cases.

    So each skill that has one is copied into `folder` without it. Making this blocks.
    """

    def __init__(self, skills: Mapping[str, Skill], old: Mapping[str, Skill | None], folder: Path) -> None:
        self._new = {key: _without_evals(skill, folder) for key, skill in skills.items()}
        self._old = dict(self._new)
        for key, earlier in old.items():
            if earlier is not None:
                self._old[key] = _without_evals(_with_todays_code(earlier, skills.get(key)), folder)
            elif key in skills:
                self._old[key] = _absent(skills[key])
        self._digests = {"new": _digests(skills), "old": _digests({**skills, **old})}

    def skills(self, arm: Arm, tested: str) -> list[Skill]:
        """What to lay over the harness's own."""
        skills = dict(self._old if arm == "old" else self._new)
        if arm == "without":
            skills[tested] = _absent(skills[tested])
        elif skills[tested].body:  # A task starts with its skill loaded, even if a user could not ask for that.
            skills[tested] = skills[tested].model_copy(update={"user_invocable": True})
        return list(skills.values())

    def digests(self, arm: Arm) -> list[str]:
        """They change when a skill or one of its files does."""
        return self._digests["old" if arm == "old" else "new"]


def _absent(skill: Skill) -> Skill:
    """An overlay cannot remove a name, so this takes its place: nobody can load it, and nothing lists it."""
    return Skill(
        name=skill.name,
        scope=skill.scope,
        description="Left out.",
        body="",
        disable_model_invocation=True,
        user_invocable=False,
    )


def _with_todays_code(old: Skill, new: Skill | None) -> Skill:
    """Nobody has trusted the old version, so only what today's may run does."""
    if new is None:
        return old.model_copy(update={"code": None, "trusted": False})
    is_trusted = new.trusted and set(old.commands) <= set(new.commands)
    update = {"name": new.name, "scope": new.scope, "code": new.code, "functions": new.functions}
    return old.model_copy(update={**update, "trusted": is_trusted})


def _without_evals(skill: Skill, folder: Path) -> Skill:
    try:
        names = bundle.files(skill)
    except OSError:  # Then its files cannot be listed for the model either.
        return skill
    kept = [name for name in names if not name.startswith(f"{evals.FOLDER}/")]
    if kept == names:
        return skill
    if skill.files:
        return skill.model_copy(update={"files": {name: skill.files[name] for name in kept}})
    original = bundle.local_dir(skill)
    copy = Path(os.path.realpath(tempfile.mkdtemp(dir=folder))) / original.name
    copy.mkdir()
    for name in kept:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original / name, copy / name)
    return skill.model_copy(update={"dir": str(copy)})


def _digests(skills: Mapping[str, Skill | None]) -> list[str]:
    present = filter(None, skills.values())
    return [skill.content_digest + bundle.digest(skill) + bundle.cases_digest(skill) for skill in present]
