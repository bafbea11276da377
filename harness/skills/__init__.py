"""What a build makes of its skills: an index within a budget, and tools to load, find and call them."""

from harness.skills.library import Library
from harness.skills.loading import Loading

__all__ = ["Library", "Loading"]
