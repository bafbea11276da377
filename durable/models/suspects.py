"""Which turns of a rejected request may be the cause."""

import re
from collections.abc import Sequence

from durable.content.media import visual_type
from durable.entries import Content, File, Reply, Turn

_PATH = re.compile(r"\b(?:messages|input)[.\[](?P<message>\d{1,9})(?:\.content\.(?P<block>\d{1,9}))?")
_FEW_FILES = 3  # A compaction may keep this many, and so not help.


class Suspects:
    """`sources` are the turns behind each message that was sent, and `error` is what the provider said."""

    def __init__(self, sources: Sequence[Sequence[Turn]], error: str) -> None:
        self.named = _at_paths(sources, error)
        """The turns that the error points to."""
        self.earlier: list[Turn] = []
        """Those up to the last reply, which a provider has accepted once already."""
        self.fresh: list[Turn] = []
        for turns in sources:
            for turn in turns:
                self.fresh.append(turn)
                if isinstance(turn, Reply):
                    self.earlier += self.fresh
                    self.fresh = []

    def with_files(self) -> list[Turn]:
        """The turns whose files are the likeliest to be at fault."""
        if self.named:
            turns = _having_files(self.named)
        else:
            turns = _having_files(self.fresh) or _having_files(self.earlier)
        with_a_false_file = [turn for turn in turns if not all(map(_is_what_it_claims, _files([turn])))]
        return with_a_false_file or turns

    def are_mostly_files(self) -> bool:
        sent = self.earlier + self.fresh
        return _bytes_of_files(sent) > sum(len(turn.text) for turn in sent)

    def has_more_earlier_files(self) -> bool:
        """Whether a compaction would take away most of the files."""
        return len(_files(self.earlier)) > max(_FEW_FILES, len(_files(self.fresh)))

    def has_larger_earlier_files(self) -> bool:
        """Whether a compaction would take away most of the files' bytes."""
        return len(_files(self.earlier)) > _FEW_FILES and _bytes_of_files(self.earlier) > _bytes_of_files(self.fresh)


def entry_ids(turns: list[Turn]) -> list[int]:
    return sorted({turn.id for turn in turns if turn.id})


def _at_paths(sources: Sequence[Sequence[Turn]], error: str) -> list[Turn]:
    named: list[Turn] = []
    for path in _PATH.finditer(error):
        if int(path["message"]) >= len(sources):
            continue
        turns = sources[int(path["message"])]
        if path["block"] and int(path["block"]) < len(turns):  # A message of several results has a block for each.
            named.append(turns[int(path["block"])])
        else:
            named += turns
    return named


def _having_files(turns: list[Turn]) -> list[Turn]:
    return [turn for turn in turns if _files([turn])]


def _files(turns: list[Turn]) -> list[File]:
    """The images and PDFs. Any other file was sent as text."""
    contents = [turn.content for turn in turns if isinstance(turn, Content)]
    files = [part for content in contents for part in content if isinstance(part, File)]
    return [file for file in files if visual_type(file.data, file.media_type)]


def _is_what_it_claims(file: File) -> bool:
    return visual_type(file.data) is not None or file.data.startswith(b"%PDF")


def _bytes_of_files(turns: list[Turn]) -> int:
    return sum(len(file.data) for file in _files(turns))
