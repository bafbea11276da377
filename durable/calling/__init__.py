"""How work is called: awaited, waited for, iterated, stopped, or put on a thread."""
