import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from resolvers import fs, layer
from tests.resolvers.files import codes, write

seeded = settings(
    derandomize=True, max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def agent(repo):
    def read(head):
        write(repo / "x.md", f"---\n{head}\n---\nBody.")
        return layer([fs.agents("x.md")], repo)

    return read


@pytest.fixture
def skill(repo):
    def read(content):
        write(repo / "x/SKILL.md", content)
        return layer([fs.skills(".")], repo)

    return read


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("yes", "yes"),
        ("1.10", "1.10"),
        ("2024-03-09", "2024-03-09"),
        ("[draft]", "[draft]"),
        ("[WIP] Does things", "[WIP] Does things"),
        ("{{ name }} helper", "{{ name }} helper"),
        ("#1 helper", "#1 helper"),
        ("C# only.  Really.", "C# only.  Really."),
        ("Use the # sign", "Use the # sign"),
        ("Does things  # a comment", "Does things"),
        ('"Quoted" # a comment', "Quoted"),
        ("Row #4 and\n  row #5", "Row #4 and row #5"),
        ("Use for: birds,\n  squirrels.", "Use for: birds, squirrels."),
        ("\n  Use when: it rains", "Use when: it rains"),
        ("*Bold* claim", "*Bold* claim"),
        ("!important thing", "!important thing"),
        ("`code` first", "`code` first"),
        ("> Quoted remark", "> Quoted remark"),
        ('"Say "hi" nicely"', 'Say "hi" nicely'),
        ('"a" or "b"', '"a" or "b"'),
        ("'It's here'", "It's here"),
        (r'"Reads C:\dir"', r"Reads C:\dir"),
        (r'"Smile \ud83d\ude00"', "Smile 😀"),
        ("|\nNot indented.\nAt all.", "Not indented.\nAt all."),
        ("Cases:\n- one\n- two", "Cases:\n- one\n- two"),
        ("See:\n<example>\nname: Bo\ntools: saw\n</example>", "See:\n<example>\nname: Bo\ntools: saw\n</example>"),
    ],
)
def test_a_description_is_the_text_that_its_author_wrote(agent, written, text):
    item = agent(f"description: {written}\ntools: Read\nmaxTurns: 5")["x"]
    assert (item.description, item.tools, item.extra) == (text, ("Read",), {"maxTurns": 5})


@pytest.mark.parametrize(
    ("written", "name"), [("007", "007"), ("no", "no"), ("a # note", "a"), ("Fix #4", "Fix #4"), ("", "x")]
)
def test_a_name_is_text(agent, written, name):
    assert list(agent(f"name: {written}\ndescription: d")) == [name]


@pytest.mark.parametrize("description", ["d", "not: yaml"])
@pytest.mark.parametrize(
    ("written", "tools", "denied"),
    [
        ("", None, ()),
        ("tools:", (), ()),
        ("tools: ''", (), ()),
        ("tools: {}", (), ()),
        ("tools: *", ("*",), ()),
        ("tools: [*]", ("*",), ()),
        ("tools:\n  - *", ("*",), ()),
        ("tools: All tools", ("*",), ()),
        ("Tools: Read Grep", ("Read", "Grep"), ()),
        ("tools:Read,Grep,", ("Read", "Grep"), ()),
        ("tools:\xa0Read,\xa0Grep", ("Read", "Grep"), ()),
        ("tools:\n\t- Read\n\t- Grep", ("Read", "Grep"), ()),
        ("tools:\n- Read # why\n- Bash(git: x)", ("Read", "Bash(git: x)"), ()),
        ("tools: [Task(a, b), Read]", ("Task(a, b)", "Read"), ()),
        ("disallowedTools: Write, Edit", None, ("Write", "Edit")),
        ("tools:\n  write: false", None, ("write",)),
        ("tools: {read: true, bash: false}", ("read",), ("bash",)),
        ("tools:\n  '*': false\n  read: true", ("read",), ()),
        ("tools:\n  *: false", (), ()),
    ],
)
def test_absent_empty_and_star_tools_differ_in_every_spelling(agent, description, written, tools, denied):
    item = agent(f"description: {description}\n{written}")["x"]
    assert (item.tools, item.disallowed_tools) == (tools, denied)


def test_the_specifications_fields_and_unknown_keys_are_kept(skill):
    item = skill(
        "---\nid: x\nwhen: Rain.\nlicense: MIT\ncompatibility: Needs git\napplies_to: [a, b]\n"
        "disable-model-invocation: 'true'\nmetadata: &m {version: 1.10, on: 2024-03-09, n: 4}\n"
        "other: {<<: *m, n: .inf}\n---\n    indented\n"
    )["x"]
    assert (item.description, item.license, item.compatibility) == ("Rain.", "MIT", "Needs git")
    assert (item.applies_to, item.disable_model_invocation, item.body) == (("a", "b"), True, "    indented")
    assert item.metadata == {"version": "1.10", "on": "2024-03-09", "n": 4}
    assert item.extra == {"other": {**item.metadata, "n": ".inf"}}


@pytest.mark.parametrize(
    ("head", "code", "line"),
    [
        ("description: d\nname: X y", "name-format", 3),
        ("name: y\ndescription: d", "name-mismatch", 2),
        ("description: d", "missing-name", 1),
        ("name: x\ndescription: " + "d" * 1025, "long-description", 3),
        ("\nname: x\ndescription: a: b", "invalid-yaml", 4),
    ],
)
def test_a_breach_of_the_specification_is_only_a_warning(skill, head, code, line):
    catalog = skill(f"---\n{head}\n---\n")
    assert [(d.code, d.line, d.severity, d.spec) for d in catalog.diagnostics] == [(code, line, "warning", True)]
    assert len(catalog) == 1


CLEAN = "---\nname: x\ndescription: Café.\n---\nOne.\nTwo.\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN,
        CLEAN.replace("---\n", "--- \n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace("name", "  name").replace("description", "  description"),
        '---\n{"name": "x", "description": "Café."}\n---\nOne.\nTwo.',
    ],
)
def test_a_file_as_editors_save_it_reads_like_the_clean_one(skill, saved):
    assert skill(saved)["x"] == skill(CLEAN)["x"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
BAD = {
    "latin-1": (CLEAN.encode("latin-1"), "not-utf8", 3),
    "utf-16": (CLEAN.encode("utf-16"), "not-utf8", 1),
    "empty": ("", "no-frontmatter", 1),
    "unclosed": ("---\ndescription: d\n", "unclosed-frontmatter", 1),
    "no fields": ("---\n---\n", "missing-description", 1),
    "blank": ("---\nname: x\ndescription:\n---\n", "missing-description", 3),
    "big file": (CLEAN + "x" * 4_000_000, "too-large", 1),
    "big header": (f"---\ndescription: {'d' * 70_000}\n---\n", "too-large", 1),
    "aliases": (f"---\ndescription: d\n{BOMB}---\n", "too-large", 7),
    "nesting": (f"---\ndescription: d\na: {'[' * 100}{']' * 100}\n---\n", "too-large", 3),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_gets_its_line_and_costs_no_other(skill, repo, case):
    content, code, line = BAD[case]
    write(repo / "y/SKILL.md", CLEAN.replace("name: x", "name: y"))
    catalog = skill(content)
    assert (list(catalog), [(d.code, d.line) for d in catalog.diagnostics]) == (["y"], [(code, line)])


def test_a_flow_mapping_keeps_its_fields_apart(agent):
    item = agent("{name: x,\n description: C# help, tools: Read}")["x"]
    assert (item.description, item.tools) == ("C# help", ("Read",))


def test_a_repeated_key_is_reported(agent):
    assert codes(agent("description: d\nmodel: a\nmodel: b").diagnostics) == ["duplicate-key"]


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(st.text().filter(str.strip), values)
def test_what_a_yaml_writer_wrote_reads_back(agent, description, value):
    item = agent(yaml.safe_dump({"description": description, "other": value}))["x"]
    assert (item.description, item.extra) == (description.strip(), {"other": value})


PIECES = ["name: ", "description: ", "tools: ", "model: ", "<<: ", "&a ", "*a", "- ", ": ", "\n  ", "\n", "\n", "x"]
PIECES += [*"[]{}\"'#|>!?,\t\x85\u2028\x1b\\", "<a>", "</a>", "1e99", "...", "\\ud800", "!!python/name:os.system "]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_frontmatter_gives_an_artifact_or_an_error(agent, pieces):
    catalog = agent("description: d\n" + "".join(pieces))
    assert len(catalog) + sum(d.severity == "error" for d in catalog.diagnostics) == 1
    for item in catalog.values():
        assert type(item).model_validate_json(item.model_dump_json()) == item
