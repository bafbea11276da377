"""The middleware and tools that a build adds by itself."""
