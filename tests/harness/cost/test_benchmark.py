import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[3] / "benchmarks/cost/run.py"


def figures(workload):
    return json.loads(subprocess.check_output([sys.executable, BENCHMARK, "harness", "--workload", workload]))


def test_a_long_run_beside_117_tools_costs_under_40_cents_and_misses_nothing():
    long_run = figures("long-run")
    assert long_run["dollars"] < 0.40  # The results are the standard library's source, which differs by version.
    assert long_run["missed"] == 0


def test_a_live_session_sees_every_edit_and_an_added_skill_barely_costs_it():
    edited = figures("edited-skills")
    assert edited["after_adding"] <= 1.2
    assert edited["missed"] == 0
