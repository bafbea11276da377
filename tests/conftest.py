"""Every test gets a home folder of its own and no provider settings, so none can touch real sessions or services."""

import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    for name in os.environ:
        if name.startswith(("ANTHROPIC_", "OPENAI_", "HARNESS_", "XDG_")):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    return folder
