"""A first pass through a large tree by ripgrep, where the files are. It only says which are worth a closer look."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness.workdir import Command, Workspace, capture

# A program in the workdir's repository may be the model's own work, which must not run unasked and outside the sandbox.
# The limit on memory is for an ignore file that is a link to a device. A pipe would wake us once for each file.
_SCRIPT = """
repository=$1 top=$2 trusted=; shift 2
IFS=:; set -f
for folder in $PATH; do
    case $folder in /*) cd -P "$folder" 2>/dev/null || continue ;; *) continue ;; esac
    case $PWD/ in "$repository"/*) ;; *) trusted=$trusted:$PWD ;; esac
done
PATH=${trusted#:}
[ -n "$PATH" ] && command -v rg >/dev/null || exit 127
cd -P "$top" && [ "$PWD" = "$top" ] || exit 2
output=$(mktemp) && exec 3>"$output" 4<"$output" && rm "$output" || exit 2
ulimit -d 4000000 2>/dev/null
rg "$@" ./ >&3; code=$?
cat <&4 || exit 2
exit $code
"""
_AS_OUR_WALK = (
    *("--no-config", "--hidden", "--no-require-git", "--no-ignore-parent", "--no-ignore-dot", "--no-ignore-global"),
    *("--glob=!.git", "--null"),
)
# How ripgrep words its reason to pass over an ignored, an irregular and a binary file.
_REASONS = ("Ignore(IgnoreMatch(Gitignore", "failed to pass", "found binary")
_PASSED_OVER = re.compile(rf": ignoring \./(.*?): ({'|'.join(map(re.escape, _REASONS))})")
_COUNTED = re.compile(r"\x00\d+\n\./")
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*+\]|[$^]")
_MATCHED = re.compile(r"\x00[1-9]")
# What ripgrep would take in another sense than `regex` does. The rest that it does not know, it refuses.
_OF_ANOTHER_DIALECT = re.compile(r"\\[<>Az]|\[[^]]*(\[(?!:)|&&|--|~~)")


class Sighting(NamedTuple):
    """Paths from the folder that was searched. Only with `--debug` does ripgrep tell which it has passed over."""

    files: list[str]
    matching: set[str]
    ignored: list[str]
    irregular: list[str]
    """Links, pipes and the like."""
    binary: list[str]


def matching(pattern: str, *, ignore_case: bool, multiline: bool) -> list[str] | None:
    """Arguments that find at least the files in which the pattern matches, or None if there are none."""
    if _OF_ANOTHER_DIALECT.search(pattern) or "\0" in pattern:
        return None
    # To ripgrep, only a line feed ends a line.
    pattern = _TOKEN.sub(lambda token: rf"(?:{token[0]}|\r)" if token[0] in "^$" else token[0], pattern)
    arguments = ["--count", "--include-zero", "--max-count=1", f"--regexp={pattern}"]
    if ignore_case:
        arguments.append("--ignore-case")
    if multiline:
        arguments += ["--multiline", "--multiline-dotall", r"--regexp=\r"]
    return arguments


def sight(
    workspace: Workspace, top: str, arguments: Sequence[str], seconds: float, should_stop: Callable[[], bool]
) -> Sighting | None:
    """None if there is no ripgrep, or if anything went wrong. A walk then finds out what."""
    argv = ["/bin/sh", "-c", _SCRIPT, "sh", str(workspace.repository), top, *_AS_OUR_WALK, *arguments]
    try:
        ended, output = capture(workspace, Command(argv, seconds, grace=0), should_stop)
    except (OSError, ValueError):
        return None
    if ended.code not in (0, 1):
        return None
    passed_over: dict[str, list[str]] = {reason: [] for reason in _REASONS}
    for path, why in _PASSED_OVER.findall(os.fsdecode(ended.errors)):
        passed_over[why].append(path)
    text = os.fsdecode(output)
    if "--files" in arguments:
        return Sighting(f"\0{text}".removesuffix("\0").split("\0./")[1:], set(), *passed_over.values())
    # Each record is "./", a path, NUL, a count and a line feed.
    text = f"\x000\n{text}./"
    hits = {text[text.rfind("\0", 0, found.start()) + 1 : found.start()] for found in _MATCHED.finditer(text)}
    return Sighting(_COUNTED.split(text)[1:-1], {hit.partition("\n./")[2] for hit in hits}, *passed_over.values())
