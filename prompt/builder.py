"""System prompts from Jinja2 templates. Artifact text is a value in them, and is never itself rendered."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from durable import UsageError
from prompt.env import Env
from resolvers import Instructions

if TYPE_CHECKING:
    import jinja2

Builder: TypeAlias = Callable[[Env], str]
_ESCAPES = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": " "})


def default_builder(env: Env) -> str:
    """An introduction, then the instructions, the skill index and the agents; empty sections are left out."""
    return _environment().get_template("default.j2").render(vars(env)).strip()


def quoted(item: Instructions) -> str:
    """Instructions as the model reads them: in tags, which name their source if it has a label."""
    source = f' source="{item.label.translate(_ESCAPES)}"' if item.label else ""
    return f"<instructions{source}>\n{item.content.strip()}\n</instructions>"


def template(source: str) -> Builder:
    """A builder from a template, whose variables are the fields of `Env`.

    To extend the default, start with `{% extends "default.j2" %}` and override some of the blocks `intro`,
    `instructions`, `skills`, `agents`, `tools` and `extra`.
    """
    import jinja2

    try:
        compiled = _environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"line {error.lineno} of the prompt template: {error.message}") from error

    def build(env: Env) -> str:
        try:
            return compiled.render(vars(env)).strip()
        except jinja2.TemplateError as error:
            known = f'it can use {", ".join(vars(env))} and extend "default.j2"'
            raise UsageError(f"the prompt template failed ({error}): {known}") from error

    return build


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, auto_reload=False
    )
    environment.filters["line"] = lambda text: " ".join(text.split())
    environment.filters["quoted"] = quoted
    return environment
