"""Stepping in between a store and its database, to stall or kill a process at a chosen statement."""

import sqlite3


def before_each_statement(monkeypatch, url, hook):
    """Call `hook(sql)` in the thread that is about to run it. Tables go by their names in SQLite.

    PostgreSQL is sent several statements at once, but a `COMMIT` is always shown and sent by itself.
    SQLite connections that are open already are not watched, and SQLite ignores what the hook raises.
    """
    if url.startswith("sqlite"):
        _watch_sqlite(monkeypatch, hook)
    else:
        _watch_postgres(monkeypatch, hook)


def _watch_sqlite(monkeypatch, hook):
    real = sqlite3.connect

    def connect(*arguments, **options):
        db = real(*arguments, **options)
        db.set_trace_callback(hook)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)


def _watch_postgres(monkeypatch, hook):
    from psycopg import ClientCursor

    real = ClientCursor.execute

    def execute(cursor, script, *arguments, **options):
        if script.endswith(";COMMIT"):
            execute(cursor, script.removesuffix(";COMMIT"))
            script = "COMMIT"
        hook(script.replace("pigo_", ""))
        return real(cursor, script, *arguments, **options)

    monkeypatch.setattr(ClientCursor, "execute", execute)
