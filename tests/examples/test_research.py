import os
import subprocess
import sys
from pathlib import Path

import yaml

from durable import Agent, Reply, RunStarted
from harness.testing import ScriptedModel
from tests.support.provider import Provider

COMMAND = [sys.executable, Path(__file__).parents[2] / "examples/research/main.py"]


def research(*arguments, **variables):
    return subprocess.run([*COMMAND, *arguments], text=True, capture_output=True, env=os.environ | variables)


def session(folder):
    return Agent("report", model=ScriptedModel([]), store=f"sqlite:///{folder}/sessions.db")


def test_the_gates_catch_three_mistakes_and_the_page_comes_from_the_yaml(tmp_path):
    done = research(tmp_path)
    assert done.returncode == 0 and "The model is scripted" in done.stdout and "invented" in done.stdout
    assert all(f"  {code}: " in done.stdout for code in ("not-fetched", "misquoted", "disagreement"))
    assert session(tmp_path).log().wait().state("harness.acknowledged") == {
        "few-sources:costs": "Only the audit gives any costs."
    }
    page = (tmp_path / "report.html").read_text()
    assert "198,000" in page and "212,000" not in page and "never missed" not in page and "@media print" in page

    summary = tmp_path / "report/summary.yaml"
    summary.write_text(yaml.safe_dump(yaml.safe_load(summary.read_text()) | {"title": "<b>New</b>"}))
    with Provider([]) as provider:
        assert research(tmp_path, "--render", **provider.env).returncode == 0
    assert not provider.requests and "<h1>&lt;b&gt;New" in (tmp_path / "report.html").read_text()


def test_after_a_kill_no_stage_and_no_step_is_done_twice(tmp_path):
    with subprocess.Popen([*COMMAND, tmp_path], stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if line == "== costs\n")
        first.kill()
    second = research(tmp_path)
    assert second.returncode == 0 and "== service" not in second.stdout
    entries = session(tmp_path).entries().wait()
    stages = [entry.settings["workflow"]["stage"] for entry in entries if isinstance(entry, RunStarted)]
    assert (stages, sum(isinstance(entry, Reply) for entry in entries)) == (["service", "costs", "review"], 13)


def test_a_configured_model_that_does_no_work_gets_no_report(tmp_path):
    with Provider(["Done.", "Really done."]) as provider:
        done = research(tmp_path, **provider.env)
    assert done.returncode == 1 and "Stage service ended as limit" in done.stderr and "scripted" not in done.stdout
    assert len(provider.requests) == 2 and not (tmp_path / "report.html").exists()
