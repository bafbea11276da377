import pytest

from tests.harness.tools.mcp.servers import EVERY_KIND, Shop


@pytest.fixture(params=EVERY_KIND)
def shop(request, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    shop = Shop(request.param, tmp_path / "ledger")
    yield shop
    shop.stop()
