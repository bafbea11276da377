import asyncio

import pytest

from harness import Harness, tool
from harness.server import Access, create_app
from harness.testing import ScriptedModel
from tests.harness.server.web import serving


@pytest.fixture
def worker(tmp_path):
    """Each call is another harness and app on the same SQLite file."""

    def make(script, *, auth=lambda request: Access("acme", approve=True), limit=1 << 20, **options):
        options.setdefault("store", f"sqlite:///{tmp_path}/s.db")
        h = Harness.new(model=ScriptedModel(script), workdir=tmp_path, **options)
        return h, serving(create_app(h, auth=auth, max_body_bytes=limit))

    return make


@pytest.fixture
def gate():
    opened, calls = asyncio.Event(), []

    @tool
    async def slow() -> str:
        """Wait."""
        calls.append(1)
        await opened.wait()
        return "waited"

    return opened, slow, calls


@pytest.fixture
def refund():
    paid = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        """Refund."""
        paid.append(cents)
        return "refunded"

    return refund, paid
