"""Which of a build's skills, agents or tools a request describes, which it only names, and which it leaves out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from resolvers import AgentDef, Skill

_SHARE_OF_NAMES = 0.8  # However many names there are, the first few entries stay whole.


@dataclass(frozen=True)
class Listing:
    """`whole` and `named` keep the order of the entries. What is `unlisted` is only counted."""

    whole: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    unlisted: tuple[str, ...] = ()

    @property
    def undescribed(self) -> int:
        return len(self.named) + len(self.unlisted)


def fit(keys: Sequence[str], size_of: Callable[[str], int], budget: int, pinned: Collection[str] = ()) -> Listing:
    """List these entries, of which the most wanted is first. Past the budget, names come before descriptions.

    Each tier is a run from the front, so one more entry moves its ends and changes nothing else. Entries behind
    those ends are never measured, as every build would pay for that.
    """
    if all(total <= budget for total in accumulate(map(size_of, keys))):
        return Listing(tuple(keys))
    whole = set(pinned).intersection(keys)
    room = budget - sum(map(size_of, whole))
    others = [key for key in keys if key not in whole]
    names = _while_they_fit(others, lambda key: _bytes_in(name_line(key)), int(room * _SHARE_OF_NAMES))
    room -= sum(names.values())
    whole.update(_while_they_fit(names, lambda key: size_of(key) - names[key], room))
    return Listing(
        tuple(key for key in keys if key in whole),
        tuple(key for key in names if key not in whole),
        tuple(key for key in others if key not in names),
    )


def fit_artifacts(artifacts: Mapping[str, Skill | AgentDef], budget: int, pinned: Collection[str] = ()) -> Listing:
    """As `fit`, starting from the highest source."""
    listing = fit(list(artifacts)[::-1], lambda key: _bytes_in(entry_line(artifacts[key])), budget, pinned)
    return Listing(listing.whole[::-1], listing.named[::-1], listing.unlisted[::-1])


def entry_line(artifact: Skill | AgentDef) -> str:
    """Its line in a list."""
    hint = f" (arguments: {artifact.argument_hint})" if isinstance(artifact, Skill) and artifact.argument_hint else ""
    return f"- {artifact.key}: {' '.join((artifact.description + hint).split())}"


def name_line(key: str) -> str:
    return f"- {key}"


def _while_they_fit(keys: Iterable[str], size_of: Callable[[str], int], room: int) -> dict[str, int]:
    """One that would not fit even alone is passed over, and does not end the run."""
    taken = {}
    left = room
    for key in keys:
        size = size_of(key)
        if size > room:
            continue
        if size > left:
            break
        taken[key] = size
        left -= size
    return taken


def _bytes_in(line: str) -> int:
    return len(line.encode(errors="replace")) + 1
