"""Typed output. The answer is asked for as JSON text, which needs no forced tool choice and no change of tools."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from durable.entries import Entry, Message, Reply, RunEnded, text
from durable.errors import OutputInvalid, UsageError
from durable.middleware.context import RunContext
from durable.middleware.hooks import Middleware, NextRun, overriding
from durable.result import Result
from durable.tools.definition import describe_invalid

T = TypeVar("T")
_PIN = "run:output"
_ASK = "Give your final answer to this request as JSON, and nothing else. It must fit this schema:"
_NOT_THE_SCHEMA = "Write the data itself, and not the schema."
_INVALID = "Your answer is not valid."
_FENCED = re.compile(r"^```\w*\s*\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output(Middleware, Generic[T]):
    """Holds a run until its answer validates as `kind`."""

    def __init__(self, kind: type[T]) -> None:
        try:
            self._adapter = TypeAdapter(kind)
            self._schema = to_json(self._adapter.json_schema()).decode()
        except PydanticUserError as error:
            raise UsageError(f"output= takes a type that pydantic can describe as JSON, not {kind!r}") from error

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.entries or _PIN not in run.log.pins:
            run.input.append(text(f"{_ASK}\n{self._schema}\n{_NOT_THE_SCHEMA}", injection="meta", pin=_PIN))
        return await next()

    async def veto_stop(self, run: RunContext) -> str | None:
        try:
            self.parse(run.text)
        except ValidationError as error:
            faults = describe_invalid(error)
            answers = _answers_since_last_failure(run.entries)
            if answers > run.agent.tuning.output_retries:
                raise OutputInvalid(
                    f"the answer is still invalid after {answers - 1} corrections:\n{faults}"
                ) from error
            return f"{_INVALID}\n{faults}\nReply with the corrected JSON and nothing else."
        return None

    def finish(self, result: Result[Any], middleware: Sequence[Middleware]) -> Result[T]:
        """The result with its output. At a limit there is one only if it is valid, and needed nobody's consent."""
        if result.status in ("paused", "cancelled") or result.unchecked:
            return result
        if result.status == "limit" and overriding(middleware, "veto_stop"):
            return result  # The run is from an earlier build, so this one's vetoes have not accepted it either.
        try:
            return replace(result, output=self.parse(result.text))
        except ValidationError as error:
            if result.status == "completed":
                raise OutputInvalid(f"the run's answer is not of this type:\n{describe_invalid(error)}") from error
            return result

    def parse(self, answer: str) -> T:
        """The value in an answer, which may have a code fence or a few words around it."""
        last_fenced = _FENCED.findall(answer)[-1:]
        for candidate in (answer, *last_fenced):
            try:
                return self._adapter.validate_json(candidate)
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":
                    raise
        return self._adapter.validate_json(_between_brackets(answer))


def _answers_since_last_failure(entries: Sequence[Entry]) -> int:
    """The invalid answers so far, the latest included. A resume after `OutputInvalid` starts the count again."""
    corrections = 0
    has_answered = False
    for entry in reversed(entries):
        if isinstance(entry, RunEnded) and entry.reason.startswith(OutputInvalid.__name__):
            break
        has_answered = has_answered or isinstance(entry, Reply)
        if isinstance(entry, Message) and entry.text.startswith(_INVALID):
            corrections += 1
    return corrections + 1 if has_answered else 0


def _between_brackets(answer: str) -> str:
    """From the first opening bracket to the last closing one, or the whole answer if it has no such part."""
    openings = [answer.index(bracket) for bracket in "{[" if bracket in answer]
    end = max(answer.rfind("}"), answer.rfind("]")) + 1
    return answer[min(openings, default=0) : end] or answer
