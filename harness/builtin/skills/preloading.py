"""Skills that are loaded without the model's asking."""

from durable import Message, Middleware, NextRun, Result, RunContext, in_thread
from harness.builtin.skills import loading
from harness.builtin.skills.library import Library


class Preloading(Middleware):
    """Gives an agent the skills that its definition names, and no skill that it already has in view."""

    required = False

    def __init__(self, library: Library) -> None:
        self._library = library

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        preloaded: list[Message] = []
        is_first_run = run.log.started is None  # One that answers an imported question has no input of its own.
        if self._library.given and (is_first_run or not run.resumed):
            for message in await in_thread(self._library.preloaded):
                # One that had to make room would only crowd the window again. The model knows how to get it back.
                if message.pin and loading.set_aside_text(run.log, message.pin) != message.text:
                    preloaded.append(message)
        run.input = [message for message in (*preloaded, *run.input) if not loading.repeats_a_skill(run.log, message)]
        return await next()
