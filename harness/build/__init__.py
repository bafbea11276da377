"""From options and sources to an agent: what is compiled, what is added, and what a session remembers of it."""
