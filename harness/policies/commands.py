"""Two readings of a shell command: a narrow one to allow it by, and a wide one to refuse it by."""

import posixpath
import re
from collections.abc import Iterator

_WORD = r"""(?:[\w@%+=:,./^~*?\[\]-]|'[^']*'|"[^"$`\\]*")++"""
_TOKEN = re.compile(rf"[ \t]*+(?:2>&1(?=[ \t\n;|]|&&|\Z)|(?P<word>{_WORD})|(?P<joint>&&|\|\||[;|\n]|\Z))")
_REDIRECTION = re.compile(r"(?:(?<!\S)\d+|&)?[<>]++[&|]?[ \t]*+[^\s;&|()`<>]*+")
_RUNS_ANOTHER = re.compile(
    r"\w+\+?=.*|!|if|then|elif|else|while|until|do|time|coproc|function|eval|exec|command|builtin|trap|(ba|da|k|z)?sh"
    r"|sudo|doas|su|env|nice|ionice|nohup|setsid|stdbuf|timeout|watch|flock|xargs|find|parallel|busybox"
)
_MAX_WORDS = 2000


def plain_parts(command: str) -> list[str]:
    """The commands of a chain or pipe, as written. Empty if it holds more than words: `$`, a redirection, a group."""
    if re.search(r"\$\(|`", command.partition("[")[2]):  # Some builtins expand a subscript, even a quoted one.
        return []
    parts: list[list[str]] = [[]]
    at = 0
    while at < len(command):
        if not (token := _TOKEN.match(command, at)):
            return []
        if token["word"]:
            parts[-1].append(token["word"])
        elif token["joint"]:
            parts.append([])
        at = token.end()
    return [" ".join(words) for words in parts if words]


def possible_parts(command: str) -> Iterator[str]:
    """The whole, and all that may run as a command in it. Quotes are dropped, since `sh -c` runs what they hold."""
    yield command
    bare = re.sub(r"""\\\n|\$?["']|\\""", "", command)
    for reading in {bare, _REDIRECTION.sub(" ", bare)}:
        for part in re.split(r"[;&|()`{}<>\n]", reading):
            words = part.split()
            wrapped = words and any(map(_RUNS_ANOTHER.fullmatch, (words[0], posixpath.basename(words[0]))))
            if wrapped and len(words) > _MAX_WORDS:
                raise ValueError(f"a command of over {_MAX_WORDS} words cannot be judged")
            for start, program in enumerate(words if wrapped else words[:1]):
                for name in {program, posixpath.basename(program)}:
                    yield " ".join([name, *words[start + 1 :]])
