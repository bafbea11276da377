"""Rough token counts, for what no provider has counted."""

import re

from durable.content.media import PDF, visual_type
from durable.entries import File, Reply, Turn

CHARS_PER_TOKEN = 4
_TOKENS_PER_TURN = 8
_TOKENS_PER_PICTURE = 1500  # An image, or a page of a PDF.
_BYTES_PER_PAGE = 50_000
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


def estimate_tokens(*items: str | Turn) -> int:
    """About how many tokens these texts and turns take up together, at four bytes each. Reasoning is left out."""
    return sum(map(_tokens, items))


def tokens_as_sent(turn: Turn, replay_after: int) -> int:
    """About what a turn adds to a request. That includes a reply's reasoning, for as long as it is replayed."""
    if not isinstance(turn, Reply) or 0 < turn.id <= replay_after:
        return _tokens(turn)
    visible = _tokens(turn) + _tokens(turn.reasoning)
    if turn.native:  # Its reasoning may be encrypted, or shown only in summary.
        return max(visible, turn.usage.output_tokens)
    return visible


def _tokens(item: str | File | Turn) -> int:
    if isinstance(item, str):
        return _bytes_in(item) // CHARS_PER_TOKEN
    if isinstance(item, File):
        return _tokens_of_file(item)
    if isinstance(item, Reply):
        size = _bytes_in(item.text) + sum(_bytes_in(str(call.arguments)) for call in item.calls)
        return _TOKENS_PER_TURN + size // CHARS_PER_TOKEN
    return _TOKENS_PER_TURN + sum(map(_tokens, item.content))


def _bytes_in(text: str) -> int:
    """Bytes and not characters, since a character of Chinese, for one, is most of a token."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _tokens_of_file(file: File) -> int:
    kind = visual_type(file.data, file.media_type)
    if kind is None:
        return len(file.data) // CHARS_PER_TOKEN
    if kind != PDF:
        return _TOKENS_PER_PICTURE
    pages = len(_PDF_PAGE.findall(file.data))
    if not pages:  # They are inside a compressed stream.
        pages = 1 + len(file.data) // _BYTES_PER_PAGE
    return pages * _TOKENS_PER_PICTURE
