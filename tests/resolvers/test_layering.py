import copy
import hashlib
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resolvers import AgentDef, Catalog, Instructions, Skill, UnknownName, code, fs, gather, layer
from tests.resolvers.files import codes, skill, write

HERE = Path("/nowhere")
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
skills = st.builds(
    Skill,
    name=st.sampled_from("abcd"),
    scope=st.sampled_from(["", "web"]),
    description=st.text(max_size=5),
    body=st.text(max_size=5),
    tools=st.none() | st.tuples() | st.tuples(st.just("*")),
)
sources = st.lists(st.lists(skills, max_size=5, unique_by=lambda s: s.key), max_size=4)


def make(name, scope=""):
    return Skill(name=name, scope=scope, description="d", body="b")


@seeded
@given(sources)
def test_the_last_source_wins_a_key_at_its_first_position_and_the_losers_are_kept(lists):
    catalog = layer([code.skills(*items) for items in lists], HERE)
    flat = [item for items in lists for item in items]
    assert list(catalog) == list(dict.fromkeys(item.key for item in flat))
    for key, winner in catalog.items():
        assert [*catalog.replaced.get(key, ()), winner] == [item for item in flat if item.key == key]


@seeded
@given(sources, st.integers(0, 4))
def test_layering_in_two_steps_equals_layering_at_once(lists, cut):
    resolvers = [code.skills(*items) for items in lists]
    lower = code.skills(*layer(resolvers[:cut], HERE).values())
    assert list(layer([lower, *resolvers[cut:]], HERE).items()) == list(layer(resolvers, HERE).items())


@seeded
@given(skills)
def test_an_artifact_round_trips_with_its_digest(item):
    digest = item.digest
    restored = Skill.model_validate_json(item.model_dump_json())
    assert (restored, restored.digest, hash(restored)) == (item, digest, hash(item))
    assert digest == hashlib.sha256(item.model_dump_json().encode()).hexdigest() == copy.deepcopy(item).digest
    assert item.model_copy(update={"body": item.body + "!"}).digest != digest


def test_functions_stay_out_of_dumps():
    item = Skill(name="a", description="d", body="b", functions=[print])
    assert item.functions == (print,) and item.digest == make("a").digest


def test_a_bare_name_works_where_it_is_unambiguous_and_a_wrong_one_gets_suggestions():
    catalog = Catalog([make("deploy", "web"), make("deploy", "api"), make("review", "web"), make("a"), make("a", "x")])
    assert (catalog.find("review").key, catalog.find("api:deploy").scope, catalog.find("a").scope) == (
        "web:review",
        "api",
        "",
    )
    with pytest.raises(UnknownName, match="ambiguous: use one of 'web:deploy', 'api:deploy'"):
        catalog.find("deploy")
    with pytest.raises(UnknownName, match="nearest are 'web:review'"):
        catalog.find("Reveiw")


def test_the_project_beats_the_user_and_dot_agents_beats_dot_claude(repo, home):
    paths = [skill(base / dot / "skills/a") for base in (home, repo) for dot in (".claude", ".agents")]
    (repo / "web").mkdir()
    for workdir in repo, repo / "web":
        catalog = layer(fs.standard_skills(), workdir)
        assert [item.source for item in (*catalog.replaced["a"], catalog["a"])] == [str(path) for path in paths]


def test_one_folder_reached_twice_replaces_nothing(repo):
    skill(repo / ".agents/skills/a")
    (repo / ".claude").symlink_to(".agents")
    catalog = layer(fs.standard_skills(), repo)
    assert (list(catalog), dict(catalog.replaced), catalog.diagnostics) == (["a"], {}, ())


def test_within_a_source_the_first_of_a_name_stays_and_the_fault_is_logged(repo, caplog):
    write(repo / "a.md", "---\nname: x\ndescription: First.\n---")
    second = write(repo / "b.md", "---\nname: x\ndescription: Second.\n---")
    with caplog.at_level(logging.WARNING):
        catalog = layer([fs.agents(".")], repo)
    assert (catalog["x"].description, codes(catalog.diagnostics)) == ("First.", ["duplicate-name"])
    assert caplog.messages[0].startswith(f"{second}:1: duplicate-name: rename")


def test_any_object_with_resolve_is_a_resolver():
    class Database:
        def resolve(self, workdir):
            yield make(workdir.name)

    assert list(layer([Database()], HERE)) == ["nowhere"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layer(["skills"], HERE), "not str: wrap a path"),
        (lambda: layer([Path("skills")], HERE), "wrap a path"),
        (lambda: layer([fs.standard_skills()], HERE), "not list"),
        (lambda: layer(fs.skills("a"), HERE), "a list of resolvers"),
        (lambda: layer([fs.skills("a"), fs.agents("b")], HERE), "gives AgentDef, not Skill"),
        (lambda: layer([fs.agents("b")], HERE, Skill), "gives AgentDef, not Skill"),
        (lambda: layer([fs.instructions("b")], HERE), "gives Instructions"),
        (lambda: gather([fs.skills("a")], HERE), "gives Skill, not Instructions"),
        (lambda: code.skills(AgentDef(name="a", description="d", prompt="p")), "not AgentDef"),
        (lambda: fs.skills(None), "expected a path"),
    ],
)
def test_a_hosts_wrong_argument_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_instructions_in_code_are_nested_only_below_the_workdir():
    items = [Instructions(content="x", dir=dir) for dir in (None, "", "./web/", HERE / "api", HERE, "..")]
    found, _ = gather([code.instructions(*items)], HERE)
    assert [item.dir for item in found if item.nested] == ["web", "api"] and len(found) == 6


def test_importing_loads_no_parser_or_filesystem():
    heavy = {"yaml", "frontmatter", "fsspec", "markdown_it"}
    script = f"import sys, resolvers; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).strip() == b"set()"
