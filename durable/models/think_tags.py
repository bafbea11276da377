"""Reasoning that a server leaves in the reply's text, between <think> and </think>."""

import re
from enum import Enum, auto

from durable.events import ReasoningDelta, TextDelta

_OPEN = "<think>"
_CLOSE = "</think>"
_CLOSE_ON_ITS_OWN_LINE = re.compile(rf"^{_CLOSE}[ \t]*$", re.MULTILINE)


def split(text: str) -> tuple[str, str]:
    """The answer and the reasoning in a whole reply. Tags anywhere but at its start are part of the answer."""
    if text.lstrip().startswith(_OPEN):
        reasoning, _, answer = text.lstrip().removeprefix(_OPEN).partition(_CLOSE)
        return answer.lstrip(), reasoning.strip()
    if _OPEN not in text:  # Some chat templates write the opening tag themselves, at the end of the prompt.
        close = _CLOSE_ON_ITS_OWN_LINE.search(text)
        if close and "```" not in text[: close.start()]:
            return text[close.end() :].lstrip(), text[: close.start()].strip()
    return text, ""


def joined(answer: str, reasoning: str) -> str:
    """The reply as its model wrote it."""
    return f"{_OPEN}\n{reasoning}\n{_CLOSE}\n\n{answer}"


class _Place(Enum):
    START = auto()
    INSIDE = auto()
    JUST_AFTER = auto()
    ANSWER = auto()


class DeltaSplitter:
    """Sorts a reply's text as it streams, holding back only what may turn out to be part of a tag."""

    def __init__(self) -> None:
        self._place = _Place.START
        self._held = ""

    def feed(self, piece: str) -> list[TextDelta | ReasoningDelta]:
        if self._place is _Place.ANSWER:
            return [TextDelta(piece)]
        self._held += piece
        deltas: list[TextDelta | ReasoningDelta] = []
        if self._place is _Place.START:
            self._look_for_opening()
        if self._place is _Place.INSIDE:
            deltas.append(ReasoningDelta(self._take_reasoning()))
        if self._place is _Place.JUST_AFTER:
            self._held = self._held.lstrip()
            if self._held:
                self._place = _Place.ANSWER
        if self._place is _Place.ANSWER:
            deltas += self.stop()
        return [delta for delta in deltas if delta.text]

    def stop(self) -> list[TextDelta | ReasoningDelta]:
        """Give up what is held back, and take all further text as the answer."""
        kind = ReasoningDelta if self._place is _Place.INSIDE else TextDelta
        held = self._held
        self._held = ""
        self._place = _Place.ANSWER
        return [kind(held)] if held else []

    def _look_for_opening(self) -> None:
        start = self._held.lstrip()
        if start.startswith(_OPEN):
            self._held = start.removeprefix(_OPEN)
            self._place = _Place.INSIDE
        elif not _OPEN.startswith(start):
            self._place = _Place.ANSWER

    def _take_reasoning(self) -> str:
        reasoning, close, rest = self._held.partition(_CLOSE)
        if close:
            self._place = _Place.JUST_AFTER
        elif "<" in reasoning:
            last_tag = reasoning[reasoning.rindex("<") :]
            if _CLOSE.startswith(last_tag):
                reasoning = reasoning.removesuffix(last_tag)
                rest = last_tag
        self._held = rest
        return reasoning
