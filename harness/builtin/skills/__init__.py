"""What a build makes of its skills: an index within a budget, and tools to load, find and call them."""
