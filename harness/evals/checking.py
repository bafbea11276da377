"""The exact checks, which need no model."""

import json

import regex

from harness.evals.results import Grade, Trial
from harness.evals.workspace import Scratch
from resolvers.evals import Check

_SECONDS_FOR_A_PATTERN = 5


def of_trigger(skill: str, should_trigger: bool, trial: Trial) -> Grade:
    check = f"loads {skill}" if should_trigger else f"does not load {skill}"
    if skill in trial.loaded:
        return Grade(check, should_trigger, "it was loaded")
    if not trial.loaded:
        return Grade(check, not should_trigger, "no skill was loaded")
    return Grade(check, not should_trigger, f"loaded {', '.join(trial.loaded)} instead")


def exactly(check: Check, trial: Trial, scratch: Scratch) -> Grade:
    """This may read a file."""
    if check.kind == "called":
        return _of_calls(check, trial)
    if check.kind == "file_exists":
        exists = scratch.has(check.value)
        return Grade(check.text, exists != check.negated, "it is there" if exists else "there is no such file")
    text = scratch.text_of(check.file) if check.file else trial.answer
    if text is None:
        return Grade(check.text, False, "there is no such file")
    try:
        matches = _matches(check, text)
    except (TimeoutError, regex.error) as error:
        return Grade(check.text, False, f"the pattern could not be applied: {error}")
    passed = matches != check.negated
    return Grade(check.text, passed, "" if passed else f"it is {_quoted(text)}")


def _matches(check: Check, text: str) -> bool:
    if check.kind == "regex":
        return regex.search(check.value, text, regex.MULTILINE, timeout=_SECONDS_FOR_A_PATTERN) is not None
    if check.kind == "equals":
        return text.strip() == check.value.strip()
    return check.value in text


def _of_calls(check: Check, trial: Trial) -> Grade:
    calls = [*trial.calls, *(("skill", {"name": key}) for key in trial.loaded)]
    made = [arguments for name, arguments in calls if name == check.value]
    matches = any(check.arguments.items() <= arguments.items() for arguments in made)
    if made:
        evidence = f"it was called with {'; '.join(map(_quoted, made[:3]))}"
    else:
        evidence = f"the calls were of {', '.join(dict.fromkeys(name for name, _ in calls)) or 'no tool'}"
    return Grade(check.text, matches != check.negated, evidence)


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:199] + "…"
