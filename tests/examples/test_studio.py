import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from durable import Agent
from harness.testing import ScriptedModel
from tests.support.provider import Provider, call

COMMAND = [sys.executable, Path(__file__).parents[2] / "examples/studio/main.py"]


def studio(*arguments, **variables):
    return subprocess.run([*COMMAND, *arguments], text=True, capture_output=True, env=os.environ | variables)


def test_the_poster_follows_the_new_direction_and_is_repaired(tmp_path):
    done = studio(tmp_path)
    assert done.returncode == 0 and "The model is scripted" in done.stdout
    story = ["[skill]", "not permitted in plan mode", "> Approved", "> Change of plan", "composer: [compose]"]
    places = [done.stdout.index(part) for part in (*story, "low-contrast", "overflow:", "Status: completed")]
    assert places == sorted(places)
    poster = ElementTree.parse(tmp_path / "art/poster.svg").getroot()
    assert [part.get("fill") for part in poster] == ["#101c3a", "#f5f1e6", "#cfe0ff", "#cfe0ff"]
    assert poster[1].get("font-size") == "60"

    log = Agent("poster", model=ScriptedModel([]), store=f"sqlite:///{tmp_path}/sessions.db").log().wait()
    assert {*log.state("memory:memory")["assets"], "poster"} == {path.stem for path in tmp_path.glob("art/*.svg")}
    said = [turn.text for turn in log.view]
    assert [text[:14] for text in said].index("Change of plan") < ["A night poster" in text for text in said].index(
        True
    )


def test_a_declined_plan_makes_nothing(tmp_path):
    done = studio(tmp_path, "--decline")
    assert done.returncode == 0 and "I have made nothing" in done.stdout and not any((tmp_path / "art").iterdir())


def test_the_budget_ends_the_repairs_and_says_so(tmp_path):
    done = studio(tmp_path, "--steps", "13")
    assert done.returncode == 1 and "limit of 13 steps" in done.stderr
    assert json.loads((tmp_path / "art/poster.json").read_text())["size"] == 96


def test_a_configured_model_is_used_and_held_to_the_plan_mode(tmp_path):
    with Provider([call("draw_motif", shape="sun"), "What colours?"]) as provider:
        done = studio(tmp_path, **provider.env)
    assert done.returncode == 0 and "scripted" not in done.stdout
    assert "not permitted in plan mode" in provider.requests[-1].results[0]
