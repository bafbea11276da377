import pytest

from tests.harness.temporal.deaths import noticing_deaths
from tests.harness.temporal.site import Site


@pytest.fixture
async def site(temporal_address, tmp_path):
    site = Site(temporal_address, tmp_path)
    async with site.h, noticing_deaths(**site.where, dead=site.stopped):
        yield site
