"""The distribution works away from the checkout, with its core dependencies alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import skill_file, write
from tests.support.provider import MODELS, Provider, call

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
INSTALLING = dict(os.environ)  # Taken before each test gets an empty home: uv's settings and cache are in the real one.
pytestmark = pytest.mark.skipif(not (UV and shutil.which("git")), reason="needs uv and git")


def do(*command, cwd=None, env=INSTALLING, code=0):
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_harness_run_works_when_installed(source, tmp_path):
    (clone := tmp_path / "clone").mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for name in ("resolvers", "durable", "prompt", "harness"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    if source == "wheel":
        do(UV, "build", "--wheel", "--out-dir", tmp_path, clone)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            do(*git, *step, cwd=clone, env={k: v for k, v in os.environ.items() if not k.startswith("GIT_")})
        requirement = f"pigo-harness @ git+{clone.as_uri()}"
    do(UV, "venv", "--python", sys.executable, venv := tmp_path / "venv")
    do(UV, "pip", "install", "--python", venv, requirement)
    shutil.rmtree(clone)

    repo = write(tmp_path / "repo", {".agents/skills/ship/SKILL.md": skill_file("Ships.", "Ship with care.")})
    with Provider([call("skill", name="ship"), "Shipped."]) as provider:
        env = os.environ | provider.env | {"HARNESS_MODEL": MODELS["openai-chat"], "PYTHONPATH": ""}

        def harness(*arguments, code=0):
            return do(venv / "bin/harness", *arguments, cwd=repo, env=env, code=code)

        assert harness("run", "-s", "s1", "Ship it.").stdout == "Shipped.\n"
        assert "Ship with care." in provider.requests[1].results[0]
        harness("show", "s1", "--html", "s1.html")
        assert "Shipped." in (repo / "s1.html").read_text("utf-8")
        extras = {"server": ["serve"], "temporal": ["worker", "--app", "a:h"]}
        for extra, command in (extras | {"postgres": ["sessions", "--store", "postgresql:///none"]}).items():
            (said,) = harness(*command, code=1).stderr.splitlines()
            assert f'pip install ".[{extra}]"' in said
