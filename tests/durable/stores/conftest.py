import pytest

from durable.stores import open_store

SERVED = [pytest.param(kind, marks=pytest.mark.postgres) for kind in ("postgres", "pgbouncer")]


@pytest.fixture(params=["memory", "sqlite", *SERVED])
def store_url(request, tmp_path):
    local = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/store.db"}
    return local.get(request.param) or request.getfixturevalue(f"{request.param}_url")


on_disk = pytest.mark.parametrize("store_url", ["sqlite", SERVED[0]], indirect=True)


@pytest.fixture
async def store(store_url):
    yield (store := open_store(store_url))
    await store.close()
