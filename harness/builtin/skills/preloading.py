"""Skills that are loaded without the model's asking."""

from durable import Message, Middleware, NextRun, Result, RunContext, in_thread
from harness.builtin.skills import loading
from harness.builtin.skills.library import Library
from harness.builtin.skills.placeholders import Placeholders
from harness.workdir import Places


class Preloading(Middleware):
    """Gives an agent the skills that its definition names, and no skill that it already has in view."""

    required = False

    def __init__(self, library: Library) -> None:
        self._library = library

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        preloaded: list[Message] = []
        is_first_run = run.log.started is None  # One that answers an imported question has no input of its own.
        if self._library.given and (is_first_run or not run.resumed):
            preloaded = await in_thread(self._missing, run)
        run.input = [message for message in (*preloaded, *run.input) if not loading.repeats_a_skill(run.log, message)]
        return await next()

    def _missing(self, run: RunContext) -> list[Message]:
        """The skills that the role lists. One that does not exist is for `harness check` to report."""
        messages = []
        for skill in self._library.given.values():
            if self._library.runs_commands(skill) and loading.was_loaded(run.log, skill):
                continue
            message = self._library.input_for(Placeholders(skill, "", run.agent, Places.of(run)), run.agent)
            # One that had to make room would only crowd the window again. The model knows how to get it back.
            if loading.set_aside_text(run.log, loading.pin(skill)) != message.text:
                messages.append(message)
        return messages
