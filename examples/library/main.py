"""In a scratch repository: serve two customers, plant a regression in a skill, and run the CI job on it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from shop import build

from durable.stores import transfer
from harness.testing import ScriptedModel
from resolvers import fs

HERE = Path(__file__).resolve().parent
TICKETS = {"ticket-1": "I want my money back for order A1.", "ticket-2": "Where is the parcel for order B2?"}


def record_sessions(repo: Path) -> None:
    """A real team would run `harness export sessions.jsonl` on its production store."""
    with build().overlaid(store="memory://", skills=[fs.skills(repo / "skills")]) as h:
        if isinstance(h.options.model, ScriptedModel):
            print("The model is scripted; all the rest is real.")
        for ticket, request in TICKETS.items():
            print(f"{ticket}: {request} -> {h.agent(ticket, repo).run(request).wait().text}")
        transfer.export(h.store, repo / "sessions.jsonl").wait()


def commit(repo: Path) -> None:
    git = ["git", "-c", "user.name=Example", "-c", "user.email=example@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Add the library"]):
        subprocess.run([*git, *command], cwd=repo, check=True)


def plant_regression(repo: Path) -> None:
    skill = repo / "skills/refunds/SKILL.md"
    skill.write_text(skill.read_text().replace("30 days", "3 days"))
    print("Planted: the refunds skill now says 3 days in place of 30.")


def run_ci(repo: Path) -> int:
    print(flush=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return subprocess.run(["sh", repo / "ci.sh", "main"], env={**os.environ, "PATH": path}).returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(shutil.copytree(HERE, Path(folder, "library"), ignore=shutil.ignore_patterns("__pycache__")))
        record_sessions(repo)
        commit(repo)
        if "--clean" not in sys.argv:
            plant_regression(repo)
        print("CI failed." if run_ci(repo) else "CI passed.")
