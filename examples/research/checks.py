"""The gates that workflow.yaml names. The agent is shown their docstrings, with the file's settings."""

import re

import yaml
from pydantic import ValidationError
from report import Chapter, Summary, load

from durable import RunContext
from harness.gates import Failure
from harness.tools.fetch import pages_read


def chapter(run: RunContext, name: str, least_claims: int = 1, least_sources: int = 1):
    """The chapter fits its schema, and each claim quotes a fetched page in words that hold the claim's figure."""
    if faults := schema_faults(Chapter, run, name):
        yield from faults
        return
    claims = load(Chapter, run.workdir, name).claims
    if len(claims) < least_claims:
        yield Failure("thin", name, f"make at least {least_claims} claims")
    if len({claim.source for claim in claims}) < least_sources:
        yield Failure("few-sources", name, f"quote at least {least_sources} pages", warning=True)
    pages = pages_read(run.log)
    for claim in claims:
        url = str(claim.source)
        where = f"{name}/{claim.id}"
        texts = [plain(page.text) for page in pages if page.url == url]
        if not texts:
            yield Failure("not-fetched", url, "fetch this page before you cite it")
        if not any(plain(claim.quote) in text for text in texts):
            yield Failure("misquoted", where, "copy the page's exact words", follows=(f"not-fetched:{url}",))
        if claim.figure and claim.figure.value not in numbers_in(claim.quote):
            yield Failure("unquoted-figure", where, "quote the words that give the figure", follows=("misquoted",))


def whole_report(run: RunContext, chapters: list[str]):
    """The chapters still hold, share no claim id and agree on each figure; the summary lists them and cites claims."""
    claim_ids = set()
    first_figures = {}
    for name in chapters:
        failures = list(chapter(run, name))
        yield from failures
        if any(failure.code == "invalid" for failure in failures):
            return
        for claim in load(Chapter, run.workdir, name).claims:
            where = f"{name}/{claim.id}"
            if claim.id in claim_ids:
                yield Failure("duplicate-id", where, "give it an id of its own")
            claim_ids.add(claim.id)
            if figure := claim.figure:
                value, other = first_figures.setdefault(figure.name, (figure.value, where))
                if value != figure.value:
                    fix = f"{other} says {value:,.10g} and {where} says {figure.value:,.10g}: keep the better source"
                    yield Failure("disagreement", figure.name, fix)
    yield from summary_faults(run, chapters, claim_ids)


def summary_faults(run: RunContext, chapters: list[str], claim_ids: set[str]):
    if faults := schema_faults(Summary, run, "summary"):
        yield from faults
        return
    summary = load(Summary, run.workdir, "summary")
    if summary.chapters != chapters:
        yield Failure("wrong-chapters", "summary", f"set chapters to {chapters}")
    cited = {claim_id for finding in summary.findings for claim_id in finding.claims}
    for claim_id in sorted(cited - claim_ids):
        yield Failure("unknown-claim", f"summary/{claim_id}", "cite the id of a claim in a chapter")


def schema_faults(model, run: RunContext, name: str) -> list[Failure]:
    """Why the file does not load as its model, if it does not."""
    file = f"{name}.yaml"
    try:
        load(model, run.workdir, name)
    except FileNotFoundError:
        return [Failure("invalid", file, "write this file")]
    except yaml.YAMLError as error:
        return [Failure("invalid", file, "make it valid YAML", detail=str(error))]
    except ValidationError as error:
        return [Failure("invalid", file, describe(fault)) for fault in error.errors()]
    return []


def describe(fault) -> str:
    field = ".".join(str(part) for part in fault["loc"])
    return f"{field}: {fault['msg']}"


def numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", text)]


def plain(text: str) -> str:
    return " ".join(text.split())
