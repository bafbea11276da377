"""Folding old history into a summary. Nothing is deleted: only the model's view gets shorter."""

from itertools import pairwise

from durable.content.secrets import get_logger
from durable.content.size import estimate_tokens, tokens_as_sent
from durable.entries import Compacted, Custom, Reply, Usage
from durable.errors import CompactionFailed, ModelError, Remedy
from durable.log import view
from durable.log.fold import Log
from durable.loop import cuts
from durable.loop.account import OverBudget
from durable.loop.summaries import summarise
from durable.middleware.context import RunContext
from durable.middleware.hooks import NextModel
from durable.models import prices
from durable.models.adapter import Adapter

logger = get_logger(__name__)
_FAILED = "harness.compaction_failed"
_UNKNOWN_WINDOW = 128_000
_TOKENS_OF_A_SUMMARY = 2000


async def when_due(run: RunContext, call: NextModel) -> None:
    """Compact if the request is near the model's window, or if that pays. If it fails, the request may still fit."""
    log = run.log
    if not _has_anything_to_fold(log):
        return
    window = _window_to_keep_within(run)
    if window is None:
        return
    worthwhile = max(0, min(window, int(log.tokens / run.agent.tuning.compact_at)) - run.agent.setup.tokens) // 10
    if _FAILED in log.states and _tokens_after(log, log.states[_FAILED].id) < worthwhile:
        return
    cut = _cut(run, window)
    if cut.freed - _tokens_of_last_summary(log) <= worthwhile:
        return
    try:
        await _carry_out(run, call, cut, window)
    except OverBudget:
        pass
    except (CompactionFailed, ModelError) as error:
        logger.warning("session %r could not be compacted: %s", run.session_id, error)
        run.add(Custom(_FAILED, str(error)))  # So that no step, here or after a resume, pays for the same again.


def _window_to_keep_within(run: RunContext) -> int | None:
    """The model's window if there is a reason to compact now, and otherwise None."""
    model = run.agent.model
    if _pays(run):
        return model.window() or _UNKNOWN_WINDOW
    needed = int(run.log.tokens / run.agent.tuning.compact_at)
    if isinstance(model, Adapter) and model.surely_holds(needed):
        return None
    window = model.window()
    return window if window and needed > window else None


def _pays(run: RunContext) -> bool:
    """Whether sending the history again and again has by now cost twice what a summary of it would.

    Nobody knows how long a session will go on. By this rule, one that ends straight afterwards has lost little.
    """
    log, agent = run.log, run.agent
    history = log.tokens - agent.setup.tokens
    if history < agent.tuning.compact_above or not _can_read_again(run):
        return False
    compacted = max((entry.id for entry in log.trail if isinstance(entry, Compacted)), default=0)
    steps = [turn for turn in log.view if isinstance(turn, Reply) and turn.id > compacted]
    summary = prices.cost(agent.model.name, Usage(history, _TOKENS_OF_A_SUMMARY))
    if not summary:
        return False
    return sum(_cost_of_history(*pair, agent.setup.tokens) for pair in pairwise(steps)) >= 2 * summary


def _cost_of_history(before: Reply, reply: Reply, prompt_tokens: int) -> float:
    """What a request paid for repeating the conversation of the one before it."""
    repeated = max(0, min(before.usage.input_tokens, reply.usage.input_tokens) - prompt_tokens)
    cached = min(repeated, max(0, reply.usage.cache_read_tokens - prompt_tokens))
    return prices.cost(reply.model, Usage(repeated, cache_read_tokens=cached)) or 0.0


async def compact(run: RunContext, call: NextModel, *, overflowed: bool = False, focus: str = "") -> Compacted:
    """Summarise all but the pinned entries and the most recent turns."""
    window = run.agent.model.window() or _UNKNOWN_WINDOW
    cut = _cut(run, window, overflowed=overflowed)
    if cut.freed <= 0:
        raise stuck(run)
    return await _carry_out(run, call, cut, window, focus)


def stuck(run: RunContext) -> CompactionFailed:
    """The error for a view that folding cannot shrink."""
    problem = (
        "nothing more can be summarised: what is left is the prompt, pinned entries and the latest turns. "
        "If the request does not fit, shorten those or use a model with a larger window"
    )
    largest = max(run.log.view, key=estimate_tokens, default=None)
    if largest is None or not largest.id:
        return CompactionFailed(problem)
    return CompactionFailed(f"{problem}. It may help to hide entry {largest.id}, the largest", remedy=Remedy.WITHHOLD)


def _cut(run: RunContext, window: int, *, overflowed: bool = False) -> cuts.Cut:
    prompt = run.agent.setup.tokens
    in_view = estimate_tokens(*run.log.view)
    if overflowed:  # Whatever the window was thought to be, it is smaller than this request.
        window = min(window, prompt + _tokens_after(run.log, 0))
    room = min(window - prompt, in_view)
    return cuts.choose(
        run.log,
        tail_tokens=room // 8 if overflowed else room // 4,
        words_tokens=room // 4,
        pin_tokens=int(window * run.agent.tuning.compact_at) - prompt,
        can_read_again=_can_read_again(run),
    )


async def _carry_out(run: RunContext, call: NextModel, cut: cuts.Cut, window: int, focus: str = "") -> Compacted:
    summary = await summarise(run, call, cut.history, window=window, focus=focus)
    if estimate_tokens(summary) >= cut.freed:
        raise CompactionFailed("the model's summary was no shorter than the history, which is unchanged")
    return run.add(Compacted(summary, cut.keep, cut.tail, cut.set_aside, _can_read_again(run)))


def _can_read_again(run: RunContext) -> bool:
    """Whether the model has the tool with which to get back what was folded away."""
    return view.READ_RESULT in run.agent.tools


def _has_anything_to_fold(log: Log) -> bool:
    """A session's first request has nothing to fold, unless it comes with pins that could be set aside."""
    return any(isinstance(turn, Reply) for turn in log.view) or any(map(cuts.is_foldable, log.pins.values()))


def _tokens_after(log: Log, entry_id: int) -> int:
    return sum(tokens_as_sent(turn, log.replay_after) for turn in log.view if turn.id > entry_id)


def _tokens_of_last_summary(log: Log) -> int:
    """These are not freed by a compaction, since the next summary takes the last one's place."""
    return sum(estimate_tokens(view.summary(entry)) for entry in log.trail if isinstance(entry, Compacted))
