"""Ranking skills for a query, with SQLite's full-text search."""

import re
import sqlite3
import threading
from collections.abc import Mapping

from resolvers import Skill

_RESULTS = 8
_KEPT_INDEXES = 8
_indexes: dict[tuple[str, ...], sqlite3.Connection] = {}
_lock = threading.Lock()


def rank(skills: Mapping[str, Skill], query: str) -> list[Skill]:
    """The best matches first, by BM25 over stemmed names, descriptions and headings."""
    words = dict.fromkeys(re.findall(r"[^\W_]+", query[:2000].lower()))
    if not words:
        return []
    listed = list(skills.values())
    sql = "SELECT rowid FROM skills WHERE skills MATCH ? ORDER BY bm25(skills, 4, 2, 1), rowid LIMIT ?"
    with _lock:
        rows = _index(listed).execute(sql, (" OR ".join(f'"{word}"' for word in words), _RESULTS)).fetchall()
    return [listed[row] for (row,) in rows]


def _index(skills: list[Skill]) -> sqlite3.Connection:
    key = tuple(skill.digest for skill in skills)
    if key not in _indexes:
        db = sqlite3.connect(":memory:", check_same_thread=False)
        db.execute("CREATE VIRTUAL TABLE skills USING fts5(name, about, headings, content='', tokenize='porter')")
        rows = (
            (n, s.key, s.description, " ".join(re.findall(r"\n#+ (.*)", "\n" + s.body))) for n, s in enumerate(skills)
        )
        db.executemany("INSERT INTO skills(rowid, name, about, headings) VALUES(?, ?, ?, ?)", rows)
        if len(_indexes) == _KEPT_INDEXES:
            _indexes.pop(next(iter(_indexes))).close()
        _indexes[key] = db
    return _indexes[key]
