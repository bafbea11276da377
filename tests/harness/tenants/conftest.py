from tests.durable.conftest import build, provider, store_url  # noqa: F401
