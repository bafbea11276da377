"""What checkpoints cost: `python benchmarks/checkpoints.py [FILES ...]`.

Each step of a scripted run changes three files. Its cost is the time from one model call to the next, less that of the
same run without checkpoints. CPU time is that of this process and its children, on all cores together.
"""

import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from harness import Harness, tool
from harness.testing import ScriptedModel, call
from harness.tools import workspace

STEPS = 30
IGNORED = "*.pyc\n__pycache__/\nbuild/\ndist/\n*.egg-info/\n.venv/\nnode_modules/\n*.log\n.env\n"


def clocks() -> tuple[float, float]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def since(start: tuple[float, float]) -> str:
    wall, cpu = (now - then for now, then in zip(clocks(), start, strict=True))
    return f"{wall * 1000:,.0f} ms ({cpu * 1000:,.0f} ms of CPU)"


def fill(folder: Path, count: int) -> list[Path]:
    files = [folder / f"package{n // 400}/module{n // 20}/file{n}.py" for n in range(count)]
    for n, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value_{n} = {n}\n" * 100)
    (folder / ".gitignore").write_text(IGNORED)
    time.sleep(2)  # As in a real repository, no file is from this very second.
    return files


def step_costs(h: Harness, session: str, files: list[Path], *, checkpoints: bool) -> list[float]:
    """The median seconds of a step, by the wall and by the CPU."""
    readings = []

    @tool
    def change(step: int) -> None:
        """Change three files."""
        for file in files[step :: len(files) // 3]:
            file.write_text(f"{session} {step}\n")

    def noting(reply: object) -> Callable[[object], object]:
        return lambda request: readings.append(clocks()) or reply

    model = ScriptedModel([*(noting(call("change", step=step)) for step in range(STEPS)), noting("Done.")])
    h.agent(session, model=model, tools=[*workspace(checkpoints=checkpoints), change]).run("Go.").wait()
    return [statistics.median(b - a for a, b in pairwise(clock)) for clock in zip(*readings, strict=True)]


def measure(scratch: Path, count: int) -> None:
    files = fill(scratch / "work", count)
    print(f"{count:,} files, at a load of {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with Harness.new(workdir=scratch / "work", store=f"sqlite:///{scratch}/sessions.db") as h:
        without = step_costs(h, "without", files, checkpoints=False)
        for name in ("first run", "later run"):
            agent = h.agent("with", model=ScriptedModel(["Done."]), tools=workspace(checkpoints=True))
            start = clocks()
            agent.run("Go.").wait()
            print(f"  start of a {name}: {since(start)}")
        wall, cpu = (a - b for a, b in zip(step_costs(h, "with", files, checkpoints=True), without, strict=True))
        print(f"  step: {wall * 1000:.0f} ms ({cpu * 1000:.0f} ms of CPU)")
        start = clocks()
        agent.branch(0, files=True).wait()
        print(f"  restore: {since(start)}")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (2_000, 20_000)):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HOME"] = os.environ["XDG_STATE_HOME"] = scratch
            measure(Path(scratch), count)
