"""Other models to turn to."""

from dataclasses import replace

from durable.context import RunContext
from durable.entries import Reply
from durable.errors import AccessDenied, ModelUnavailable, Refused
from durable.events import Retrying
from durable.middleware import Middleware, NextModel
from durable.models import resolve
from durable.models.base import Model, Request


class Fallback(Middleware):
    """When a model stays unavailable, denies access or refuses, the rest of the run goes to the next of these."""

    def __init__(self, *models: str | Model) -> None:
        self.models = tuple(map(resolve, models))

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        *earlier, last = (request.model, *self.models)[run.locals.setdefault(self, 0) :]
        for model in earlier:
            try:
                return await next(replace(request, model=model))
            except (ModelUnavailable, AccessDenied, Refused) as error:
                run.locals[self] += 1
                run.emit(Retrying(f"{model.name}: {error}"))
        return await next(replace(request, model=last))
