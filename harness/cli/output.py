"""Plain output. All of it passes through `safe`, so no file, id or model can send the terminal a command."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from resolvers import Diagnostic

# Exit codes.
FAILED = 1
USAGE = 2
PAUSED = 3
LIMIT = 4
BUSY = 5
CANCELLED = 130

_WIDEST_COLUMN = 48

# Control characters but for tab and line ends, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")


def safe(text: str) -> str:
    """The text, with whatever a terminal would obey spelt out."""
    return _UNSAFE.sub(lambda found: spelt_out(found.group()), text)


def spelt_out(character: str) -> str:
    """The character as Python would write it inside a string."""
    return character.encode("unicode_escape").decode()


def line(text: str, width: int | None = None) -> str:
    """Safe text on one line, cut to `width`."""
    text = " ".join(safe(text).split())
    if width is None or len(text) <= width:
        return text
    return text[: width - 1] + "…"


def short_path(path: str) -> str:
    """From the current folder, if it is below that."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def finding(item: "Diagnostic") -> str:
    return str(replace(item, source=short_path(item.source), code=f"{item.severity}: {item.code}"))


def say(text: str = "") -> None:
    click.echo(safe(text))


def note(text: str) -> None:
    click.echo(safe(text), err=True)


class SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


def log_to_stderr() -> None:
    """Nobody watches a service's runs, so its warnings are all that tells of trouble. An app's own set-up stays."""
    handler = logging.StreamHandler()
    handler.setFormatter(SafeFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])


def table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Aligned columns, a row a line, with nothing cut: ids and paths are there to be copied."""
    cells = [[_cell(text) for text in row] for row in rows]
    if not cells:
        return
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(indent + "  ".join(padded).rstrip())
    say("\n".join(lines))


def _cell(text: str) -> str:
    return safe(text).replace("\r", r"\r").replace("\n", r"\n")


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=_plain))


def _plain(value: object) -> object:
    """What JSON has no form for. A file's bytes and a provider's own form of a reply are left out."""
    from durable import Entry

    if not is_dataclass(value):
        return str(value)
    data = {field.name: getattr(value, field.name) for field in fields(value) if field.repr and field.name != "native"}
    if isinstance(value, Entry):
        return {"type": value.type, **data}
    return data
