"""The programs that only print, with the options that keep them so. Whatever is not listed here is asked about."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence

_SYSTEM = ("/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_EXPANDED = re.compile(r"[*?\[]|(?:^|[ =:])~")
_BUILT_IN = ("echo", "pwd", "true")
# Each option, with its number if it takes one. What follows them is paths, or for grep, a pattern and then paths.
_OPTIONS = {
    "cat": r"-n",
    "grep": r"-[EFHchilnoqsvwx]+|-[ABCm] ?\d+",
    "head": r"-\d+|-[cn] ?\d+",
    "ls": r"-[1AFSadhlrt]+",
    "sort": r"-[hnru]+",
    "tail": r"-\d+|-[cn] ?\+?\d+",
    "wc": r"-[clmw]+",
}


def words_of(command: str) -> list[str]:
    """The words of one plain command. Empty if the shell would expand a word, or if bash is not the system's."""
    if _EXPANDED.search(_QUOTED.sub("_", command)) or not is_the_systems("bash"):
        return []
    return shlex.split(command)


def paths_in(command: str) -> list[str] | None:
    """The files that a listed program would show. None for any other program, and for any other option."""
    program, *arguments = words_of(command) or [""]
    if program in _BUILT_IN:
        return []
    if program not in _OPTIONS or not is_the_systems(program):
        return None
    operands = after_options(arguments, _OPTIONS[program])
    if any(word.startswith("-") for word in operands):
        return None
    return operands[1:] if program == "grep" else operands


def opens_no_file(command: str) -> bool:
    return paths_in(command) == [] and words_of(command)[0] != "ls"


def after_options(arguments: Sequence[str], options: str) -> list[str]:
    """The arguments from the first one that is not among the options."""
    rest = list(arguments)
    while rest:
        if " " not in rest[0] and re.fullmatch(options, rest[0]):
            del rest[0]
        elif len(rest) > 1 and re.fullmatch(options, f"{rest[0]} {rest[1]}"):
            del rest[:2]
        else:
            break
    return rest


def is_the_systems(program: str) -> bool:
    """A project can put a program of any name on PATH, as through its `.venv/bin`."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    found = shutil.which(program)
    return all(map(os.path.isabs, folders)) and found is not None and os.path.dirname(found) in _SYSTEM
