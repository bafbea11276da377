"""A session's entries, their stored form, and all that is derived from them. Only `past.py` reads a store."""
