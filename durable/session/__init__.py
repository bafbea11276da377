"""A session in its store: reading it, holding its lease, and writing to it."""
