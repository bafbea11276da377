"""The copies of skills that were made on this machine, so that their scripts could run."""

import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from durable import Handle, Setup, Store, StoreError, in_thread
from harness.manifest import Manifest
from resolvers import bundle


@asynccontextmanager
async def removed_with_their_skills(store: Store, session: Handle | None = None) -> AsyncIterator[None]:
    """Remove the copies of the skills that leave the store during the block. Other stores may use the rest.

    With a `session`, only its skills are looked for.
    """
    copied = await in_thread(_digests_of_copies)
    if copied and session:
        with suppress(StoreError):  # A damaged session can still be deleted, and may have had any of them.
            copied &= await _skills_of(session)
    before = await _recorded(store, copied)
    try:
        yield
    finally:
        for digest in before - await _recorded(store, before):
            await in_thread(shutil.rmtree, bundle.cache_dir() / digest, ignore_errors=True)


def _digests_of_copies() -> set[str]:
    return {folder.name for folder in bundle.cache_dir().glob("*")}


async def _skills_of(session: Handle) -> set[str]:
    snapshots = {setup.snapshot for setup in (await session.log()).everywhere(Setup) if setup.snapshot}
    manifests = [await Manifest.load(session.store, digest) for digest in snapshots]
    return {digest for manifest in manifests for digest in manifest.skills.values()}


async def _recorded(store: Store, digests: Iterable[str]) -> set[str]:
    return {digest for digest in digests if await store.load_blobs([digest])}
