from tests.durable.conftest import api, build, provider  # noqa: F401
