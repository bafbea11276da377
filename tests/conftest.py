"""Every test gets a home folder of its own and no provider settings, so none can touch real sessions or services."""

import os
import time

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


@pytest.fixture
def skip_time(monkeypatch):
    """A function that moves this process's clocks on by some seconds, the event loop's included."""
    skipped = 0

    def skip(seconds):
        nonlocal skipped
        skipped += seconds

    for name, unit in (("time", 1), ("monotonic", 1), ("time_ns", 10**9)):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda real=real, unit=unit: real() + skipped * unit)
    return skip
