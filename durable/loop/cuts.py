"""Choosing what a compaction keeps word for word, what it sets aside, and what it has summarised."""

from dataclasses import dataclass, replace

from durable.content.size import estimate_tokens, tokens_as_sent
from durable.entries import Compacted, Entry, Message, Reply, RunStarted, ToolResult, Turn
from durable.log import view
from durable.log.fold import Log

_SMALLEST_PIN_TO_FOLD = 100  # Tokens. The line that would stand for a smaller one saves too little.


@dataclass(frozen=True)
class Cut:
    """`keep`, `tail` and `set_aside` are as in `Compacted`. `history` is what the summary has to stand for."""

    keep: tuple[int, ...]
    tail: tuple[int, ...]
    set_aside: dict[str, int]
    history: list[Turn]
    freed: int
    """The tokens that leave the request, before the summary joins it."""


def choose(log: Log, *, tail_tokens: int, words_tokens: int, pin_tokens: int, can_read_again: bool) -> Cut:
    """The budgets are for the latest turns, for a message of the user's from before those, and for all the pins."""
    sizes = {turn.id: estimate_tokens(turn) for turn in log.view}
    start = _start_of_tail(log, sizes, tail_tokens)
    tail = [entry.id for entry in log.trail[start:] if entry.id and not isinstance(entry, Compacted)]
    in_tail = set(tail)
    pins = _crowded_out(log, sizes, pin_tokens, older_budget=pin_tokens // 2 if can_read_again else pin_tokens)
    crowded_out = {pin: entry_id for pin, entry_id in pins if entry_id not in in_tail}
    keep = {entry.id for entry in _lasting(log, words_tokens) if entry.id} - in_tail - set(crowded_out.values())

    # What the model could not read again is better summarised than dropped.
    set_aside = crowded_out if can_read_again else {}
    history: list[Turn] = []
    freed = 0
    for turn in log.view:
        if not turn.id:  # It is ephemeral, so it stays and must not reach the stored summary.
            continue
        freed += tokens_as_sent(turn, log.replay_after)
        if turn.id in keep or turn.id in in_tail:
            freed -= sizes[turn.id]  # It stays, but without its reasoning.
        elif turn.id not in set_aside.values():
            history += _to_summarise(turn, log)
    if not history and not set_aside:
        freed = 0
    return Cut(tuple(sorted(keep)), tuple(tail), log.set_aside | set_aside, history, freed)


def is_foldable(entry: Entry) -> bool:
    """Whether a pin may be set aside. The model can do without what it fetched, and without what the host marks."""
    return isinstance(entry, ToolResult) or (isinstance(entry, Message) and entry.foldable)


def _start_of_tail(log: Log, sizes: dict[int, int], budget: int) -> int:
    """Where in the trail the turns begin that stay word for word: never between a call and its result."""
    start = len(log.trail)
    needs_its_reply = bool(log.open_calls)
    for position in reversed(range(len(log.trail))):
        entry = log.trail[position]
        budget -= sizes.get(entry.id, 0)
        if isinstance(entry, Compacted) or (budget < 0 and not needs_its_reply):
            break
        if isinstance(entry, Reply | RunStarted):
            start = position
            needs_its_reply = False
    return start


def _crowded_out(log: Log, sizes: dict[int, int], budget: int, older_budget: int) -> list[tuple[str, int]]:
    """The pins that have to go, oldest first, with their entries' ids.

    The newest that fits, and any that the model has yet to read, may fill the whole `budget`, or the model would lose
    what it is working with. The others stay only while all fit `older_budget`, which leaves room to work in.
    """
    used = 0
    foldable = []  # Newest first.
    for pin, entry in sorted(log.pins.items(), key=lambda item: item[1].id, reverse=True):
        size = sizes.get(entry.id, 0)
        if entry.id and is_foldable(entry) and size >= _SMALLEST_PIN_TO_FOLD:
            foldable.append((pin, entry.id))
        else:
            used += size
    last_reply = next((entry.id for entry in log.backwards() if isinstance(entry, Reply)), 0)
    crowded_out = []
    is_newest = True
    for pin, entry_id in foldable:
        is_fresh = entry_id > last_reply or is_newest
        if used + sizes[entry_id] <= (budget if is_fresh else older_budget):
            used += sizes[entry_id]
            is_newest = False
        else:
            crowded_out.append((pin, entry_id))
    return crowded_out[::-1]


def _lasting(log: Log, budget: int) -> list[Entry]:
    """What outlives a compaction: the user's latest words, pins, state, background calls, and how the run stands."""
    standing = (log.setup, log.started, log.limit, log.ended)
    return [
        *_latest_words(log, budget),
        *log.pins.values(),
        *log.states.values(),
        *log.withheld.values(),
        *log.record_of_detached(),
        *(entry for entry in standing if entry),
    ]


def _latest_words(log: Log, budget: int) -> list[Message]:
    """The user's messages that still wait for an answer, and the one before them if it is short."""
    run_start = log.started.id if log.started else log.head
    messages = []
    answered = False
    for turn in reversed(log.view):
        if isinstance(turn, Reply):
            answered = True
        elif isinstance(turn, Message) and not turn.injection:
            waits = not answered and turn.id > run_start
            if waits or estimate_tokens(turn) <= budget:
                messages.append(turn)
            if not waits:
                break
    return messages


def _to_summarise(turn: Turn, log: Log) -> list[Turn]:
    """The last summary goes into the next. Its list of pins does not, since that is written anew."""
    entry = log[turn.id]
    if not isinstance(entry, Compacted):
        return [turn]
    return [view.summary(replace(entry, set_aside={}, can_be_read=False))] if entry.summary else []
