"""Putting names and contents into a script, so that they stay data whatever they hold."""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path

_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


def word(text: str | Path) -> str:
    """One word of a script. A name's bytes that are not UTF-8 are spelt in octal, since a script is text."""
    text = os.fspath(text)
    if "\0" in text:
        raise ValueError("embedded null byte")
    os.fsencode(text)  # It raises for a surrogate that stands for no byte.
    return _NOT_UTF8.sub(_in_octal, "'" + text.replace("'", "'\\''") + "'")


def words(texts: Iterable[str | Path]) -> str:
    return " ".join(map(word, texts))


def printing(data: bytes) -> str:
    """A pipeline that prints these bytes."""
    return f"printf '%s\\n' '{base64.b64encode(data).decode()}' | base64 -d"


def _in_octal(found: re.Match[str]) -> str:
    escapes = "".join(f"\\{byte:o}" for byte in os.fsencode(found[0]))
    return f"'\"$(printf '{escapes}')\"'"
