"""The files that a shell command plainly reads or changes. Only a sandbox can stop a script that opens them itself."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from harness.policies import commands

_READERS = """
    . source cat tac nl head tail less more bat cut paste sort uniq rev tr fold column comm join diff cmp wc strings
    xxd od hexdump base64 base32 cp mv ln dd tar zip gzip scp rsync curl openssl vi vim nano
"""
_TAKE_A_PATTERN_FIRST = frozenset(["grep", "egrep", "fgrep", "rg", "ag", "sed", "awk", "jq", "yq"])
_READS = frozenset(_READERS.split())
_WRITES = frozenset(["tee", "mv", "rm", "touch", "truncate", "chmod", "unlink", "shred"])
_REDIRECTION = re.compile(r"""(?<![<>])(?P<way><(?!<)|>>?\|?)[ \t]*+(?P<file>(?:'[^']*'|"[^"]*"|[^\s;&|()<>`])++)""")
_BEFORE_A_NAME = re.compile(r"^(?:[\w-]+=)?@?")  # As in `if=.env`, `--file=.env` and `@.env`.
_VARIABLES = {re.compile(r"^\$\{?HOME\}?(?=/)"): "~", re.compile(r"^\$\{?PWD\}?(?=/)"): "."}
_MOST_FOLDERS = 20


def files_in(command: str, *, written: bool) -> set[str]:
    """The paths that the command may read, or may write. One may hold wildcards."""
    names = {
        re.sub("['\"]", "", found["file"])
        for found in _REDIRECTION.finditer(command)
        if found["way"].startswith(">") == written
    }
    folders = [""]
    for program, *words in commands.possible_words(command):
        operands = [_BEFORE_A_NAME.sub("", word) for word in words if not word.startswith("-") or "=" in word]
        if program in ("cd", "pushd") and operands and len(folders) < _MOST_FOLDERS:
            folders += [_spelt_out(operands[0]), posixpath.join(folders[-1], _spelt_out(operands[0]))]
        names.update(_written(program, words, operands) if written else _read(program, words, operands))
    return {posixpath.join(folder, _spelt_out(name)) for folder in folders for name in names if name}


def _read(program: str, words: Sequence[str], operands: Sequence[str]) -> Sequence[str]:
    if program in _TAKE_A_PATTERN_FIRST:
        is_given_as_an_option = any(word.startswith(("-e", "-f", "--regexp", "--file")) for word in words)
        return operands if is_given_as_an_option else operands[1:]
    return operands if program in _READS else ()


def _written(program: str, words: Sequence[str], operands: Sequence[str]) -> Iterator[str]:
    if program in _WRITES or (program == "sed" and any(word.startswith(("-i", "--in-place")) for word in words)):
        yield from operands
    elif program in ("cp", "ln", "install", "rsync"):
        yield from operands[-1:]
    elif program == "dd":
        yield from (word.removeprefix("of=") for word in words if word.startswith("of="))


def _spelt_out(name: str) -> str:
    for variable, value in _VARIABLES.items():
        name = variable.sub(value, name)
    return name
