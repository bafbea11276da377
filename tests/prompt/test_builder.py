import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

import prompt
from durable import UsageError
from resolvers import AgentDef, Instructions, Skill

SKILL = Skill(name="deploy", description="Ships\nthe build.", body="SECRET BODY")
ENV = prompt.Env(
    skills={"deploy": SKILL},
    agents={"critic": AgentDef(name="critic", description="Finds faults.", prompt="SECRET PROMPT")},
    instructions=(
        Instructions(content="First."),
        Instructions(content="Second."),
        Instructions(content="Deep.", dir="web"),
    ),
    workdir=Path("/srv/repo"),
)


def test_empty_sections_are_left_out():
    text = prompt.default_builder(prompt.Env(instructions=(Instructions(content=" \n"),)))
    assert len(text.splitlines()) == 1


def test_each_skill_and_agent_is_listed_once_by_name_and_description_only():
    text = prompt.default_builder(ENV)
    assert text.count("deploy") == text.count("- deploy: Ships the build.\n") == 1
    assert "- critic: Finds faults." in text
    assert "SECRET" not in text


def test_instructions_apply_in_order_and_nested_ones_stay_out():
    text = prompt.default_builder(ENV)
    assert text.index("First.") < text.index("Second.")
    assert "Deep." not in text


def test_the_date_and_workdir_go_in_the_seed_and_not_the_prompt():
    (seed,) = prompt.default_seed(ENV)
    assert seed.injection == "meta"
    for fact in ("/srv/repo", str(date.today())):
        assert fact in seed.text
        assert fact not in prompt.default_builder(ENV)
    assert prompt.no_seed(ENV) == []


def test_artifact_text_is_never_rendered_or_escaped():
    raw = "{{ 7 * 7 }} {% raw %} <b> & {# note"
    env = prompt.Env(instructions=(Instructions(content=raw),), skills={"s": Skill(name="s", description=raw, body="")})
    assert prompt.default_builder(env).count(raw) == 2


def test_a_template_can_extend_or_replace_the_default():
    extended = prompt.template('{% extends "default.j2" %}{% block intro %}You are Ada.\n{% endblock %}')(ENV)
    assert extended.startswith("You are Ada.")
    assert "- deploy:" in extended
    assert prompt.template("Skills: {{ skills | join(', ') }}")(ENV) == "Skills: deploy"


def test_a_broken_template_says_what_is_wrong():
    with pytest.raises(UsageError, match="line 2"):
        prompt.template("fine\n{% if %}")
    with pytest.raises(UsageError, match=r"'skils' is undefined.*skills"):
        prompt.template("{{ skils }}")(ENV)


def test_a_host_file_that_shadows_our_package_is_named(tmp_path):
    (tmp_path / "prompt.py").write_text("GREETING = 'hi'")
    (tmp_path / "main.py").write_text("from harness import Harness")
    done = subprocess.run([sys.executable, tmp_path / "main.py"], capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert str(tmp_path / "prompt.py") in last
