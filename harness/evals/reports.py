"""An evaluation as lines of text, as JUnit, as one HTML page and as JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

from durable import redact
from harness.evals.files import make_folder
from harness.evals.results import Arm, Evaluation, Outcome, Rate, total_cost
from harness.options import Folder
from harness.workdir import write_whole

_TITLES = {"old": "Old skill", "new": "With the skill", "without": "Without it"}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def summary(evaluation: Evaluation) -> list[list[str]]:
    """A table of pass rates with their intervals: a heading, a row for each skill and kind of case, and the total."""
    arms = _arms(evaluation)
    rows = [["Skill", "Cases", *(_TITLES[arm] for arm in arms)]]
    for skill in dict.fromkeys(outcome.skill for outcome in evaluation.outcomes):
        for kind in ("triggers", "tasks"):
            rates = [Rate.of(item for item in evaluation.of(arm, skill) if _kind(item) == kind) for arm in arms]
            if any(rate.total for rate in rates):
                rows.append([skill, kind, *map(str, rates)])
    rows.append(["All", "", *(str(evaluation.rate(arm)) for arm in arms)])
    rows.append(["Cost", "", *(_spending(evaluation.of(arm)) for arm in arms)])
    return rows


def _junit(evaluation: Evaluation) -> str:
    """A suite for each skill, with its cases as they are now. The other arms are properties, and fail nothing."""
    root = ElementTree.Element("testsuites", name="harness eval")
    suites: dict[str, ElementTree.Element] = {}
    for arms in _by_case(evaluation):
        if outcome := arms.get("new"):
            if outcome.skill not in suites:
                suites[outcome.skill] = ElementTree.SubElement(root, "testsuite", name=outcome.skill)
            suites[outcome.skill].append(_test_case(outcome, arms))
    if left_out := list(_left_out(evaluation)):
        ElementTree.SubElement(root, "testsuite", name="not run").extend(left_out)
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return _fit_to_write(ElementTree.tostring(root, encoding="unicode", xml_declaration=True)) + "\n"


def _html(evaluation: Evaluation) -> str:
    """One page with no script, which loads nothing. Each case has its arms side by side, the failures first."""
    import jinja2

    source = (files("harness.evals") / "report.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    environment.filters["spending"] = _spending
    cases = [(_verdict(arms), arms) for arms in _by_case(evaluation) if "new" in arms]
    order = ("regressed", "failed", "fixed", "passed")
    page = environment.from_string(source).render(
        evaluation=evaluation,
        table=summary(evaluation),
        cases=sorted(cases, key=lambda case: order.index(case[0])),
        titles={arm: _TITLES[arm] for arm in _arms(evaluation)},
    )
    return _fit_to_write(page)


def write_reports(evaluation: Evaluation, out: Folder) -> list[Path]:
    """Write report.html, junit.xml and results.json into the folder, and give their paths."""
    folder = Path(out or ".").expanduser()
    make_folder(folder)
    texts = {"report.html": _html(evaluation), "junit.xml": _junit(evaluation), "results.json": _json(evaluation)}
    for name, text in texts.items():
        write_whole(folder / name, text.encode())
    return [folder / name for name in texts]


def _json(evaluation: Evaluation) -> str:
    data = asdict(evaluation)
    for written, outcome in zip(data["outcomes"], evaluation.outcomes, strict=True):
        written.update(passed=outcome.passed, instead=outcome.instead)
    rates = {arm: evaluation.rate(arm) for arm in _arms(evaluation)}
    data["rates"] = {arm: {**asdict(rate), "interval": rate.interval} for arm, rate in rates.items()}
    return redact(json.dumps(data, indent=2)) + "\n"


def _fit_to_write(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", redact(text))


def _arms(evaluation: Evaluation) -> list[Arm]:
    present = {"new", *(outcome.arm for outcome in evaluation.outcomes)}
    return sorted((arm for arm in get_args(Arm) if arm in present), key=list(_TITLES).index)


def _kind(outcome: Outcome) -> str:
    return "triggers" if outcome.case.is_trigger else "tasks"


def _spending(outcomes: list[Outcome]) -> str:
    trials = [trial for outcome in outcomes for trial in outcome.trials]
    cost = total_cost(trial.cost for trial in trials)
    price = "price unknown" if cost is None else f"${cost:.4f}"
    return f"{sum(trial.usage.total_tokens for trial in trials):,} tokens, {price}"


def _by_case(evaluation: Evaluation) -> list[dict[Arm, Outcome]]:
    cases: dict[tuple[str, str], dict[Arm, Outcome]] = {}
    for outcome in evaluation.outcomes:
        cases.setdefault((outcome.skill, outcome.case.name), {})[outcome.arm] = outcome
    return list(cases.values())


def _verdict(arms: dict[Arm, Outcome]) -> str:
    passed = arms["new"].passed
    if "old" in arms and arms["old"].passed != passed:
        return "fixed" if passed else "regressed"
    return "passed" if passed else "failed"


def _test_case(outcome: Outcome, arms: dict[Arm, Outcome]) -> ElementTree.Element:
    case = outcome.case
    element = ElementTree.Element(
        "testcase", classname=outcome.skill, name=case.name, file=case.source, line=str(case.line)
    )
    if others := [other for other in arms.values() if other is not outcome]:
        properties = ElementTree.SubElement(element, "properties")
        for other in others:
            ElementTree.SubElement(properties, "property", name=other.arm, value="passed" if other.passed else "failed")
    if not outcome.passed:
        failure = ElementTree.SubElement(element, "failure", message=outcome.faults[0], type=_verdict(arms))
        failure.text = "\n".join([case.prompt, "", *outcome.faults])
    return element


def _left_out(evaluation: Evaluation) -> Iterator[ElementTree.Element]:
    found = [(f"{item.source}:{item.line}", item.fix, item.severity == "error") for item in evaluation.diagnostics]
    if evaluation.unfinished:
        found.append(("cost limit", f"{evaluation.unfinished} trials were not run", True))
    for name, message, is_error in found:
        element = ElementTree.Element("testcase", classname="not run", name=name)
        ElementTree.SubElement(element, "error" if is_error else "skipped", message=message)
        yield element
