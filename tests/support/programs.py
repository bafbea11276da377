"""Running a short program in a process of its own, which has imported and connected to nothing yet."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output_of(code, env, *flags):
    """What it prints. It must succeed, and write nothing to stderr. `env` is added to this process's variables."""
    command = [sys.executable, *flags, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | env, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
