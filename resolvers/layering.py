"""How sources combine: a later one replaces a name, and all instructions apply."""

import inspect
import logging
from collections.abc import AsyncIterable, Awaitable, Coroutine, ItemsView, Iterable, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, Protocol, TypeGuard, TypeVar, runtime_checkable

from resolvers.artifacts import AgentDef, Artifact, Named, Skill
from resolvers.checks import check
from resolvers.diagnostics import Diagnostic, UnknownName
from resolvers.instructions import Instructions, each_once
from resolvers.sources.layers import expanded

T = TypeVar("T", bound=Named)
A = TypeVar("A", bound=Artifact)
A_co = TypeVar("A_co", bound=Artifact, covariant=True)

log = logging.getLogger("resolvers")
log.addHandler(logging.NullHandler())


@runtime_checkable
class Resolver(Protocol[A_co]):
    """A source of one kind of artifact."""

    def resolve(self, workdir: Path) -> Iterable[A_co | Diagnostic]:
        """The artifacts as they are now, and a diagnostic for each bad file. Raises `SourceError` if unreachable."""


class AsyncResolver(Protocol[A_co]):
    """A source whose `resolve` is an `async def`. A harness awaits it in `open`; `layer` and `gather` cannot."""

    def resolve(self, workdir: Path) -> Awaitable[Iterable[A_co | Diagnostic]] | AsyncIterable[A_co | Diagnostic]:
        """As `Resolver.resolve`. It returns the items, or yields them."""


def is_async(resolver: object) -> TypeGuard[AsyncResolver[Any]]:
    """Whether the resolver's `resolve` is an `async def`."""
    resolve = getattr(resolver, "resolve", None)
    return inspect.iscoroutinefunction(resolve) or inspect.isasyncgenfunction(resolve)


@runtime_checkable
class LocalResolver(Protocol):
    """A source that may be on the local disk, where tools ask a person before they change it."""

    def local_root(self, workdir: Path) -> Path | None:
        """The real path of the source's folder or file, whether or not it exists yet. None if it is not local."""


@dataclass(frozen=True)
class OneKindResolver(Generic[A]):
    """A built-in resolver. It declares its kind, so that one in the wrong list is an error even while it is empty."""

    kind: type[A]


class Catalog(Mapping[str, T]):
    """Skills or agents by key. A later item replaces an earlier one whole, and takes its position."""

    def __init__(self, items: Iterable[T] = (), diagnostics: Iterable[Diagnostic] = ()) -> None:
        self._items: dict[str, T] = {}
        self._replaced: dict[str, tuple[T, ...]] = {}
        self._diagnostics = tuple(diagnostics)
        for item in items:
            key = item.key
            if key in self._items:
                self._note_replacement(key, item)
            self._items[key] = item

    def _note_replacement(self, key: str, winner: T) -> None:
        earlier = (*self._replaced.pop(key, ()), self._items[key])
        # One file reached twice, as when .claude/skills links to .agents/skills, does not replace itself.
        losers = tuple(item for item in earlier if item.source != winner.source or item.source == "code")
        if losers:
            self._replaced[key] = losers

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What was wrong in the sources."""
        return self._diagnostics

    @property
    def replaced(self) -> Mapping[str, tuple[T, ...]]:
        """The losers of each contested key, lowest first."""
        return MappingProxyType(self._replaced)

    def find(self, name: str) -> T:
        """The artifact with this key, or the only one with this bare name. Raises `UnknownName`."""
        if name in self._items:
            return self._items[name]
        keys = [key for key, item in self._items.items() if item.name == name]
        if len(keys) == 1:
            return self._items[keys[0]]
        if keys:
            raise UnknownName(f"{name!r} is ambiguous: use one of {_quoted(keys[:20])}")
        shortened = name[:200]
        raise UnknownName(f"nothing is named {shortened!r}: {self._suggestions(shortened)}")

    def _suggestions(self, name: str) -> str:
        from difflib import get_close_matches

        if not self._items:
            return "there are none"
        keys = {spelling.lower(): key for key, item in self._items.items() for spelling in (item.name, key)}
        near = [keys[spelling] for spelling in get_close_matches(name.lower(), keys, n=5, cutoff=0.5)]
        if near:
            return f"the nearest are {_quoted(dict.fromkeys(near))}"
        return f"the names include {_quoted(list(self)[:10])}"

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def values(self) -> ValuesView[T]:
        return self._items.values()

    def items(self) -> ItemsView[str, T]:
        return self._items.items()

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"Catalog({list(self)})"


def layer(resolvers: Iterable[Resolver[T]], workdir: Path, kind: type[T] | None = None) -> Catalog[T]:
    """Resolve skill or agent sources, lowest first. Given `kind`, an artifact of any other is a TypeError."""
    reading = _Reading(workdir, kind or Named)
    items: list[T] = []
    for resolver in expanded(_checked(resolvers), workdir):
        firsts: dict[str, T] = {}
        for item in reading.artifacts_of(resolver):
            is_usable, diagnostics = check(item)
            reading.diagnostics += diagnostics
            if not is_usable:
                continue
            first = firsts.setdefault(item.key, item)
            if first is not item:
                fix = f"rename or remove it: {first.source} already defines {item.key!r}, and stays"
                reading.diagnostics.append(Diagnostic("duplicate-name", item.source, 1, fix))
        items += firsts.values()
    return Catalog(items, logged(reading.diagnostics))


def gather(
    resolvers: Iterable[Resolver[Instructions]], workdir: Path
) -> tuple[tuple[Instructions, ...], tuple[Diagnostic, ...]]:
    """Resolve instruction sources in order. A file is included once, or once for each nested folder that uses it."""
    reading = _Reading(workdir, Instructions)
    found = []
    for resolver in expanded(_checked(resolvers), workdir):
        found += [_with_relative_dir(item, workdir) for item in reading.artifacts_of(resolver)]
    return tuple(each_once(found)), logged(reading.diagnostics)


def resolved(resolver: Resolver[A], workdir: Path, kind: type[A]) -> tuple[list[A], list[Diagnostic]]:
    """What one source yields, all of which must be of this kind."""
    reading = _Reading(workdir, kind)
    return list(reading.artifacts_of(resolver)), reading.diagnostics


class _Reading:
    """Resolves a list of sources that must all be of one kind. `Named` becomes whichever of its kinds comes first."""

    def __init__(self, workdir: Path, kind: type[Artifact]) -> None:
        self._workdir = Path(workdir)
        self._kind = kind
        self.diagnostics: list[Diagnostic] = []

    def artifacts_of(self, resolver: Resolver[A]) -> Iterator[A]:
        if isinstance(resolver, OneKindResolver):
            self._check_kind(resolver, resolver.kind)
        for item in _not_to_be_awaited(resolver, resolver.resolve(self._workdir)):
            if isinstance(item, Diagnostic):
                self.diagnostics.append(item)
            else:
                self._check_kind(resolver, type(item))
                yield item

    def _check_kind(self, resolver: Resolver[Any], given: type) -> None:
        if given is self._kind:
            return
        if not issubclass(given, self._kind):
            wanted = "Skill or AgentDef" if self._kind is Named else self._kind.__name__
            raise TypeError(f"{resolver!r} gives {given.__name__}, not {wanted}: move it to the list for its kind")
        if self._kind is Named:
            self._kind = Skill if issubclass(given, Skill) else AgentDef


def _not_to_be_awaited(resolver: Resolver[A], items: Iterable[A | Diagnostic]) -> Iterable[A | Diagnostic]:
    if isinstance(items, Iterable) or not isinstance(items, Awaitable | AsyncIterable):
        return items
    if isinstance(items, Coroutine):
        items.close()
    raise TypeError(
        f"what {type(resolver).__name__}.resolve returns has to be awaited: "
        "declare it with `async def`, and build with `await harness.open(...)`"
    )


def _checked(resolvers: Iterable[Resolver[A]]) -> list[Resolver[A]]:
    if isinstance(resolvers, str | Artifact) or not isinstance(resolvers, Iterable):
        raise TypeError(f"expected a list of resolvers, not one {type(resolvers).__name__}: as in [fs.skills(path)]")
    listed = list(resolvers)
    for resolver in listed:
        if isinstance(resolver, Path) or not isinstance(resolver, Resolver):  # A Path has a resolve() of its own.
            raise TypeError(
                f"expected a resolver, not {type(resolver).__name__}: wrap a path as in fs.skills(path), "
                "wrap an artifact as in code.skills(skill), and unpack a list as in *fs.standard_skills()"
            )
    return listed


def _with_relative_dir(item: Instructions, workdir: Path) -> Instructions:
    if not item.dir:
        return item
    folder = Path(item.dir)
    base = Path(workdir).absolute()
    if not folder.is_relative_to(base):
        return item
    return item.model_copy(update={"dir": folder.relative_to(base).as_posix()})


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def logged(diagnostics: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    unique = tuple(dict.fromkeys(diagnostics))
    for diagnostic in unique:
        log.log(logging.INFO if diagnostic.spec else logging.WARNING, "%s", diagnostic)
    return unique
