"""The gate through which tools read and write a run's workdir."""

from harness.workdir import globs
from harness.workdir.places import GUARDED_NAMES, Places

__all__ = ["GUARDED_NAMES", "Places", "globs"]
