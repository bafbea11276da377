"""The scratch folder of one trial."""

import os
from pathlib import Path

from resolvers import Skill, bundle
from resolvers.evals import Case

_MOST_FILES = 20
_SHOWN_CHARS = 10_000
_MOST_BYTES = 32_000_000


class Scratch:
    """Making one puts the case's files in the folder. All of it blocks."""

    def __init__(self, folder: str, skill: Skill, case: Case) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._inputs = {place: bundle.read(skill, file) for place, file in case.files.items()}
        for place, data in self._inputs.items():
            (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / place).write_bytes(data)

    def has(self, name: str) -> bool:
        """A link that the agent has made to somewhere else is no file of its own, and is never read."""
        path = Path(os.path.realpath(self.folder / name))
        return path.is_relative_to(self.folder) and os.path.isfile(path)

    def text_of(self, name: str) -> str | None:
        data = self._bytes_of(name)
        return None if data is None else data.decode("utf-8-sig", errors="replace")

    def written(self) -> dict[str, str]:
        """The start of each file that is new or has changed, those nearest to the top first."""
        names = [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*")]
        found: dict[str, str] = {}
        for name in sorted(names, key=lambda name: (name.count("/"), name)):
            data = self._bytes_of(name)
            if data is not None and data != self._inputs.get(name):
                found[name] = _start_of(data)
            if len(found) == _MOST_FILES:
                break
        return found

    def _bytes_of(self, name: str) -> bytes | None:
        if not self.has(name):
            return None
        try:
            with (self.folder / name).open("rb") as file:
                return file.read(_MOST_BYTES)
        except OSError:
            return None


def _start_of(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return f"[{len(data):,} bytes that are not text]"
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}\n[cut here, of {len(text):,} characters]"
