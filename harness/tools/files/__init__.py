"""The tools `read`, `write`, `edit`, `list` and `grep`."""
