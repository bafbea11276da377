"""Every test gets a home folder of its own and no provider settings, so none can touch real sessions or services."""

import os
import threading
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


@pytest.fixture
def slow_clock(monkeypatch):
    """A function that makes this process's clocks run a hundred times slower, `unless()` is true.

    A short time limit is then generous for the work that has to come first, and short for the wait that it is to end.
    """
    monotonic, epoch = time.monotonic, time.time() - time.monotonic()

    def slow(unless):
        last, lag, was_free, lock = monotonic(), 0, False, threading.RLock()

        def slowed():
            nonlocal last, lag, was_free
            with lock:
                now, is_free = monotonic(), unless()
                if not (was_free and is_free):
                    lag += (now - last) * 0.99
                last, was_free = now, is_free
                return now - lag

        monkeypatch.setattr(time, "monotonic", slowed)
        monkeypatch.setattr(time, "time", lambda: slowed() + epoch)

    return slow
