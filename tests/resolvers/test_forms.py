"""The files in forms.json are invented, and their expected readings are model-labelled."""

import json
from pathlib import Path

import pytest

from resolvers import fs, layer
from tests.resolvers.files import codes, write

FORMS = json.loads(Path(__file__).with_name("forms.json").read_text())
PUBLIC = Path(__file__).parents[3] / "shared/data/public"


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form["id"])
def test_every_surveyed_form_reads_as_its_author_meant(form, repo):
    write(repo / form["path"], form["content"])
    catalog = layer([(fs.skills if form["kind"] == "skill" else fs.agents)(".")], repo)
    expect = form["expect"]
    if "diagnostic" in expect:
        assert (len(catalog), codes(catalog.diagnostics)) == (0, [expect["diagnostic"]])
        return
    (item,) = catalog.values()
    assert (item.name, item.description) == (expect["name"], expect["description"])
    assert (item.body if form["kind"] == "skill" else item.prompt) == expect["body"]
    assert item.tools == (tuple(expect["tools"]) if "tools" in expect else None)
    assert all(
        diagnostic.spec or diagnostic.code in ("unsupported-field", "cosmetic") for diagnostic in catalog.diagnostics
    )
    assert type(item).model_validate_json(item.model_dump_json()) == item


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public collections")
def test_every_public_skill_and_agent_loads(repo):
    skills = layer([fs.skills(PUBLIC / "superpowers"), fs.skills(PUBLIC / "wshobson")], repo)
    agents = layer([fs.agents(PUBLIC / "voltagent")], repo)
    assert len(skills) == len(list(PUBLIC.rglob("SKILL.md")))
    assert len(agents) == len([p for p in (PUBLIC / "voltagent").rglob("*.md") if p.name != "README.md"])
    assert [d for d in skills.diagnostics + agents.diagnostics if not d.spec] == []
