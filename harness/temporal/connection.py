"""Reaching the Temporal server."""

import temporalio.client

from durable import HarnessError

ADDRESS = "127.0.0.1:7233"
TASK_QUEUE = "harness"


class TemporalUnavailable(HarnessError):
    """The Temporal server could not be reached, or refused the request."""


async def connect(address: str | temporalio.client.Client, namespace: str) -> temporalio.client.Client:
    """A client for "host:port", or the host's own, which is the way to TLS and API keys."""
    if not isinstance(address, str):
        return address
    try:
        return await temporalio.client.Client.connect(address, namespace=namespace)
    except RuntimeError as error:
        raise TemporalUnavailable(
            f"no Temporal server answers at {address}: check the address, or start one with `temporal server start-dev`"
        ) from error
