import os
import subprocess
import sys
from pathlib import Path

from tests.support.provider import Provider, call

SCRIPT = Path(__file__).parents[2] / "examples/quickstart.py"


def demo(**variables):
    return subprocess.check_output([sys.executable, SCRIPT], text=True, env=os.environ | variables)


def test_the_projects_skill_wins_and_the_session_resumes_in_a_new_process():
    output = demo()
    assert "The model is scripted" in output
    assert "release-notes: repo/.agents/skills/release-notes/SKILL.md\n  replaces home/" in output
    assert "- Show the moon phase" in output
    assert output.endswith("They list 2 changes.\n")


def test_a_configured_model_is_used():
    with Provider([call("skill", name="release-notes"), "Notes.", "Two."]) as provider:
        output = demo(**provider.env)
    assert "scripted" not in output
    assert "Tidepool, next release" in provider.requests[-1].results[0]
