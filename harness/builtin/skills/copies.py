"""The copies of skills that were made on this machine, so that their scripts could run."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from durable import Store, in_thread
from resolvers import bundle


@asynccontextmanager
async def removed_with_their_skills(store: Store) -> AsyncIterator[None]:
    """Remove the copies of the skills that leave the store during the block. Other stores may use the rest."""
    before = await _recorded(store, await in_thread(_digests_of_copies))
    try:
        yield
    finally:
        for digest in before - await _recorded(store, list(before)):
            await in_thread(shutil.rmtree, bundle.cache_dir() / digest, ignore_errors=True)


def _digests_of_copies() -> list[str]:
    return [folder.name for folder in bundle.cache_dir().glob("*")]


async def _recorded(store: Store, digests: Sequence[str]) -> set[str]:
    return {digest for digest in digests if await store.load_blobs([digest])}
