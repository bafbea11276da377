import pytest

from tests.harness.temporal.site import Site


@pytest.fixture
async def site(temporal_address, tmp_path):
    async with (site := Site(temporal_address, tmp_path)).h:
        yield site
