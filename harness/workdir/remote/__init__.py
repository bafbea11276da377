"""A workspace on another machine, made of nothing but shell scripts that a backend runs there."""
