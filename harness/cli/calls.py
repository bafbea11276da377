"""How a tool call reads."""

import json
import re
import time
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path

from rich.text import Text

from durable import Handle, Json, Log, Pending, ToolCall, ToolResult
from harness import Options
from harness.cli.output import line, spelt_out
from harness.viewer import askers
from harness.workdir import is_only_about_changing, preview

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_NOT_COMPARED = " (what the file holds now is not shown)"


def title(name: str, arguments: Mapping[str, Json]) -> str:
    """The call in one short line."""
    shown = list(arguments.values())
    if name in ("edit", "write") and "path" in arguments:
        shown = [arguments["path"]]
    elif name == "shell" and "command" in arguments:
        shown = [arguments["command"], *(["(as a job)"] if arguments.get("background") is True else [])]
    return line(f"{name} {' '.join(map(_text, shown))}", 100)


def wait(pending: Pending) -> str:
    """What a call waits for and until when, if that is not a person."""
    what = title(pending.name, pending.arguments)
    until = "" if pending.until is None else f" until {time.strftime('%F %T', time.localtime(pending.until))}"
    if pending.kind == "time":
        return f"{what} sleeps{until}"
    return f'{what} waits for the signal "{line(pending.reason)}"{until}'


def request(pending: Pending, session: Handle, log: Log, workdir: Path, options: Options) -> Text:
    """All that a person is asked to decide on, with nothing cut. A change is compared with the file that is there."""
    question = pending.reason
    if not question.startswith(f"{pending.name} "):
        question = f"{pending.name}: {question}"
    heading = Text(f"? {exact(question)}", "bold yellow")
    if agents := askers(session, log, pending).wait():
        heading.append(f" (asked by the sub-agent {line(' › '.join(agents))})")
    arguments = {key: value for key, value in pending.arguments.items() if value != pending.reason}
    if not arguments:
        return heading
    current: str | None = ""
    # The question of a write says if the file may not be read. That of an edit can be about reading in any words.
    if pending.name == "write" or (pending.name == "edit" and is_only_about_changing(pending)):
        current = preview(pending, workdir, options, log)
    return Text("\n").join([heading, detail(pending.name, arguments, current)])


def before_edit(call: ToolCall, result: ToolResult, workdir: Path, options: Options, log: Log) -> str:
    """The file as it was before an edit that has just been made. Empty if that cannot be told from what it is now."""
    match call.arguments, re.search(r" at line (\d+)\.", result.text):
        case {"old": str(old), "new": str(new)}, re.Match() as where if new:
            stand_in = Pending(result.call_id, call.name, call.arguments, "")
            after = _with_line_feeds(preview(stand_in, workdir, options, log) or "")
            rest = after.split("\n", int(where[1]) - 1)[-1]
            new = _with_line_feeds(new)
            if 0 <= rest.find(new) <= len(rest.partition("\n")[0]):
                return after[: len(after) - len(rest)] + rest.replace(new, old, 1)
    return ""


def detail(name: str, arguments: Mapping[str, Json], current: str | None = "") -> Text:
    """Every argument in full, with an edit or a write as a diff from `current`, which is None if withheld."""
    rest, diff = dict(arguments), []
    match name, arguments:
        case "edit", {"old": str(old), "new": str(new)} if old != new:
            diff = _diff_of_edit(current or "", old, new, is_for_all=arguments.get("all") is True)
            del rest["old"], rest["new"]
        case "write", {"path": str(), "content": str(new)}:
            if current is None:
                diff = [_NOT_COMPARED, *_diff("", new)]
            else:
                diff = _diff(current, new) or [" (no change)"]
            del rest["content"]
    rows = [Text.assemble((f"  {line(key)}: ", "dim"), exact(_text(value))) for key, value in rest.items()]
    return Text("\n").join([*rows, *(Text(f"  {exact(row)}", _STYLES.get(row[0], "")) for row in diff)])


def _diff_of_edit(current: str, old: str, new: str, *, is_for_all: bool) -> list[str]:
    """With the file's own line numbers and context. Where those are not known, it has no numbers."""
    text, wanted = _with_line_feeds(current), _with_line_feeds(old)
    changed = text.replace(wanted, _with_line_feeds(new))
    if wanted and changed != text and (is_for_all or text.count(wanted) == 1):
        return _diff(text, changed)
    return _diff(old, new, context=old.count("\n"))[1:]


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n")


def _diff(old: str, new: str, context: int = 3) -> list[str]:
    if all(text.endswith("\n") for text in (old, new) if text) and "\n" not in (old, new):
        old, new = old.removesuffix("\n"), new.removesuffix("\n")  # No line follows the last line end.
    rows = unified_diff(old.split("\n") if old else [], new.split("\n") if new else [], n=context, lineterm="")
    return [row.removesuffix("\r") for row in rows][2:]


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def exact(text: str) -> str:
    """Invisible characters are spelt out too, and lines indented, so that no value can pass for anything else."""
    return "".join(map(_visible, text)).replace("\n", "\n    ")


def _visible(character: str) -> str:
    if character.isprintable() or character in "\n\t":
        return character
    return spelt_out(character)
