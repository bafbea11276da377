"""Other models to turn to."""

from dataclasses import replace

from durable.entries import Reply
from durable.errors import AccessDenied, ModelUnavailable, Refused
from durable.events import Retrying
from durable.middleware.context import RunContext
from durable.middleware.hooks import Middleware, NextModel
from durable.models import Model, Request, resolve


class Fallback(Middleware):
    """When a model stays unavailable, denies access or refuses, the rest of the run goes to the next of these."""

    def __init__(self, *models: str | Model) -> None:
        self.models = tuple(map(resolve, models))

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        given_up = run.locals.setdefault(self, 0)
        *earlier, last = (request.model, *self.models)[given_up:]
        for position, model in enumerate(earlier, given_up):
            try:
                return await next(replace(request, model=model))
            except (ModelUnavailable, AccessDenied, Refused) as error:
                run.locals[self] = max(run.locals[self], position + 1)  # Several calls may fail on one model.
                run.emit(Retrying(f"{model.name}: {error}"))
        return await next(replace(request, model=last))
