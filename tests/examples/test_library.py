import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples/library/main.py"


def library(*arguments):
    return subprocess.check_output([sys.executable, SCRIPT, *arguments], text=True).splitlines()


def test_the_planted_regression_is_caught_by_a_case_and_by_a_replay():
    lines = library()
    assert lines[0].startswith("The model is scripted")
    assert [line for line in lines if line.startswith(("REGRESSED", "FAILED"))] == [
        "REGRESSED refunds evals:recent: Please refund order A1."
    ]
    divergence = lines[lines.index("ticket-1: diverged (changed skill refunds)") + 1]
    assert divergence.endswith('give_credit(order="A1", cents=2400) where the log has refund(order="A1", cents=2400)')
    assert lines[-1] == "CI failed."


def test_without_it_the_job_passes():
    assert library("--clean")[-1] == "CI passed."
