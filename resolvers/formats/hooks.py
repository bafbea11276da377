"""The hooks in a file: events, each with groups that have a matcher and its handlers."""

import math
import re
from collections.abc import Iterator
from typing import Any, cast, get_args

from resolvers.formats.json_file import JsonFile, is_remark, is_strings
from resolvers.settings import GUARD_EVENTS, Hook, HookEvent, split_rule

_EVENTS = get_args(HookEvent)
_BY_THE_HOST = "the host answers approvals: use a PreToolUse hook, or a permission rule"
_NO_COMPACTION = "hooks are not told of compaction: use middleware"
_WHY_NOT = {
    "PermissionRequest": _BY_THE_HOST,
    "PermissionDenied": _BY_THE_HOST,
    "Notification": "the host shows notifications: it can read them from a run's events",
    "SessionEnd": "a session can always be resumed, so it has no end: use a Stop hook",
    "PreCompact": _NO_COMPACTION,
    "PostCompact": _NO_COMPACTION,
}
_FIELDS = {"type", "command", "args", "timeout", "if", "shell", "statusMessage"}
_WAITED_FOR = "the hook is waited for, though it can block nothing"
_WHY_NOT_FIELD = {
    "async": _WAITED_FOR,
    "asyncRewake": _WAITED_FOR,
    "once": "the hook runs each time",
}
_LIKE_A_CONDITION = re.compile(r"==|\b[A-Z]\w+(?::|\((?!\?)[^()|]*[ :/][^()|]*\))")  # As in `Bash(git commit:*)`.
_LIKE_A_RULE = re.compile(r"\w+\(")
_NAME_ALONE = 'is tried on a tool\'s name alone: put the rest in "if", as in Bash(git *)'
_CLAUDES_EDITS = re.compile("edit|write", re.IGNORECASE)
_SHAPE = '[{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check.sh"}]}]'


def hooks_in(file: JsonFile, events: object, *, is_codexs: bool = False) -> list[Hook]:
    """The hooks, or an empty list if the file is not trusted. Their faults are reported either way."""
    if not isinstance(events, dict):
        file.reject(
            "hooks", f'write "hooks" as in {{"PreToolUse": {_SHAPE}}}', is_guard=file.home.trusted and bool(events)
        )
        return []
    hooks: list[Hook] = []
    for event, groups in events.items():
        if event in _EVENTS:
            hooks += _of_event(file, event, groups, is_codexs)
        elif groups and not is_remark(event):
            why = _WHY_NOT.get(event, f"the events are {', '.join(_EVENTS)}")
            file.warn("unsupported", event, f"hooks for {event[:80]!r} are not run: {why}")
    if hooks and not file.home.trusted:
        file.withhold(hooks[0].event, "hooks", [hook.event for hook in hooks])
        return []
    return hooks


def _of_event(file: JsonFile, event: str, groups: Any, is_codexs: bool) -> Iterator[Hook]:
    for group in groups if isinstance(groups, list) else [groups]:
        match group:
            case {"hooks": list(handlers)} if all(isinstance(handler, dict) for handler in handlers):
                matcher = group.get("matcher") or ""
                for key in sorted(group.keys() - {"hooks", "matcher"}):
                    _report_field(file, event, key)
            case {"type": _} | {"command": _}:
                handlers, matcher = [{**group}], group.get("matcher") or ""
                handlers[0].pop("matcher", None)
            case _:
                _reject(file, event, f"write its hooks as in {_SHAPE}")
                continue
        for handler in handlers:
            if hook := _hook(file, event, matcher, handler, is_codexs):
                yield hook


def _hook(file: JsonFile, event: str, matcher: Any, handler: dict[str, Any], is_codexs: bool) -> Hook | None:
    kind = handler.get("type", "command")
    if kind != "command":
        fix = f'a {event} hook of the type {kind!r:.40} is not run: only those of the type "command" are'
        file.warn("unsupported", kind if isinstance(kind, str) else event, fix, under=event)
        return None
    if handler.get("shell", "bash") != "bash":
        file.warn("unsupported", "shell", f"a {event} hook is not run: the only shell is bash", under=event)
        return None
    if fault := _fault(matcher, handler):
        _reject(file, event, fault)
        return None
    for key in sorted(handler.keys() - _FIELDS):
        if handler[key]:
            _report_field(file, event, key)
    if event == "SessionStart" and matcher not in ("", "*", ".*") and "startup" not in matcher.lower():
        fix = f"a SessionStart hook for {matcher[:80]!r} is not run: these run only at startup"
        file.warn("unsupported", matcher, fix, under=event)
        return None
    if "ToolUse" in event and _LIKE_A_CONDITION.search(matcher):
        file.warn("matches-nothing", matcher, f"the matcher {matcher[:80]!r} {_NAME_ALONE}", under=event)
    if handler.get("if") and "ToolUse" not in event:
        file.warn("unsupported", "if", f'a {event} hook is not run: "if" is only for the events of tools', under=event)
        return None
    home = file.home
    return Hook(
        event=cast(HookEvent, event),
        command=handler["command"],
        args=handler.get("args"),
        matcher=matcher,
        condition=handler.get("if", ""),
        timeout=handler.get("timeout", 30 if event == "UserPromptSubmit" else 600),
        is_advisory=bool(handler.get("async") or handler.get("asyncRewake")),
        reads_patches=is_codexs or ("apply_patch" in matcher and not _CLAUDES_EDITS.search(matcher)),
        scope=home.scope,
        plugin_root=home.plugin_root,
        root=home.root,
        source=home.source,
        line=file.line_of(handler["command"], file.line_of(event)),
    )


def _reject(file: JsonFile, event: str, why: str) -> None:
    file.reject(event, f"a {event} hook is not run: {why}", is_guard=file.home.trusted and event in GUARD_EVENTS)


def _fault(matcher: object, handler: dict[str, Any]) -> str | None:
    command, timeout = handler.get("command"), handler.get("timeout", 1)
    if not isinstance(command, str) or not command.strip():
        return 'give it a "command"'
    if not is_strings(handler.get("args", [])):
        return '"args" is a list of strings'
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        return '"timeout" is a number of seconds, above 0'
    if not isinstance(matcher, str) or not isinstance(handler.get("if", ""), str):
        return '"matcher" and "if" are strings'
    try:
        re.compile("" if matcher == "*" else matcher)
        split_rule(handler.get("if") or "*")
    except (re.error, OverflowError, RecursionError) as error:
        advice = f", and {_NAME_ALONE}" if _LIKE_A_RULE.match(matcher) else ""
        return f"its matcher {matcher[:80]!r} is not a regular expression ({error}){advice}"
    except ValueError as error:
        return str(error)
    return None


def _report_field(file: JsonFile, event: str, key: str) -> None:
    if not is_remark(key):
        why = _WHY_NOT_FIELD.get(key, "the hook runs without it")
        file.warn("unsupported", key, f"{key[:80]!r} of a {event} hook is not applied: {why}", under=event)
