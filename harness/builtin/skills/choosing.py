"""`choose_skills=True`: asking a model that is poor at tool calls which skill it needs, as a plain question."""

import re
from collections.abc import Sequence

from durable import (
    ContextOverflow,
    Entry,
    Message,
    Middleware,
    NextModel,
    Reply,
    Request,
    RunContext,
    ToolCall,
    in_thread,
    text,
)
from harness.builtin.names import spelling
from harness.builtin.skills import loading
from harness.builtin.skills.library import Library
from harness.index.listing import entry_line
from resolvers import Skill

# docs/reference/performance.md has what this wording achieves. Measure again after a change.
_BRIEF = "You sort requests. Reply with the name of the one skill that the request needs, and nothing else."
_NONE = "- none: General knowledge, small talk, or any other task."
_QUESTION = "Which skill does it need? Reply with one name from the list, or none."
_REQUEST_CHARS = 2000


class Choosing(Middleware):
    """Before the first reply to each input. If the model names a skill, that reply is the call which loads it."""

    required = False

    def __init__(self, library: Library) -> None:
        self._library = library

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step" or request.tool_choice == "none":
            return await next(request)
        asked = _unanswered_input(run.entries)
        if asked and (skill := await self._chosen(asked, request, next)) and not loading.was_loaded(run.log, skill):
            return Reply(calls=(ToolCall("skill", {"name": skill.key}),))
        return await next(request)

    async def _chosen(self, asked: str, step: Request, next: NextModel) -> Skill | None:
        skills = await in_thread(self._candidates, asked)
        if not skills:
            return None
        system = "\n".join([_BRIEF, *map(entry_line, skills), _NONE])
        question = text(f"Request: {asked}\n{_QUESTION}")
        # As a summary is, it is paid for, shown to nobody, and no part of the conversation that providers cache.
        aside = Request(step.model, system, (question,), purpose="summary", session_id=step.session_id)
        try:
            reply = await next(aside)
        except ContextOverflow:  # Compacting the conversation would not shorten it.
            return None
        return _named_in(reply.text, skills)

    def _candidates(self, asked: str) -> list[Skill]:
        """Those that the prompt describes, and of the rest, those that a search finds."""
        library = self._library
        found = library.search.by_words(asked) if library.listing.undescribed else []
        return [library.offered[key] for key in dict.fromkeys([*library.listing.whole, *found])]


def _named_in(answer: str, skills: Sequence[Skill]) -> Skill | None:
    """By the answer's first word. A small model often gets only the start of a name right, as in SQL for sql-review."""
    first = re.search(r"\w(?:[\w:/.-]*\w)?", answer)
    if first is None or first[0].lower() in ("none", "a", "i", "the"):
        return None
    name = spelling(first[0], skills)
    if name:
        meant = [skill for skill in skills if skill.key == name] or [skill for skill in skills if skill.name == name]
    else:
        meant = [skill for skill in skills if _start_of(skill.name) == _start_of(first[0])]
    return meant[0] if len(meant) == 1 else None


def _start_of(name: str) -> str:
    return re.split(r"[\W_]", name.lower())[0]


def _unanswered_input(entries: Sequence[Entry]) -> str:
    """What the user has said since the last reply. Empty if that came with a skill, as `/name` does."""
    said: list[str] = []
    for entry in reversed(entries):
        if isinstance(entry, Reply):
            break
        if isinstance(entry, Message) and not entry.injection:
            said.insert(0, entry.text)
    asked = "\n".join(said).strip()
    return "" if asked.startswith("/") else asked[:_REQUEST_CHARS]
