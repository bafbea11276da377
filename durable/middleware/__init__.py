"""The one extension point, and the two pieces of middleware that come with the runtime."""
