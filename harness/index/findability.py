"""What can be told, with no model, of whether the right skill will be chosen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from harness.index import words
from harness.index.candidates import Candidate
from harness.index.examples import in_frontmatter
from resolvers import Diagnostic, Skill, evals

_ALIKE = 0.5
_FEWEST_WORDS = 3
_MOST_FOR_A_WORD = 50  # Or a library that was written from one template would have every pair compared.
_TOP = 5


def problems(skills: Iterable[Skill]) -> Iterator[Diagnostic]:
    """Descriptions that collide, faults in `evals` folders, and trigger queries that the search does not find."""
    skills = list(skills)
    offered = [skill for skill in skills if not skill.disable_model_invocation]
    yield from _collisions(offered)
    # Without the cases, which the real search has too: each would find its skill, and say nothing of other wordings.
    candidates = tuple(Candidate("skill", s.key, s.description, in_frontmatter(s), s.body) for s in offered)
    for skill in skills:
        if "://" in (skill.dir or ""):  # As in the search, a remote folder is not listed for this.
            continue
        cases, faults = evals.read(skill)
        yield from (replace(fault, severity="warning") for fault in faults)  # No agent is the worse for them.
        for case in cases:
            if case.should_trigger and (fix := _why_not_found(skill, case.prompt, candidates)):
                yield Diagnostic("trigger-not-found", case.source, case.line, fix, "warning")


def _why_not_found(skill: Skill, query: str, candidates: tuple[Candidate, ...]) -> str:
    if skill.disable_model_invocation:
        return f'only a user can load {skill.key!r}: remove "should_trigger", or "disable-model-invocation"'
    found = [candidate.key for candidate in words.rank(candidates, query, _TOP)]
    if skill.key in found:
        return ""
    result = f"{', '.join(found)} and not {skill.key!r}" if found else "no skill"
    return f"a search for {query[:60]!r} finds {result}: put the request's words in the description, or in `examples`"


def _collisions(skills: Sequence[Skill]) -> Iterator[Diagnostic]:
    """Each skill against the earlier one that is most like it, by the share of their words that both have."""
    vocabularies = [words.telling_words(skill.description) for skill in skills]
    having: defaultdict[str, list[int]] = defaultdict(list)
    for position, (skill, own) in enumerate(zip(skills, vocabularies, strict=True)):
        shared = {other: len(own & vocabularies[other]) for other in _worth_comparing(own, having)}
        likeness = {
            other: count / (len(own) + len(vocabularies[other]) - count)
            for other, count in shared.items()
            if count >= _FEWEST_WORDS and _compete(skill, skills[other])
        }
        for word in own:
            having[word].append(position)
        nearest = max(sorted(likeness), key=likeness.__getitem__, default=None)
        if nearest is not None and likeness[nearest] >= _ALIKE:
            fix = (
                f"{skill.key!r} and {skills[nearest].key!r} share {likeness[nearest]:.0%} of the words of their "
                "descriptions, so a model may load the wrong one: say what sets each apart"
            )
            yield Diagnostic("similar-descriptions", skill.source, skill.lines.of("description"), fix, "warning")


def _worth_comparing(own: set[str], having: defaultdict[str, list[int]]) -> set[int]:
    """A description that is alike has one of the rarest words: it cannot lack them all and still share enough."""
    by_rarity = sorted(own, key=lambda word: (len(having[word]), word))
    rarest = by_rarity[: int(len(own) * (1 - _ALIKE)) + 1]
    return {other for word in rarest for other in having[word][:_MOST_FOR_A_WORD]}


def _compete(one: Skill, other: Skill) -> bool:
    """Not if they are for different files, agents or folders of a project."""
    for own, others in ((one.paths, other.paths), (one.applies_to, other.applies_to)):
        if own and others and "*" not in (*own, *others) and set(own).isdisjoint(others):
            return False
    return one.scope == other.scope or one.name != other.name or bool(one.plugin_root or other.plugin_root)
