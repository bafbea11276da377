import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples/analyst/main.py"


def analyst(*arguments):
    return subprocess.check_output([sys.executable, SCRIPT, *arguments], text=True)


def figures(output):
    return re.findall(r"[\d.]+%", output.partition("completed: ")[2])


def test_each_specialist_is_refused_once_then_answers_from_its_skill():
    output = analyst()
    assert "The model is scripted" in output
    for name in ("industrial-analyst", "software-analyst"):
        assert f"[{name} is told] Your answer is not accepted" in output
    assert figures(output) == ["7.7%", "7.6%"]


def test_a_restatement_counts_only_once_it_was_filed():
    assert figures(analyst("2024-12-31")) == ["1.2%", "1.1%"]
    early = analyst("2023-12-31")
    assert "%" not in early
    assert "completed" not in early
