"""Whether a shell command is the one that a rule's pattern describes."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from harness.policies import commands
from harness.workdir import globs

_SHORT_OPTIONS = re.compile(r"-[A-Za-z]{1,4}")  # A longer word is more likely one option, as in `find -delete`.


def fits(pattern: str, command: str) -> bool:
    """Whether one command matches as it is written. `make *` also matches `make` alone."""
    return globs.fits(pattern, command) or globs.fits(pattern.removesuffix(" *"), command)


def respelled(pattern: str) -> str:
    """Other products write `git push:*` for `git push *`."""
    return pattern.removesuffix(":*") + " *" if pattern.endswith(":*") else pattern


def may_run(patterns: Sequence[str], command: str) -> bool:
    """Whether anything in the command may match one of the patterns, whatever options stand between its words."""
    if not patterns:
        return False
    patterns = list(dict.fromkeys([*patterns, *map(respelled, patterns)]))
    for part in commands.possible_parts(command):
        if any(fits(pattern, part) for pattern in patterns):
            return True
    if any(_holds(pattern, command) for pattern in patterns if commands.has_operators(pattern)):
        return True
    wanted = [words for words in map(commands.words_of, patterns) if words]
    return any(_describes(pattern, words) for words in commands.possible_words(command) for pattern in wanted)


def _holds(pattern: str, command: str) -> bool:
    """For a pattern such as `curl * | sh`: whether any stretch of the command's words and operators matches."""
    stretch = f"* {commands.spaced_out(pattern)} *"
    return any(globs.fits(stretch, f" {spacing} ") for spacing in commands.possible_spacings(command))


def _describes(pattern: Sequence[str], words: Sequence[str]) -> bool:
    """Options of one letter count however they are grouped: `-rf`, `-fr` and `-r -f` are the same."""
    if _has_in_order(pattern, words):
        return True
    letters = _letters(pattern)
    if not letters or not letters <= _letters(words):
        return False
    return _has_in_order([pattern[0], *filterfalse(_SHORT_OPTIONS.fullmatch, pattern[1:])], words)


def _letters(words: Sequence[str]) -> set[str]:
    return {letter for word in words[1:] if _SHORT_OPTIONS.fullmatch(word) for letter in word[1:]}


def _has_in_order(pattern: Sequence[str], words: Sequence[str]) -> bool:
    """Options may come before any word of the pattern, and an option of the pattern may come after any word."""
    if not globs.fits(pattern[0], words[0]):
        return False
    positions = {1}  # Where the rest of the words may begin, after each way of matching the pattern so far.
    for wanted in pattern[1:]:
        if wanted == "*":
            positions = set(range(min(positions), len(words) + 1))
            continue
        if wanted.startswith("-"):
            candidates = list(range(min(positions), len(words)))
        else:
            candidates = list(_past_options(words, positions))
        positions = {position + 1 for position in candidates if globs.fits(wanted, words[position])}
        if not positions:
            return False
    return len(words) in positions or pattern[-1].endswith("*")


def _past_options(words: Sequence[str], starts: set[int]) -> Iterator[int]:
    """The positions that are reached from these by passing over options. Each option may or may not take a value."""
    reached = set(starts)
    for position in range(min(starts), len(words)):
        if position not in reached:
            continue
        yield position
        word = words[position]
        if word.startswith(("-", "+")):  # As in `cargo +nightly publish`.
            reached.add(position + 1)
            if _may_take_a_value(word):
                reached.add(position + 2)


def _may_take_a_value(option: str) -> bool:
    return option != "--" and "=" not in option and not option.startswith(("--no-", "+"))
