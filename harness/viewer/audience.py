"""What the page and the HTTP app must agree on, since they show the same session to the same people."""

from collections import Counter

from durable import Decision, Log, Pending


def questions(log: Log) -> dict[str, Pending]:
    """All that the session has asked, by id. That is a call's id for its first question, then "ID:2" and so on.

    A decision names this id, so that one which is sent again cannot answer a later question, which nobody has seen.
    """
    decided = [decision.pending for decision in log.everywhere(Decision)]
    by_id = {}
    counts = Counter[str]()
    undecided = [item for item in log.pending if item.needs_person]
    for question in (*decided, *undecided):
        counts[question.call_id] += 1
        number = counts[question.call_id]
        name = question.call_id if number == 1 else f"{question.call_id}:{number}"
        by_id[name] = question
    return by_id


def waits(log: Log) -> list[Pending]:
    """The calls that wait for a signal or a time, those in the background included. Nobody can decide these."""
    return [item for item in log.pending if not item.needs_person]
