"""What all artifacts have in common, and the two that have names: skills and agents."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from functools import cached_property
from operator import not_
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_json

from resolvers.inline import commands_in
from resolvers.secrets import without_credentials

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    from resolvers.sources.tree import Tree

WRITING_TOOLS = ("write", "edit", "bash")
"""What `readonly: true` adds to an agent's `disallowed_tools`."""
PLUGIN_ROOT = "${CLAUDE_PLUGIN_ROOT}"


class Access:
    """How to reach a remote skill's files. It holds credentials, so it is never shown, and a pickled one is blank.

    `folder` is the skill's path in the source, unless the source is that folder. `files_digest` is what
    `bundle.digest` gives, if reading the source has told that already. `far_tree` opens a remote workspace.
    """

    def __init__(
        self,
        source: "str | Traversable | None" = None,
        options: Mapping[str, object] | None = None,
        folder: str | None = None,
        files_digest: str | None = None,
        far_tree: "Callable[[], Tree] | None" = None,
    ) -> None:
        self.source = source
        self.options = options
        self.folder = folder
        self.files_digest = files_digest
        self.far_tree = far_tree

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Without this, copying would blank it as pickling does.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Access)  # A skill equals its restored copy, which has no access.

    def __hash__(self) -> int:
        return hash(Access)


class Lines:
    """Where an artifact's fields are in its file."""

    def __init__(self, by_key: Mapping[str, int] | None = None) -> None:
        self._by_key = by_key or {}
        self.are_known = bool(by_key)
        """Whether the artifact was parsed from a file's text."""

    def of(self, key: str) -> int:
        """The line of a field, by any spelling of its key. It is 1 if that is not known."""
        return self._by_key.get(plain_key(key), 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lines)  # They are not stored, and an artifact equals its restored copy.

    def __hash__(self) -> int:
        return hash(Lines)


def plain_key(key: str) -> str:
    """A key of frontmatter in lower case, without hyphens, underscores or spaces."""
    return key.lower().replace("-", "").replace("_", "").replace(" ", "")


class Artifact(BaseModel):
    """Frozen text and its `source`: a file path, a URL, or "code"."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    source: str = "code"

    @property
    def digest(self) -> str:
        """The SHA-256 of `model_dump_json()`, computed once."""
        return self._digest

    @cached_property
    def _digest(self) -> str:  # Under a public name, `dict(artifact)` would list it among the fields.
        return hashlib.sha256(to_json(self)).hexdigest()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, with a digest of its own."""
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("_digest", None)
        return copy


class Named(Artifact):
    """An artifact that a later source can replace. `tools` is None when absent, which is neither () nor ("*",)."""

    name: str = Field(min_length=1)
    description: str
    scope: str = ""
    tools: tuple[str, ...] | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    # A field that has `exclude_if` is stored only when it is used, so that adding it has changed no digest.
    plugin_root: str = Field(default="", exclude_if=not_)
    """The folder of the plugin that it comes from."""
    lines: SkipJsonSchema[Lines] = Field(default=Lines(), exclude=True, repr=False)

    @property
    def key(self) -> str:
        """`scope:name`, or the name alone at the top of a source."""
        return f"{self.scope}:{self.name}" if self.scope else self.name

    @property
    def content_digest(self) -> str:
        """As `digest`, but the same wherever the artifact is kept. For bundled files, see `bundle.digest`."""
        content = self.model_dump_json(exclude={"source", "dir", "plugin_root", "trusted"})
        if self.plugin_root:  # An agent's prompt has it filled in.
            content = content.replace(to_json(self.plugin_root).decode()[1:-1], PLUGIN_ROOT)
        return hashlib.sha256(content.encode()).hexdigest()

    def __hash__(self) -> int:
        return hash((self.source, self.key))  # Pydantic's own would fail on the dicts.


class Skill(Named):
    """Know-how that a model loads by name. `dir` is its folder, `code` the text of a trusted `impl.py`.

    One that has no folder may carry its `files`, by relative path.
    """

    body: str
    applies_to: tuple[str, ...] = ()
    disable_model_invocation: bool = False
    license: str | None = None
    compatibility: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    dir: str | None = None
    code: str | None = None
    files: dict[str, str | bytes] = Field(default_factory=dict, exclude_if=not_, repr=False)
    user_invocable: bool = Field(default=True, exclude_if=bool)
    argument_hint: str = Field(default="", exclude_if=not_)
    arguments: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The names of its arguments, in order."""
    paths: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Globs. The model is told of the skill once a tool touches a file that matches one."""
    disallowed_tools: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Tools, or rules such as `Bash(rm *)`, that are refused for the rest of a run that loads it."""
    fork: bool = Field(default=False, exclude_if=not_)
    """Whether a sub-agent carries it out: the one named by `agent`, on the host's model named by `model`."""
    agent: str = Field(default="", exclude_if=not_)
    model: str = Field(default="", exclude_if=not_)
    trusted: bool = Field(default=False, exclude_if=not_)
    """Whether its `commands` may run."""
    functions: tuple[Any, ...] = Field(default=(), exclude=True)
    access: SkipJsonSchema[Access] = Field(default=Access(), exclude=True, repr=False)

    @property
    def commands(self) -> tuple[str, ...]:
        """The inline shell in its body."""
        found = commands_in(self.body)
        return tuple(command.script for command in found) if found else ()

    @field_serializer("files", when_used="json")
    def _store_files(self, files: dict[str, str | bytes]) -> dict[str, str | dict[str, str]]:
        """Sorted, so that the digest does not depend on the order of a database's rows."""
        return {name: _stored(files[name]) for name in sorted(files)}

    @field_validator("files", mode="before")
    @classmethod
    def _restore_files(cls, files: object) -> object:
        if not isinstance(files, Mapping):
            return files
        return {name: _restored(content) for name, content in files.items()}

    def model_post_init(self, context: object) -> None:
        """A URL that the host gives as `dir` may hold credentials, which must not be stored with the skill."""
        if self.files and self.dir is not None:
            raise ValueError("a skill's files are either in its dir= or in files=: give one of the two")
        if self.source != "code" or self.dir is None or "://" not in self.dir:
            return
        shown = without_credentials(self.dir)
        if shown != self.dir:
            lend(self, Access(self.dir))
            object.__setattr__(self, "dir", shown)


def _stored(content: str | bytes) -> str | dict[str, str]:
    """Bytes that are text stay readable, so that an API key in them is redacted like any other."""
    if isinstance(content, str):
        return content
    try:
        return {"utf8": content.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(content).decode()}


def _restored(content: object) -> object:
    match content:
        case {"utf8": str(text)}:
            return text.encode()
        case {"base64": str(text)}:
            return b64decode(text)
        case bytearray() | memoryview():  # As database drivers give a blob.
            return bytes(content)
    return content


def lend(skill: Skill, access: Access) -> None:
    """Let a skill read its remote files. This changes neither its digest nor what it equals, so it may be frozen."""
    object.__setattr__(skill, "access", access)


class AgentDef(Named):
    """An agent to delegate to, or to run as."""

    prompt: str
    model: str | None = None
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] | None = None
    agents: tuple[str, ...] | None = Field(default=None, exclude_if=lambda agents: agents is None)
    """The only agents that it may delegate to."""
    disable_model_invocation: bool = Field(default=False, exclude_if=not_)
    """Whether it is offered only to agents that name it."""
