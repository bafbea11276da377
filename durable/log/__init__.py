"""A session's entries, their stored form, and all that is derived from them. Nothing here does any I/O."""
