"""Ranking by the words of a query, with SQLite's full-text search."""

import heapq
import math
import os
import re
import sqlite3
import threading
from collections import OrderedDict, defaultdict
from itertools import pairwise
from unicodedata import normalize

from harness.index.candidates import Candidate

_KEPT_INDEXES = 8
_OPENING_CHARS = 2000  # A body opens with when to use it. Further on, its examples match too much.
_TERMS = 100
# BM25 takes a weight as a count of occurrences. Much larger ones would level out the fields and the entries' lengths.
_WEIGHTS = {"name": 3, "about": 1, "examples": 1, "headings": 0.5, "body": 0.25}
# BM25 gives nothing for a word that half of the entries have somewhere, even if only one has it in its name. So the
# names are also ranked by themselves, and this much of that score is added.
_SHARE_OF_NAMES_ALONE = 0.2
# Two words are kin if one begins with the other, as `photo` and `photography` do. Stemming does not join them.
_SHARE_OF_KIN = 0.5
_SHORTEST_KIN = 4
_LONGEST_KIN = 20
# Thai, kana, Han and Hangul, where spaces do not mark the words.
_UNSPACED = "[\u0e01-\u0e30\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]+"
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD_WITH_A_CAPITAL_INSIDE = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]*")
# The grammar and the courtesies of an English request. They are rare in descriptions, so BM25 would prize them.
_STOP_WORDS = """
a about all also am an and any anything are as at be because been being both but by can could d did do does doing don
each for from had has have having he her here him his how i if in into is it its just let ll m may me might mine more
most much must my myself no not of on or other our ours re s shall she should so some someone something such t than
that the their them then there these they this those to too us ve very was we were what when where whether which while
who whom whose why will with would you your yours
able appreciate assist give hello help hey hi kindly know like looking need okay please possible provide really sure
tell thank thanks trying want wanted way wondering yes
"""
_SKIPPED = frozenset(_STOP_WORDS.split())
# These fill out a request on any subject. They still count for a little, as in a search for `get_issue`.
_VAGUE_WORDS = """
available based best comprehensive current currently detail detailed details different find get good great including
info information interested latest make new particular regarding related relevant see show specific specifically use
used using various well
"""
_VAGUE = frozenset(_VAGUE_WORDS.split())
_SHARE_OF_VAGUE_WORDS = 0.3
_indexes: OrderedDict[tuple[Candidate, ...], sqlite3.Connection] = OrderedDict()
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child that is forked during a search would inherit SQLite's mutexes locked.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def rank(candidates: tuple[Candidate, ...], query: str, most: int) -> list[Candidate]:
    """The best matches first, by BM25 over stemmed names, descriptions, examples, headings and each body's opening."""
    terms = _terms(query)
    if not terms:
        return []
    scores: dict[int, float] = defaultdict(float)
    with _lock:
        index = _index(candidates)
        for term in terms:
            share = _SHARE_OF_VAGUE_WORDS if term in _VAGUE else 1
            for row, score in _scores_for_term(index, term).items():
                scores[row] += share * score
    return [candidates[row] for row in heapq.nsmallest(most, scores, key=lambda row: (-scores[row], row))]


def _scores_for_term(index: sqlite3.Connection, term: str) -> dict[int, float]:
    scores = _scores(index, f'"{term}"')
    for row, score in _scores(index, f'name: "{term}"').items():
        scores[row] += _SHARE_OF_NAMES_ALONE * score
    if kin := _kin(term):
        best = max(scores.values(), default=math.inf)  # Or a rare kin would beat the word itself.
        for row, score in _scores(index, f'{{name about examples}}: (({kin}) NOT "{term}")').items():
            scores[row] = max(scores.get(row, 0), _SHARE_OF_KIN * min(score, best))
    return scores


def _kin(term: str) -> str:
    """An expression for the words that begin with the term and those that it begins with. Empty if it has no kin."""
    if term in _SKIPPED or not term.isalpha() or len(term) < _SHORTEST_KIN:
        return ""
    # SQLite stems a prefix too, which turns `deploy` into `deploi`. Given a suffix to take off, it spares the rest.
    kin = [f'"{term}ness"*']
    if len(re.sub("(s|ed|ing)$", "", term)) >= _SHORTEST_KIN:  # Otherwise `cars` would find `career`.
        kin.append(f'"{term}"*')
    beginnings = [term[:length] for length in range(_SHORTEST_KIN, min(len(term), _LONGEST_KIN))]
    return " OR ".join([*kin, *(f'"{word}"' for word in beginnings if word not in _SKIPPED)])


def _scores(index: sqlite3.Connection, expression: str) -> dict[int, float]:
    weights = ", ".join(map(str, _WEIGHTS.values()))
    return dict(index.execute(f"SELECT rowid, -bm25(items, {weights}) FROM items WHERE items MATCH ?", (expression,)))


def _terms(query: str) -> list[str]:
    """Words, and each pair of neighbouring characters in unspaced text. Stop words count only if there is no other."""
    query = _with_parts(normalize("NFKC", query[:2000])).lower()
    terms = re.findall(r"[^\W_]+", re.sub(_UNSPACED, " ", query))
    for run in re.findall(_UNSPACED, query):
        if len(run) == 1:
            terms.append(run)
        else:
            terms += [" ".join(pair) for pair in pairwise(run)]
    telling = [term for term in terms if term not in _SKIPPED]
    return list(dict.fromkeys(telling or terms))[:_TERMS]


def _fields(item: Candidate) -> list[str]:
    headings = " ".join(re.findall(r"\n#+ (.*)", "\n" + item.body))
    summary = map(_with_parts, (item.key, item.description, " ".join(item.examples)))
    return [_spaced(text) for text in (*summary, headings, item.body[:_OPENING_CHARS])]


def _with_parts(text: str) -> str:
    """The text with the parts of each word in camel case added, so that `GitHub` matches `github` and `git` alike."""
    humped = (word for word in _WORD_WITH_A_CAPITAL_INSIDE.findall(text) if _HUMP.search(word))
    return " ".join([text, *(_HUMP.sub(" ", word) for word in humped)])


def _spaced(text: str) -> str:
    """The text with each character of unspaced writing as a word of its own."""
    if text.isascii():
        return text
    text = text.encode(errors="replace").decode()  # SQLite refuses the lone surrogates that JSON can spell.
    return re.sub(_UNSPACED, lambda run: f" {' '.join(run.group())} ", normalize("NFKC", text))


def _index(candidates: tuple[Candidate, ...]) -> sqlite3.Connection:
    db = _indexes.pop(candidates, None)
    if db is None:
        db = sqlite3.connect(":memory:", check_same_thread=False)
        columns = ", ".join(_WEIGHTS)
        db.execute(f"CREATE VIRTUAL TABLE items USING fts5({columns}, content='', tokenize=porter)")
        rows = ((n, *_fields(item)) for n, item in enumerate(candidates))
        db.executemany(f"INSERT INTO items(rowid, {columns}) VALUES(?{', ?' * len(_WEIGHTS)})", rows)
    if len(_indexes) == _KEPT_INDEXES:
        _, oldest = _indexes.popitem(last=False)
        oldest.close()
    _indexes[candidates] = db
    return db


def telling_words(text: str) -> set[str]:
    """Those of its words that a search for it would go by."""
    return set(_terms(text))
