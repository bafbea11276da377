"""Time us, a bare floor and six peers against one loopback mock, in one run, and print the medians as a table.

Run it with the Python of an environment that has requirements.txt, after `npm install` in pi/; `make bench` does so.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path

import chart

HERE = Path(__file__).resolve().parent
PYTHON_PEERS = ["openai_agents", "deepagents", "pydantic_ai", "strands", "agno"]
HAVE_NO_SKILLS = ["floor", "pi_durable"]
TIMEOUT, ENOUGH = 120, 20  # Seconds: for one trial, and for a contender's repeats of one experiment.
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Trial:
    """One contender, with a store of its own. Each experiment gives its figures by their row in the table."""

    def __init__(self, driver, port, folder, library):
        self.command = [*driver, "--dir", folder / "store"]
        self.port, self.folder, self.library = port, folder, library

    def run(self, steps, *options, tag="a", latency=0, warm=True):
        base = f"http://127.0.0.1:{self.port}"
        command = [*self.command, "--url", f"{base}/{tag}/{steps}/{latency}/0/v1", *options]
        command += ["--warmup-url", f"{base}/warm/2/0/0/v1"] if warm else []
        try:
            output = subprocess.run(command, capture_output=True, check=True, timeout=TIMEOUT, env=ENV, cwd=self.folder)
        finally:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base}/log/{tag}") as log:
                requests = json.load(log)
        return json.loads(output.stdout.splitlines()[-1]), requests

    def per_step(self, steps, *options):
        times, requests = self.run(steps, *options)
        timed = [request for request in requests if request["t"] > times["built"]]
        assert len(timed) == steps + 1
        return (times["ended"] - times["built"]) / len(timed) * 1e3

    def short(self):
        yield "Per step, 10-step run (ms)", self.per_step(10)

    def second(self):
        yield "The same, as a host's second session (ms)", self.per_step(10, "--second")

    def long(self):
        yield "Per step, 500-step run (ms)", self.per_step(500)
        yield "Disk after 500 steps (MB)", sum(f.stat().st_size for f in self.folder.rglob("*") if f.is_file()) / 1e6
        times, (request,) = self.run(0, tag="b")
        assert request["bytes"] > 500 * 2048, "the whole history must be sent"
        yield "Reopen 500 steps and make one call (ms)", (times["ended"] - times["began"]) * 1e3

    def concurrent(self):
        times, _ = self.run(10, "--sessions", "200", latency=50)
        yield "200 sessions at once, 10 steps each (s)", times["ended"] - times["built"]
        yield "The same, peak memory (MiB)", times["memory"]

    def cold(self):
        began = time.monotonic()
        _, requests = self.run(1, warm=False)
        yield "Process start to first request (ms)", (requests[0]["t"] - began) * 1e3

    def skills(self):
        times, requests = self.run(0, "--skills", self.library)
        yield "1,000 skills, first build to first request (ms)", (requests[0]["t"] - times["began"]) * 1e3
        yield "1,000 skills, size of a request (KB)", requests[0]["bytes"] / 1e3

    def rebuild(self):
        times, requests = self.run(0, "--skills", self.library, "--rebuild")
        yield "1,000 skills, rebuilt unchanged (ms)", (requests[0]["t"] - times["began"]) * 1e3


def write_library(root):
    for n in range(1000):
        name = f"skill-{n:04d}"
        about = f"Handles task family {n}. Use when the user asks to prepare, check or summarise records of kind {n}"
        text = f"---\nname: {name}\ndescription: {about} for the monthly operations report.\n---\n\n# {name}\n\n"
        (root / name).mkdir(parents=True)
        (root / name / "SKILL.md").write_text(
            (text + "Follow each step with care and check the outcome.\n" * 110)[:5120]
        )
    return root


def driver_of(contender, our_python):
    if contender == "pi_durable":
        return ["node", "--no-warnings", HERE / "pi/drive.mjs"]
    python = os.path.abspath(our_python) if contender == "harness" else sys.executable
    return [python, "-W", "ignore", HERE / f"drive_{contender}.py"]


def collect(args, port, scratch):
    samples = defaultdict(lambda: defaultdict(list))
    given_up = {(experiment, name) for experiment in ("skills", "rebuild") for name in HAVE_NO_SKILLS}
    library = write_library(scratch / "library/skills")
    for experiment in args.experiments:
        spent = defaultdict(float)
        for _ in range(args.reps):
            for name in (n for n in args.contenders if (experiment, n) not in given_up and spent[n] < ENOUGH):
                began = time.monotonic()
                driver = driver_of(name, args.python)
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    try:
                        for row, value in getattr(Trial(driver, port, Path(folder), library), experiment)():
                            samples[row][name].append(value)
                            print(f"{name}: {row}: {value:.4g}", file=sys.stderr, flush=True)
                    except subprocess.SubprocessError as error:
                        given_up.add((experiment, name))
                        print(
                            f"{name}: {experiment}: {type(error).__name__}",
                            (error.stderr or b"")[-300:],
                            file=sys.stderr,
                        )
                spent[name] += time.monotonic() - began
    return {row: {name: statistics.median(values) for name, values in by.items()} for row, by in samples.items()}


def table(medians, contenders):
    heads = ["Work", *map(chart.label, contenders), "Best Python peer ÷ ours", "pi-durable ÷ ours"]
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)]]
    for row, by in medians.items():
        best = min((by[name] for name in PYTHON_PEERS if name in by), default=None)
        rivals = (best, by.get("pi_durable"))
        ratios = [f"{theirs / by['harness']:.1f}x" if theirs and "harness" in by else "" for theirs in rivals]
        lines.append([row, *(chart.figure(by[name]) if name in by else "-" for name in contenders), *ratios])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the Python that has pigo-harness")
    parser.add_argument(
        "--experiments", nargs="+", default=["short", "second", "long", "concurrent", "cold", "skills", "rebuild"]
    )
    parser.add_argument("--contenders", nargs="+", default=["harness", "floor", "pi_durable", *PYTHON_PEERS])
    parser.add_argument("--reps", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    with subprocess.Popen([sys.executable, HERE / "mock_server.py"], stdout=subprocess.PIPE) as mock:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                medians = collect(args, int(mock.stdout.readline()), Path(scratch))
        finally:
            mock.kill()
    print(table(medians, args.contenders))
    if args.chart:
        args.chart.write_text(chart.draw(medians))


if __name__ == "__main__":
    main()
