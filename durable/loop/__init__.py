"""Running an agent. Start with `drive.py`, which asks the log what comes next and does it."""
