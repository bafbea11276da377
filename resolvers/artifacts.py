"""The three things that a build compiles."""

import hashlib
import posixpath
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator


class Artifact(BaseModel):
    """Frozen text and its `source`: a file path, a URL, or "code"."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    source: str = "code"

    @property
    def digest(self) -> str:
        """The SHA-256 of `model_dump_json()`, computed once."""
        # Beside the fields, not a private attribute, which would take part in equality.
        if "_digest" not in self.__dict__:
            self.__dict__["_digest"] = hashlib.sha256(self.model_dump_json().encode()).hexdigest()
        return str(self.__dict__["_digest"])

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, with a digest of its own."""
        copy = super().model_copy(update=update, deep=deep)
        copy.__dict__.pop("_digest", None)
        return copy


class Named(Artifact):
    """An artifact that a later source can replace. `tools` is None when absent, which is neither () nor ("*",)."""

    name: str = Field(min_length=1)
    description: str
    scope: str = ""
    tools: tuple[str, ...] | None = None
    extra: dict[str, Any] = Field(default_factory=dict)

    @property
    def key(self) -> str:
        """`scope:name`, or the name alone at the top of a source."""
        return f"{self.scope}:{self.name}" if self.scope else self.name

    def __hash__(self) -> int:
        return hash((self.source, self.key))  # Pydantic's own would fail on the dicts.


class Skill(Named):
    """Know-how that a model loads by name. `dir` is its folder, `code` the text of a trusted `impl.py`."""

    body: str
    applies_to: tuple[str, ...] = ()
    disable_model_invocation: bool = False
    license: str | None = None
    compatibility: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    dir: str | None = None
    code: str | None = None
    functions: tuple[Any, ...] = Field(default=(), exclude=True)


class AgentDef(Named):
    """An agent to delegate to, or to run as."""

    prompt: str
    model: str | None = None
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] | None = None


class Instructions(Artifact):
    """Standing rules. `dir` is the folder that they govern, relative to the workdir; None means everywhere."""

    content: str
    dir: str | None = None

    @field_validator("dir", mode="before")
    @classmethod
    def _normalise(cls, value: object) -> object:
        value = value.as_posix() if hasattr(value, "as_posix") else value
        return posixpath.normpath(value) if isinstance(value, str) else value

    @property
    def nested(self) -> bool:
        """Whether `dir` is strictly below the workdir, which keeps these rules out of the prompt."""
        return self.dir is not None and self.dir.partition("/")[0] not in ("", ".", "..")
