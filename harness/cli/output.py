"""Plain output. All of it passes through `safe`, so no file, id or model can send the terminal a command."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass

import click

FAILED, USAGE, PAUSED, LIMIT, BUSY, CANCELLED = 1, 2, 3, 4, 5, 130

# Control characters but for tab and line ends, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")


def safe(text: str) -> str:
    """The text, with whatever a terminal would obey spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def line(text: str, width: int | None = None) -> str:
    """Safe text on one line, cut to `width`."""
    text = " ".join(safe(text).split())
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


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
    cells = [[safe(cell).replace("\r", r"\r").replace("\n", r"\n") for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    if cells:
        say("\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=_plain))


def _plain(value: object) -> object:
    if is_dataclass(value):
        kind = {"type": value.type} if hasattr(value, "type") else {}
        return kind | {f.name: getattr(value, f.name) for f in fields(value) if f.repr and f.name != "native"}
    return str(value)
