"""The gates that workflow.yaml names. The agent is shown their docstrings, with the file's settings."""

import json
import re

import yaml
from pydantic import ValidationError
from report import Chapter, Summary, load

from durable import RunContext, ToolResult
from harness.gates import Failure


def chapter(run: RunContext, name: str, least_claims: int = 1, least_sources: int = 1):
    """The chapter fits its schema, and each claim quotes a fetched page in words that hold the claim's figure."""
    if not (written := (yield from parsed(Chapter, run, name))):
        return
    if len(written.claims) < least_claims:
        yield Failure("thin", name, f"make at least {least_claims} claims")
    if len({claim.source for claim in written.claims}) < least_sources:
        yield Failure("few-sources", name, f"quote at least {least_sources} pages", warning=True)
    pages = fetched(run)
    for claim in written.claims:
        url, where = str(claim.source), f"{name}/{claim.id}"
        if url not in pages:
            yield Failure("not-fetched", url, "fetch this page before you cite it")
        if not any(plain(claim.quote) in page for page in pages.get(url, ())):
            yield Failure("misquoted", where, "copy the page's exact words", follows=(f"not-fetched:{url}",))
        numbers = [float(n.replace(",", "")) for n in re.findall(r"\d[\d,]*(?:\.\d+)?", claim.quote)]
        if claim.figure and claim.figure.value not in numbers:
            yield Failure("unquoted-figure", where, "quote the words that give the figure", follows=("misquoted",))


def whole_report(run: RunContext, chapters: list[str]):
    """The chapters still hold, share no claim id and agree on each figure; the summary lists them and cites claims."""
    claims, figures = set(), {}
    for name in chapters:
        yield from (failures := list(chapter(run, name)))
        if any(failure.code == "invalid" for failure in failures):
            return
        for claim in load(Chapter, run.workdir, name).claims:
            where = f"{name}/{claim.id}"
            if claim.id in claims:
                yield Failure("duplicate-id", where, "give it an id of its own")
            claims.add(claim.id)
            if figure := claim.figure:
                value, other = figures.setdefault(figure.name, (figure.value, where))
                if value != figure.value:
                    fix = f"{other} says {value:,.10g} and {where} says {figure.value:,.10g}: keep the better source"
                    yield Failure("disagreement", figure.name, fix)
    if summary := (yield from parsed(Summary, run, "summary")):
        if summary.chapters != chapters:
            yield Failure("wrong-chapters", "summary", f"set chapters to {chapters}")
        for id in sorted({id for finding in summary.findings for id in finding.claims} - claims):
            yield Failure("unknown-claim", f"summary/{id}", "cite the id of a claim in a chapter")


def parsed(model, run: RunContext, name: str):
    """Returns the file as its model, or yields why it is not one."""
    try:
        return load(model, run.workdir, name)
    except FileNotFoundError:
        yield Failure("invalid", f"{name}.yaml", "write this file")
    except yaml.YAMLError as error:
        yield Failure("invalid", f"{name}.yaml", "make it valid YAML", detail=str(error))
    except ValidationError as error:
        for fault in error.errors():
            yield Failure("invalid", f"{name}.yaml", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")


def fetched(run: RunContext) -> dict[str, list[str]]:
    """What the session really read, by URL. The log has it all, even after compaction."""
    pages = {}
    for entry in run.log.backwards():
        if isinstance(entry, ToolResult) and entry.name == "fetch" and not entry.is_error:
            page = json.loads(entry.text)
            pages.setdefault(page["url"], []).append(plain(page["text"]))
    return pages


def plain(text: str) -> str:
    return " ".join(text.split())
