"""The tool, the timing and the command line that all drivers share. Import it before any peer.

A driver supplies `build(cfg)`: an async context manager that yields `run(session_id, prompt)`, which gives the answer.
"""

import argparse
import asyncio
import copy
import json
import os
import tempfile
import time
from pathlib import Path

# The peers' telemetry stays off.
os.environ.update(
    AGNO_TELEMETRY="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    AWS_EC2_METADATA_DISABLED="true",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    OPENAI_API_KEY="mock",
    NO_PROXY="127.0.0.1",
)
SYSTEM = "You are a careful worker. Call the work tool until the job is done."
PADDING = "lorem ipsum dolor sit amet consectetur adipiscing elit sed do " * 40

parser = argparse.ArgumentParser()
parser.add_argument("--url", required=True, help="the mock's base URL")
parser.add_argument("--dir", required=True, type=Path, help="where sessions are stored")
parser.add_argument("--sessions", type=int, default=1, help="how many run at once")
parser.add_argument("--warmup-url", help="first run a throwaway session, so that lazy imports are not timed")
parser.add_argument("--skills", type=Path)
parser.add_argument("--rebuild", action="store_true", help="first build and run once with the same skills and store")
parser.add_argument("--second", action="store_true", help="first run another session on the same build")
CFG = parser.parse_args()
os.environ["OPENAI_BASE_URL"] = CFG.url


async def work(step: str, note: str) -> str:
    """Carry out one step of the job.

    Args:
        step: The step number.
        note: A remark.
    """
    return f"RESULT-{step} {PADDING}"[:2048]


async def measure(build):
    CFG.dir.mkdir(parents=True, exist_ok=True)
    if CFG.warmup_url:
        with tempfile.TemporaryDirectory(dir=CFG.dir.parent) as scratch:
            warm = copy.copy(CFG)
            warm.url = CFG.warmup_url
            if not CFG.rebuild:
                warm.dir, warm.skills = Path(scratch), None
            async with build(warm) as run:
                await run("warm", "Warm up.")
    began = time.monotonic()
    async with build(CFG) as run:
        if CFG.second:
            await run("first", "Do the job.")
        built = time.monotonic()
        answers = await asyncio.gather(*(run(f"s{n}", "Do the job.") for n in range(CFG.sessions)))
        ended = time.monotonic()
    assert all(answer.endswith("DONE") for answer in answers)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return {"began": began, "built": built, "ended": ended, "memory": peak}


def main(build):
    print(json.dumps(asyncio.run(measure(build))), flush=True)
