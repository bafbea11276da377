"""Policies: middleware that holds the boundaries and keeps its state in the log."""
