"""What three workloads cost in input tokens, with a scripted model and a model of the provider's cache.

    python benchmarks/cost/run.py harness harness-tuned
    PEERS_PYTHON benchmarks/cost/run.py deepagents deepagents-tuned pydantic-ai pydantic-ai-tuned

The peers need an environment with this folder's requirements.txt. Each line of output is JSON, in which `missed` counts
what the model needed and was never shown. `after_adding` and `after_editing` are what the first request of a run costs
when a skill was added or a loaded one edited, as a multiple of the first requests of the unchanged runs on either side.
"""

import argparse
import asyncio
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

from drivers import DRIVERS
from model import Model, Notice, Step
from workloads import WORKLOADS, Workload

QUIET = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OTEL_SDK_DISABLED": "true"}


async def measure(driver: str, work: Workload) -> dict[str, float]:
    model = Model()
    os.environ.update(QUIET, ANTHROPIC_API_KEY="none", ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_URL=model.url)
    os.environ.update(NO_PROXY="127.0.0.1", PYDANTIC_AI_NO_BANNER="1")
    run = DRIVERS[driver](work)
    openings = []
    for number, (session_id, steps) in enumerate(work.turns()):
        model.plan(steps)
        first = len(model.bills)
        await run(session_id, f"Do job {number}.")
        if not model.is_done:
            raise SystemExit(f"{driver} stopped before the end of run {number}")
        openings.append((steps[0], model.bills[first].dollars))
    dollars = round(sum(bill.dollars for bill in model.bills), 3)
    return {"dollars": dollars, "requests": len(model.bills), "missed": model.missed, **_after_changes(openings)}


def _after_changes(openings: list[tuple[Step, float]]) -> dict[str, float]:
    """`openings` has the first step of each run, and the cost of its first request."""
    ratios: dict[str, list[float]] = {}
    for at in range(2, len(openings) - 1):  # The first run starts on a cold cache, so it is nobody's measure.
        (_, before), (step, dollars), (_, after) = openings[at - 1 : at + 2]
        if isinstance(step, Notice):
            name = "after_editing" if step.is_loaded else "after_adding"
            ratios.setdefault(name, []).append(dollars / mean([before, after]))
    return {name: round(mean(values), 2) for name, values in ratios.items()}


def trial(driver: str, workload: str, seed: int, tools: Path | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(measure(driver, WORKLOADS[workload](Path(folder), seed, tools)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("drivers", nargs="+", choices=DRIVERS)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="all three unless named")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--tools", type=Path, help="a JSON list of MCP tools, in place of the generated ones")
    options = parser.parse_args()
    for name in options.workload or WORKLOADS:
        for driver in options.drivers:
            with ProcessPoolExecutor(1) as process:  # Tuning deepagents changes it for the whole process.
                figures = process.submit(trial, driver, name, options.seed, options.tools).result()
            print(json.dumps({"workload": name, "driver": driver, **figures}), flush=True)


if __name__ == "__main__":
    main()
