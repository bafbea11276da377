"""An index in which git passes over the files that the sandbox hides.

With the real one, `git diff` fails at a tracked file that it cannot open, and prints all of one that seems deleted.
"""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from resolvers import repository

_SECONDS = 30
# It runs in the sandbox, as a repository's settings can have git run anything. It prints nothing if none is tracked.
_PRINT_INDEX = """
set -e
cd "$1"
shift
git() { command git --literal-pathspecs -c core.fsmonitor=false -c core.hooksPath=/dev/null "$@"; }
git ls-files -z -- "$@" >/tmp/tracked
test -s /tmp/tracked
export GIT_INDEX_FILE=/tmp/index
cp -p .git/index /tmp/index
git update-index --no-split-index --skip-worktree -z --stdin </tmp/tracked
cat /tmp/index
"""


def indexes(sandbox: Sequence[str], hidden: Iterable[Path]) -> Iterator[tuple[Path, bytes]]:
    """Each index that tracks a hidden file, and what to show in its place. `sandbox` goes before a command."""
    by_repository: dict[Path, list[str]] = defaultdict(list)
    for path in hidden:
        top = repository(path.parent)
        by_repository[top].append(str(path.relative_to(top)))
    for top, names in by_repository.items():
        index = top / ".git" / "index"
        if not index.is_file() or index.resolve() != index:
            continue
        bwrap, *options = sandbox
        argv = [bwrap, "--die-with-parent", *options, "/bin/sh", "-c", _PRINT_INDEX, "sh", str(top), *names]
        env = {"PATH": os.environ.get("PATH", os.defpath)}
        try:
            done = subprocess.run(argv, input=b"", capture_output=True, env=env, timeout=_SECONDS, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        yield index, done.stdout
