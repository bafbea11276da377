"""Waiting for something to happen, however long a busy machine takes over it."""

import asyncio
import inspect


async def until(condition, seconds=120):
    """`condition` is a sync or an async function."""
    async with asyncio.timeout(seconds):
        while not (await answer if inspect.isawaitable(answer := condition()) else answer):
            await asyncio.sleep(0.02)
