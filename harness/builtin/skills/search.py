"""Ranking skills for a query, with SQLite's full-text search."""

import os
import re
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from unicodedata import normalize

from resolvers import Skill

_RESULTS = 8
_KEPT_INDEXES = 8
_OPENING_CHARS = 2000  # A body opens with when to use it. Further on, its examples match too much.
_TERMS = 100
# Thai, kana, Han and Hangul, where spaces do not mark the words.
_UNSPACED = "[\u0e01-\u0e30\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]+"
_indexes: OrderedDict[tuple[str, ...], sqlite3.Connection] = OrderedDict()
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child that is forked during a search would inherit SQLite's mutexes locked.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def rank(skills: Mapping[str, Skill], query: str) -> list[Skill]:
    """The best matches first, by BM25 over stemmed names, descriptions, headings and the opening of each body."""
    terms = _terms(query)
    if not terms:
        return []
    listed = list(skills.values())
    sql = "SELECT rowid FROM skills WHERE skills MATCH ? ORDER BY bm25(skills, 8, 4, 1, 0.5), rowid LIMIT ?"
    any_term = " OR ".join(f'"{term}"' for term in terms)
    with _lock:
        rows = _index(listed).execute(sql, (any_term, _RESULTS)).fetchall()
    return [listed[row] for (row,) in rows]


def _terms(query: str) -> list[str]:
    """Words, and each pair of neighbouring characters in unspaced text."""
    query = normalize("NFKC", query[:2000]).lower()
    terms = re.findall(r"[^\W_]+", re.sub(_UNSPACED, " ", query))
    for run in re.findall(_UNSPACED, query):
        if len(run) == 1:
            terms.append(run)
        else:
            terms += [" ".join(pair) for pair in pairwise(run)]
    return list(dict.fromkeys(terms))[:_TERMS]


def _fields(skill: Skill) -> list[str]:
    headings = " ".join(re.findall(r"\n#+ (.*)", "\n" + skill.body))
    return [_spaced(text) for text in (skill.key, skill.description, headings, skill.body[:_OPENING_CHARS])]


def _spaced(text: str) -> str:
    """The text with each character of unspaced writing as a word of its own."""
    if text.isascii():
        return text
    return re.sub(_UNSPACED, lambda run: f" {' '.join(run.group())} ", normalize("NFKC", text))


def _index(skills: list[Skill]) -> sqlite3.Connection:
    key = tuple(skill.digest for skill in skills)
    if key not in _indexes:
        db = sqlite3.connect(":memory:", check_same_thread=False)
        db.execute("CREATE VIRTUAL TABLE skills USING fts5(name, about, headings, body, content='', tokenize=porter)")
        rows = ((n, *_fields(skill)) for n, skill in enumerate(skills))
        db.executemany("INSERT INTO skills(rowid, name, about, headings, body) VALUES(?, ?, ?, ?, ?)", rows)
        if len(_indexes) == _KEPT_INDEXES:
            _, oldest = _indexes.popitem(last=False)
            oldest.close()
        _indexes[key] = db
    return _indexes[key]
