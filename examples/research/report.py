"""The report's models. The agent's instructions, the gates and the HTML all come from these."""

from pathlib import Path
from typing import Annotated

import jinja2
import yaml
from pydantic import BaseModel, Field, HttpUrl


class Figure(BaseModel, extra="forbid"):
    name: str = Field(description="What is counted. Use the same name for the same thing in every chapter.")
    value: float


class Claim(BaseModel, extra="forbid"):
    id: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
    text: str
    source: HttpUrl
    quote: Annotated[str, Field(min_length=20)]
    figure: Figure | None = None


class Chapter(BaseModel, extra="forbid"):
    title: str
    claims: list[Claim]


class Finding(BaseModel, extra="forbid"):
    text: str
    claims: Annotated[list[str], Field(min_length=1, description="The ids of the claims that support it.")]


class Summary(BaseModel, extra="forbid"):
    title: str
    chapters: list[Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]] = Field(description="Their names, in order.")
    findings: Annotated[list[Finding], Field(min_length=1)]


def load(model, folder: Path, name: str):
    return model.model_validate(yaml.safe_load((folder / f"{name}.yaml").read_bytes()))


def render(folder: Path) -> str:
    """The report as one static page. No model is involved."""
    summary = load(Summary, folder, "summary")
    chapters = [load(Chapter, folder, name) for name in summary.chapters]
    claims = [claim for chapter in chapters for claim in chapter.claims]
    numbers = {claim.id: number for number, claim in enumerate(claims, 1)}
    template = jinja2.Template(Path(__file__).with_name("report.html.j2").read_text("utf-8"), autoescape=True)
    return template.render(summary=summary, chapters=chapters, numbers=numbers)
