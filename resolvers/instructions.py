"""Standing rules, and when each applies."""

import posixpath
from pathlib import PurePath

from pydantic import Field, field_validator

from resolvers.artifacts import Artifact


class Instructions(Artifact):
    """Standing rules. `dir` is the folder that they govern, relative to the workdir; None means everywhere."""

    content: str
    dir: str | None = None
    imported_by: str | None = Field(default=None, exclude=True)
    """The `source` of the instructions whose `@path` brought these in. It is not stored, nor part of the digest."""

    @field_validator("dir", mode="before")
    @classmethod
    def _normalise(cls, value: object) -> object:
        if isinstance(value, PurePath):
            value = value.as_posix()
        if isinstance(value, str):
            return posixpath.normpath(value)
        return value

    @property
    def nested(self) -> bool:
        """Whether `dir` is strictly below the workdir, which keeps these rules out of the prompt."""
        if self.dir is None:
            return False
        first, _, _ = self.dir.partition("/")
        return first not in ("", ".", "..")
