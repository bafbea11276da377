"""How sources combine: a later one replaces a name, and all instructions apply."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Protocol, TypeVar, runtime_checkable

from resolvers.artifacts import AgentDef, Artifact, Instructions, Named, Skill
from resolvers.diagnostics import Diagnostic, UnknownName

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


@runtime_checkable
class LocalResolver(Protocol):
    """A source that may be on the local disk, where tools ask a person before they change it."""

    def local_root(self, workdir: Path) -> Path | None:
        """The real path of the source's folder or file, whether or not it exists yet. None if it is not local."""


class Catalog(Mapping[str, T]):
    """Skills or agents by key. A later item replaces an earlier one whole, and takes its position."""

    def __init__(self, items: Iterable[T] = (), diagnostics: Iterable[Diagnostic] = ()) -> None:
        self._items: dict[str, T] = {}
        self._replaced: dict[str, tuple[T, ...]] = {}
        for item in items:
            key = item.key
            if key in self._items:
                # One file reached twice, as when .claude/skills links to .agents/skills, does not replace itself.
                losers = (*self._replaced.pop(key, ()), self._items[key])
                if losers := tuple(old for old in losers if old.source != item.source or old.source == "code"):
                    self._replaced[key] = losers
            self._items[key] = item
        self._diagnostics = tuple(diagnostics)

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
            raise UnknownName(f"{name!r} is ambiguous: use one of {', '.join(map(repr, keys[:20]))}")
        from difflib import get_close_matches

        spellings = {text.lower(): key for key, item in self._items.items() for text in (item.name, key)}
        near = dict.fromkeys(spellings[text] for text in get_close_matches(name[:200].lower(), spellings, 5, 0.5))
        hint = "the nearest are" if near else "the names include" if self else "there are none"
        names = ", ".join(map(repr, near or list(self)[:10]))
        raise UnknownName(f"nothing is named {name[:200]!r}: {hint} {names}".rstrip())

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"Catalog({list(self)})"


def layer(resolvers: Iterable[Resolver[T]], workdir: Path, kind: type[T] | None = None) -> Catalog[T]:
    """Resolve skill or agent sources, lowest first. Given `kind`, an artifact of any other is a TypeError."""
    items: list[T] = []
    diagnostics: list[Diagnostic] = []
    for resolver in _checked(resolvers):
        declared = getattr(resolver, "kind", None)
        if kind is None and declared in (Skill, AgentDef):
            kind = declared
        firsts: dict[str, T] = {}
        for item in _resolve(resolver, workdir, kind or Named, diagnostics):
            kind = kind or (Skill if isinstance(item, Skill) else AgentDef)  # type: ignore[assignment]
            first = firsts.setdefault(item.key, item)
            if first is not item:
                fix = f"rename or remove it: {first.source} already defines {item.key!r}, and stays"
                diagnostics.append(Diagnostic("duplicate-name", item.source, 1, fix))
        items += firsts.values()
    return Catalog(items, _logged(diagnostics))


def gather(
    resolvers: Iterable[Resolver[Instructions]], workdir: Path
) -> tuple[tuple[Instructions, ...], tuple[Diagnostic, ...]]:
    """Resolve instruction sources in order. A file is included once, or once for each nested folder that uses it."""
    diagnostics: list[Diagnostic] = []
    found: list[Instructions] = [
        _relative(item, workdir)
        for resolver in _checked(resolvers)
        for item in _resolve(resolver, workdir, Instructions, diagnostics)
    ]
    in_prompt = {(item.source, item.content) for item in found if not item.nested}
    kept: dict[object, Instructions] = {}
    for position, item in enumerate(found):
        if item.source == "code":
            kept[position] = item
        elif not (item.nested and (item.source, item.content) in in_prompt):
            kept.setdefault((item.source, item.content, item.nested and item.dir), item)
    return tuple(kept.values()), _logged(diagnostics)


def _relative(item: Instructions, workdir: Path) -> Instructions:
    if item.dir and (folder := Path(item.dir)).is_relative_to(workdir := Path(workdir).absolute()):
        return item.model_copy(update={"dir": folder.relative_to(workdir).as_posix()})
    return item


def _checked(resolvers: Iterable[Resolver[A]]) -> list[Resolver[A]]:
    if isinstance(resolvers, str | Artifact) or not isinstance(resolvers, Iterable):
        raise TypeError(f"expected a list of resolvers, not one {type(resolvers).__name__}: as in [fs.skills(path)]")
    listed = list(resolvers)
    for resolver in listed:
        if isinstance(resolver, Path) or not hasattr(resolver, "resolve"):  # A Path has a resolve() of its own.
            raise TypeError(
                f"expected a resolver, not {type(resolver).__name__}: wrap a path as in fs.skills(path), "
                "wrap an artifact as in code.skills(skill), and unpack a list as in *fs.standard_skills()"
            )
    return listed


def _resolve(resolver: Resolver[A], workdir: Path, kind: type[Artifact], diagnostics: list[Diagnostic]) -> Iterator[A]:
    def check(given: type) -> None:
        if not issubclass(given, kind):
            wanted = "Skill or AgentDef" if kind is Named else kind.__name__
            raise TypeError(f"{resolver!r} gives {given.__name__}, not {wanted}: move it to the list for its kind")

    if isinstance(declared := getattr(resolver, "kind", None), type):
        check(declared)
    for item in resolver.resolve(Path(workdir)):
        if isinstance(item, Diagnostic):
            diagnostics.append(item)
            continue
        if type(item) is not kind:
            check(type(item))
        yield item


def _logged(diagnostics: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    unique = tuple(dict.fromkeys(diagnostics))
    for diagnostic in unique:
        log.log(logging.INFO if diagnostic.spec else logging.WARNING, "%s", diagnostic)
    return unique
