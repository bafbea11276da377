"""Thousands of sessions at once in one process: `python benchmarks/crowd.py [--sessions N] [--store URL]`.

Each session takes three steps through the real SDK, against a loopback mock that takes two seconds to answer. Its tool
sleeps for two more, with `--sync` on a thread. The process starts with the usual limit of 1,024 open files, and a
second process watches for sessions that look abandoned, as a supervisor would.
"""

import argparse
import asyncio
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Harness, tool

MOCK = Path(__file__).parent / "peers/mock_server.py"
SECONDS = 2


@tool
async def work(step: str, note: str) -> str:
    """Carry out one step of the job."""
    await asyncio.sleep(SECONDS)
    return f"{step:<2048}"


@tool(name="work")
def sync_work(step: str, note: str) -> str:
    """Carry out one step of the job."""
    time.sleep(SECONDS)
    return f"{step:<2048}"


def watch(store, pid, is_over, report):
    """The most that the process had in use at once, and how many of its leases lapsed."""
    h = Harness.new(store=store)
    running = threads = files = 0
    lapsed = set()
    report.put(h.sessions().wait())
    while not is_over.wait(1):
        statuses = {info.id: info.status for info in h.sessions(limit=10**6).wait()}
        lapsed.update(name for name, status in statuses.items() if status == "interrupted")
        running = max(running, Counter(statuses.values())["running"])
        threads = max(threads, len(os.listdir(f"/proc/{pid}/task")))
        files = max(files, len(os.listdir(f"/proc/{pid}/fd")))
    report.put(f"{len(lapsed)} leases lapsed. At most {running} running, {threads} threads and {files} open files")


async def outcome_of(h, session_id):
    try:
        return (await (await h.open(session_id, create=True)).run("Do the job.")).status
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:160]


async def crowd(count, store, folder, tools):
    async with Harness.new(model="openai-chat/mock", tools=tools, store=store, workdir=folder) as h:
        context = multiprocessing.get_context("spawn")
        is_over, report = context.Event(), context.Queue()
        context.Process(target=watch, args=(store, os.getpid(), is_over, report), daemon=True).start()
        assert report.get() == [], "the store must be empty"
        began, cpu = time.monotonic(), time.process_time()
        outcomes = Counter(await asyncio.gather(*(outcome_of(h, f"s{n}") for n in range(count))))
        seconds, cpu = time.monotonic() - began, time.process_time() - cpu
        is_over.set()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{dict(outcomes)} in {seconds:.1f} s, with {cpu:.1f} s of CPU and {memory:.0f} MiB")
    print(report.get())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=2000)
    parser.add_argument("--store", help="the URL of an empty store; by default a new SQLite file")
    parser.add_argument("--sync", action="store_true", help="use a sync tool, which takes a thread for each call")
    args = parser.parse_args()
    tools = [sync_work if args.sync else work]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # For the mock.
    with (
        subprocess.Popen([sys.executable, MOCK], stdout=subprocess.PIPE) as mock,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, most_files))
            url = f"http://127.0.0.1:{int(mock.stdout.readline())}/crowd/2/{SECONDS * 1000}/0/v1"
            os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="mock", NO_PROXY="127.0.0.1")
            asyncio.run(crowd(args.sessions, args.store or f"sqlite:///{folder}/sessions.db", folder, tools))
        finally:
            mock.kill()


if __name__ == "__main__":
    main()
