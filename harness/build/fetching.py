"""Awaiting the async resolvers, so that the rest of a build is plain code."""

import asyncio
from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from durable import UsageError, in_thread
from harness.build.reading import Unreachable
from harness.options import SOURCE_OPTIONS, Options
from harness.workdir.loading import SourceScreen
from harness.workdir.remote_sources import RemoteSources, reading_from
from harness.workdir.screen import policies_among
from resolvers import AsyncResolver, LocalResolver, SourceError, is_async, screening


@dataclass(frozen=True, repr=False)
class _Fetched:
    """Stands in for an async resolver, with what that yielded."""

    original: AsyncResolver[Any]
    items: tuple[Any, ...]

    def resolve(self, workdir: Path) -> tuple[Any, ...]:
        return self.items

    def local_root(self, workdir: Path) -> Path | None:
        return self.original.local_root(workdir) if isinstance(self.original, LocalResolver) else None

    def __repr__(self) -> str:
        return repr(self.original)


async def fetch_sources(options: Options, workdir: Path, remote: RemoteSources | None) -> Options:
    """The options with each async resolver replaced by what it yields now. They are awaited side by side."""
    listed: dict[int, tuple[AsyncResolver[Any], str]] = {}  # By identity, so one that is listed twice is asked once.
    for name in SOURCE_OPTIONS:
        listed |= {id(source): (source, name) for source in getattr(options, name) if is_async(source)}
    if not listed:
        return options
    screen = await in_thread(SourceScreen, workdir, policies_among(options.middleware), remote)
    base = options.sources_in or workdir
    with reading_from(remote):
        tasks = [asyncio.create_task(_fetch(source, name, base, screen)) for source, name in listed.values()]
    try:
        fetched = dict(zip(listed, await asyncio.gather(*tasks), strict=True))
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
    changes: dict[str, Any] = {}
    for name in SOURCE_OPTIONS:
        changes[name] = tuple(fetched.get(id(source), source) for source in getattr(options, name))
    return replace(options, **changes)


async def _fetch(source: AsyncResolver[Any], option: str, workdir: Path, screen: SourceScreen) -> _Fetched:
    """The host's rules also bind a file resolver that this one calls."""
    try:
        with screening(screen.by_rules if option in ("skills", "agents") else screen.by_rules_and_hard_links):
            return _Fetched(source, await _items_of(source, workdir))
    except SourceError as error:
        raise Unreachable(*error.args) from None


async def _items_of(source: AsyncResolver[Any], workdir: Path) -> tuple[Any, ...]:
    answer = source.resolve(workdir)
    items = answer if isinstance(answer, AsyncIterable) else await answer
    if isinstance(items, AsyncIterable):
        return tuple([item async for item in items])
    if not isinstance(items, Iterable):
        raise UsageError(f"{type(source).__name__}.resolve returned {items!r:.60}: return a list, or yield each item")
    return tuple(items)
