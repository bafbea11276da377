"""Files of cases as people save them, and what `check` says of them with no model."""

import json

import pytest

from harness import Harness, Skill
from harness.lint import check
from resolvers import code, evals, fs
from tests.support.files import skill_file, write

QUERY = '{"query": "Où est ma commande ?", "should_trigger": true}'


def read(text, name="evals.json", **others):
    files = {f"evals/{name}": text if isinstance(text, str | bytes) else json.dumps(text, indent=1), **others}
    return evals.read(Skill(name="orders", description="Orders.", body="Body.", files=files))


@pytest.mark.parametrize(
    "text",
    [
        f"[{QUERY}]",
        f"\ufeff[\r\n{QUERY}\r\n]\r\n",
        f"// Cases\n[{QUERY}, /* more to come */]",
        QUERY,
        f'{{"skill_name": "orders", "evals": [{QUERY}]}}',
        f'{{"queries": [{QUERY}]}}',
        '{"should_trigger": ["Où est ma commande ?"], "should_not_trigger": []}',
        '[{"Prompt": "O\\u00f9 est ma commande ?", "shouldTrigger": "TRUE", "files": null, "category": "x"}]',
    ],
)
def test_each_way_of_saving_a_trigger_gives_the_same_case(text):
    [case], faults = read(text)
    assert (case.name, case.prompt, case.should_trigger, case.is_trigger) == (
        "evals:1",
        "Où est ma commande ?",
        True,
        True,
    )
    assert faults == []


def test_assertions_and_expectations_are_sentences_or_exact_checks():
    first = {
        "id": 7,
        "prompt": "Chart it.",
        "files": ["evals/files/data", "notes.txt"],
        "assertions": ["It is polite.", {"type": "not-contains", "value": "oops", "file": "out\\a.txt"}],
        "expectations": [{"name": "axes", "description": "Both axes have labels."}],
    }
    files = {"evals/files/data/a.csv": "1", "evals/notes.txt": "2"}
    cases, faults = read({"evals": [first, {"prompt": "Again.", "expected_output": "A chart."}]}, **files)
    assert [(case.name, case.line) for case in cases] == [("evals:7", 5), ("evals:2", 26)]
    assert cases[0].files == {"data/a.csv": "evals/files/data/a.csv", "notes.txt": "evals/notes.txt"}
    assert [(item.kind, item.text) for case in cases for item in case.checks] == [
        ("graded", "It is polite."),
        ("contains", 'out/a.txt not_contains "oops"'),
        ("graded", "Both axes have labels."),
        ("graded", "The result is as expected: A chart."),
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"prompt": " "}, 'give it a "prompt" or a "query"'),
        ({"should_trigger": "maybe"}, '"should_trigger" is true or false, not "maybe"'),
        ({"asertions": ["x"]}, 'there is no field "asertions": did you mean "assertions"?'),
        ({"id": 1}, "an earlier case is evals:1 too"),
        ({"files": ["../../etc/passwd"]}, 'the skill\'s folder has no "../../etc/passwd"'),
        ({"assertions": [{"type": "contians", "value": "x"}]}, 'did you mean "contains"?'),
        ({"assertions": [{"type": "contains", "value": 5}]}, "some text in quotes, not 5"),
        ({"assertions": [{"type": "contains", "value": "x", "ignore_case": True}]}, 'remove "ignorecase"'),
        ({"assertions": [{"type": "regex", "value": "("}]}, 'mend the pattern "("'),
        ({"assertions": [{"type": "file_exists", "value": "a/../../x"}]}, "name a file inside the workspace"),
        ({"assertions": [{"type": "contains"}]}, 'a "value" to check, or a "text" for a model to grade'),
    ],
)
def test_a_bad_case_is_named_and_costs_only_itself(fields, fix):
    cases, [fault] = read([{"query": "Fine.", "should_trigger": False}, {"prompt": "Hello.", **fields}])
    assert [case.prompt for case in cases] == ["Fine."]
    assert (fault.code, fault.severity, fault.source, fault.line) == ("bad-case", "error", "orders/evals/evals.json", 7)
    assert fault.fix.startswith("case 2: ")
    assert fix in fault.fix


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("evals.json", '[\n{"query": "a"\n{', ("bad-json", "error", 3)),
        ("evals.json", '[{"query": "a", "query": "b"}]', ("bad-json", "error", 1)),
        ("evals.json", f"[{QUERY}]".encode("utf-16"), ("not-utf8", "error", 1)),
        ("evals.json", "", ("no-cases", "error", 1)),
        ("grading.json", '{"summary": {}}', ("no-cases", "warning", 1)),
        ("evals.yaml", "- query: a", ("no-cases", "warning", 1)),
    ],
)
def test_a_file_that_cannot_be_used_says_why(name, text, found):
    cases, [fault] = read(text, name)
    assert (cases, (fault.code, fault.severity, fault.line)) == ([], found)


def test_an_input_beside_the_cases_is_not_taken_for_more_of_them():
    cases, faults = read([{"prompt": "Sum it.", "files": ["evals/rows.json"]}], **{"evals/rows.json": '[{"a": 1}]'})
    assert ([case.prompt for case in cases], faults) == (["Sum it."], [])


def findings(*sources):
    report = check(Harness.new(skills=sources, store="memory://"), ignore=["missing-name"])
    return [(item.code, item.line, item.fix) for item in report.findings]


def test_check_warns_of_a_query_that_only_its_own_case_would_find(tmp_path):
    queries = [
        {"query": "Please refund order 5.", "should_trigger": True},
        {"query": "I want my money back for the parcel.", "should_trigger": True},
        {"query": "Write a poem.", "should_trigger": False},
    ]
    files = {
        "refunds/SKILL.md": skill_file("Refunds an order."),
        "refunds/evals/triggers.json": "[\n" + ",\n".join(map(json.dumps, queries)) + "\n]",
        "shipping/SKILL.md": skill_file("Tracks a parcel."),
    }
    fix = (
        "a search for 'I want my money back for the parcel.' finds shipping and not 'refunds': "
        "put the request's words in the description, or in `examples`"
    )
    assert findings(fs.skills(write(tmp_path, files))) == [("trigger-not-found", 3, fix)]
    write(tmp_path, {"refunds/SKILL.md": skill_file("Refunds an order.", examples="[money back]")})
    assert findings(fs.skills(tmp_path)) == []


@pytest.mark.parametrize(
    ("other", "collides"),
    [
        ({"description": "Review the pull request for bugs and for style faults."}, True),
        ({"description": "Open a pull request."}, False),
        ({"disable_model_invocation": True}, False),
        ({"paths": ("*.go",)}, False),
    ],
)
def test_check_warns_of_descriptions_that_a_model_cannot_tell_apart(other, collides):
    shared = {"description": "Review a pull request for bugs and style.", "body": "Body.", "paths": ("*.py",)}
    skills = code.skills(Skill(name="review", **shared), Skill(name="critique", **shared | other))
    fix = (
        "'critique' and 'review' share 83% of the words of their descriptions, so a model may load the wrong one: "
        "say what sets each apart"
    )
    assert findings(skills) == [("similar-descriptions", 1, fix)] * collides


def test_check_finds_the_nearest_description_among_many_made_from_one_template():
    about = [f"Prepare the monthly ledger of branch{n} in region{n}." for n in range(200)]
    about.append("Prepare the monthly ledger of branch150 in region150 again.")
    skills = [Skill(name=f"s{n:03d}", description=text, body="Body.") for n, text in enumerate(about)]
    assert [fix.partition(" of the words")[0] for _, _, fix in findings(code.skills(*skills))] == [
        "'s200' and 's150' share 83%"
    ]
