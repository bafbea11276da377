"""How a tool call reads."""

import json
import time
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path

from rich.text import Text

from durable import Json, Log, Pending
from harness import Options
from harness.cli.output import line, spelt_out
from harness.workdir import preview

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_NOT_COMPARED = " (what the file holds now is not shown)"


def title(name: str, arguments: Mapping[str, Json]) -> str:
    """The call in one short line."""
    shown = list(arguments.values())
    if name in ("edit", "write") and "path" in arguments:
        shown = [arguments["path"]]
    return line(f"{name} {' '.join(map(_text, shown))}", 100)


def wait(pending: Pending) -> str:
    """What a call waits for and until when, if that is not a person."""
    what = title(pending.name, pending.arguments)
    until = "" if pending.until is None else f" until {time.strftime('%F %T', time.localtime(pending.until))}"
    if pending.kind == "time":
        return f"{what} sleeps{until}"
    return f'{what} waits for the signal "{line(pending.reason)}"{until}'


def request(pending: Pending, workdir: Path, options: Options, log: Log) -> Text:
    """All that a person is asked to decide on, with nothing cut. A write is compared with the file that is there."""
    question = pending.reason
    if not question.startswith(f"{pending.name} "):
        question = f"{pending.name}: {question}"
    heading = Text(f"? {_exact(question)}", "bold yellow")
    arguments = {key: value for key, value in pending.arguments.items() if value != pending.reason}
    if not arguments:
        return heading
    current = preview(pending, workdir, options, log) if pending.name == "write" else ""
    return Text("\n").join([heading, detail(pending.name, arguments, current)])


def detail(name: str, arguments: Mapping[str, Json], current: str | None = "") -> Text:
    """Every argument in full, an edit as a diff, and a write as one from `current`, which is None if withheld."""
    rest, diff = dict(arguments), []
    match name, arguments:
        case "edit", {"old": str(old), "new": str(new)} if old != new:
            diff = _diff(old, new)
            del rest["old"], rest["new"]
        case "write", {"path": str(), "content": str(new)}:
            if current is None:
                diff = [_NOT_COMPARED, *_diff("", new)]
            else:
                diff = _diff(current, new) or [" (no change)"]
            del rest["content"]
    rows = [Text.assemble((f"  {line(key)}: ", "dim"), _exact(_text(value))) for key, value in rest.items()]
    return Text("\n").join([*rows, *(Text(f"  {_exact(row)}", _STYLES.get(row[0], "")) for row in diff)])


def _diff(old: str, new: str) -> list[str]:
    if all(text.endswith("\n") for text in (old, new) if text) and "\n" not in (old, new):
        old, new = old.removesuffix("\n"), new.removesuffix("\n")  # No line follows the last line end.
    rows = unified_diff(old.split("\n") if old else [], new.split("\n") if new else [], lineterm="")
    return [row.removesuffix("\r") for row in rows][2:]


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _exact(text: str) -> str:
    """Invisible characters are spelt out too, and lines indented, so that no value can pass for anything else."""
    return "".join(map(_visible, text)).replace("\n", "\n    ")


def _visible(character: str) -> str:
    if character.isprintable() or character in "\n\t":
        return character
    return spelt_out(character)
