"""How long `grep` and `list` take beside ripgrep itself: `python benchmarks/search.py FOLDER`."""

import asyncio
import subprocess
import sys
import time

from durable import Middleware
from harness import Harness
from harness.policies.permissions import Permissions
from harness.testing import ScriptedModel, call
from harness.tools import workspace

ROUNDS = 9
SEARCHES = [
    ("grep", {"pattern": "no_such_text"}, ["-n", "no_such_text"]),
    ("grep", {"pattern": "def __aexit__"}, ["-n", "def __aexit__"]),
    ("grep", {"pattern": r"^class \w+Timeout"}, ["-n", r"^class \w+Timeout"]),
    ("grep", {"pattern": "import"}, ["-n", "import"]),
    ("grep", {"pattern": "todo.*remove", "ignore_case": True, "glob": "*.py"}, ["-nig", "*.py", "todo.*remove"]),
    ("list", {"glob": "**/conftest.py"}, ["--files", "-g", "conftest.py"]),
]


class Clock(Middleware):
    async def wrap_tool(self, run, call, next):
        began = time.perf_counter()
        result = await next(call)
        self.seconds = time.perf_counter() - began
        assert not result.is_error, result.text
        return result


async def ours(folder, name, arguments):
    clock = Clock()
    model = ScriptedModel([call(name, **arguments), "Done."])
    h = Harness.new(model=model, tools=workspace(), middleware=[clock, Permissions()], store="memory://")
    await h.agent("s", folder).run("Go.")
    return clock.seconds


def ripgrep(folder, arguments):
    began = time.perf_counter()
    subprocess.run(["rg", "--hidden", "-g", "!.git", *arguments, "."], cwd=folder, capture_output=True, check=False)
    return time.perf_counter() - began


async def main(folder):
    for name, arguments, same in SEARCHES:
        rounds = [(await ours(folder, name, arguments), ripgrep(folder, same)) for _ in range(ROUNDS)]
        mine, its = map(min, zip(*rounds, strict=True))
        print(f"{name} {arguments}: {mine * 1000:.0f} ms, ripgrep {its * 1000:.0f} ms, {mine / its:.2f}x")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
