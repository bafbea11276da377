"""Readings of a shell command: a narrow one to allow it by, and wide ones to refuse it by."""

import posixpath
import re
from collections.abc import Iterator, Sequence

_PLAIN_TOKEN = re.compile(
    r"""
    [ \t]*+
    (?:
        (?: 2>&1 | (?<= [ \t] ) [12]?> [ \t]*+ /dev/null ) (?= [ \t\n;|] | && | \Z )
      | (?P<word> (?: [\w@%+=:,./^~*?\[\]-] | '[^']*' | "[^"$`\\]*" )++ )
      | (?P<joint> && | \|\| | [;|\n] | \Z )
    )
    """,
    re.VERBOSE,
)
_ANY_WORD = r"""(?: '[^']*+' | "(?: \\. | [^"\\] )*+" | \\. | [^\s;&|()<>] )++"""
_ANY_TOKEN = re.compile(
    rf"""
        (?P<redirection> (?: \d++ | & )? [<>]++ [&|]? [ \t]*+ (?: {_ANY_WORD} )? )
      | (?P<word> {_ANY_WORD} )
      | (?P<joint> [;&|()\n] )
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""\\\n|\$?["']|\\""")
_QUOTED = re.compile(r"""\$?'([^']*)'|\$?"((?:\\.|[^"\\])*+)"|\\(.)""", re.DOTALL)
_REDIRECTION = re.compile(r"(?:(?<!\S)\d+|&)?[<>]++[&|]?[ \t]*+[^\s;&|()`<>]*+")
_SEPARATOR = re.compile(r"[;&|()`{}<>\n]")
_OPERATOR = re.compile(r"(&&|\|\||\|&|&>|[<>]&|>\||[;&|()`<>])")
_PLAIN_SPELLING = {"|&": "|", "&>": ">", ">&": ">", ">|": ">", "<&": "<"}
_LONE_AMPERSAND = re.compile(r"(?<!&)&(?!&)")
_DISCARDING = re.compile(r"(?:2>&1|[12&]?>[ \t]*+/dev/null)(?![^\s;&|)])")
_INNERMOST_SUBSTITUTION = re.compile(r"\$\(([^()]*+)\)|`([^`]*+)`")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_KEYWORDS = "! { if then elif else while until do time coproc function eval exec command builtin trap"
_SHELLS = "sh bash dash ksh zsh busybox"
_LAUNCHERS = "sudo doas su env nice ionice nohup setsid stdbuf timeout watch flock xargs find parallel npx uvx"
_RUN_ANOTHER = frozenset(f"{_KEYWORDS} {_SHELLS} {_LAUNCHERS}".split())
_RUN_ANOTHER_ON_REQUEST = ("uv", "poetry", "pipenv", "conda", "bundle", "pnpm")  # As in `uv run pytest`.
_MOST_WORDS = 2000
_MOST_NESTING = 20


def plain_parts(command: str) -> list[str]:
    """The commands of a chain or pipe, as written. Empty if it holds more than words: `$`, a redirection, a group."""
    _, _, after_bracket = command.partition("[")
    if "$(" in after_bracket or "`" in after_bracket:  # Some builtins expand a subscript, even a quoted one.
        return []
    parts: list[list[str]] = [[]]
    position = 0
    while position < len(command):
        token = _PLAIN_TOKEN.match(command, position)
        if token is None:
            return []
        if token["word"]:
            parts[-1].append(token["word"])
        elif token["joint"]:
            parts.append([])
        position = token.end()
    return [" ".join(words) for words in parts if words]


def possible_parts(command: str) -> Iterator[str]:
    """The whole, and all that may run as a command in it. Quotes are dropped, since `sh -c` runs what they hold."""
    yield command
    bare = _QUOTING.sub("", command)
    for reading in {bare, _REDIRECTION.sub(" ", bare)}:
        for part in _SEPARATOR.split(reading):
            for words in _commands_in(part.split()):
                yield " ".join(words)


def possible_words(command: str, nesting: int = 0) -> Iterator[list[str]]:
    """The words of all that may run as a command in it. Text in quotes is one word, and so is a substitution."""
    if nesting > _MOST_NESTING:
        raise ValueError(f"a command that is nested over {_MOST_NESTING} deep cannot be judged")
    command = command.replace("\\\n", "")
    substitutions = _INNERMOST_SUBSTITUTION.findall(command)
    if substitutions:
        for in_brackets, in_backticks in substitutions:
            yield from possible_words(in_brackets or in_backticks, nesting + 1)
        yield from possible_words(_INNERMOST_SUBSTITUTION.sub("_", command), nesting + 1)
        return
    # Each line is also read alone, as an apostrophe in a comment or a here-document would hide the lines after it.
    for script in {command, *command.split("\n")}:
        for words in _split(script):
            yield from _commands_in(words)
            if _runs_another(words):
                yield from _scripts_in(words, script, nesting)


def words_of(pattern: str) -> list[str]:
    """The words of a rule's pattern. Empty unless it is one command."""
    if any(not token["word"] for token in _ANY_TOKEN.finditer(pattern.strip())):
        return []
    return next(iter(_split(pattern)), [])


def has_operators(pattern: str) -> bool:
    """Whether a rule's pattern has a pipe, a redirection or the like."""
    return _OPERATOR.search(pattern) is not None


def spaced_out(command: str) -> str:
    """The command without its quotes, and with one space between every two words or operators."""
    return " ".join(word for operator, words in _after_operators(command) for word in (operator, *words) if word)


def possible_spacings(command: str) -> Iterator[str]:
    """The command spaced out, without `2>&1` and `>/dev/null`, and then with each wrapped command spelt out too.

    So `curl x | sudo sh` is also read as `curl x | sudo sh | sh`.
    """
    command = _DISCARDING.sub(" ", command)
    # A line is also read alone, as an apostrophe in a comment would hide the lines after it.
    for script in {command, *command.split("\n")}:
        if not any(map(_runs_another, _split(script))):  # A quoted `&` is then only text, as in a URL.
            script = _QUOTED.sub(lambda quoted: _LONE_AMPERSAND.sub("_", quoted[0]), script)
        yield spaced_out(script)
        yield " ".join(_unwrapped(script))


def _after_operators(command: str) -> Iterator[tuple[str, list[str]]]:
    """Each operator, with the words that follow it. The first words have none."""
    pieces = ["", *_OPERATOR.split(_QUOTING.sub("", command))]
    for operator, text in zip(pieces[::2], pieces[1::2], strict=True):
        yield _PLAIN_SPELLING.get(operator, operator), text.split()


def _unwrapped(script: str) -> Iterator[str]:
    for operator, words in _after_operators(script):
        is_a_command = bool(words) and operator not in ("<", ">")
        for reading in _commands_in(words) if is_a_command else [words]:
            yield from filter(None, (operator, *reading))


def _split(script: str) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for token in _ANY_TOKEN.finditer(script):
        if token["word"]:
            commands[-1].append(_QUOTED.sub(_unquoted, token["word"]))
        elif token["joint"]:
            commands.append([])
    return [words for words in commands if words]


def _unquoted(quoted: re.Match[str]) -> str:
    in_single_quotes, in_double_quotes, escaped = quoted.groups("")
    return in_single_quotes or in_double_quotes.replace('\\"', '"') or escaped


def _scripts_in(words: Sequence[str], script: str, nesting: int) -> Iterator[list[str]]:
    """The commands inside the quoted words of a wrapper such as `sh -c`."""
    for word in words:
        if word != script and len(word.split()) > 1:
            yield from possible_words(word, nesting + 1)


def _commands_in(words: list[str]) -> Iterator[list[str]]:
    """The words as a command, with and without its program's folder. After a wrapper, any word may start one."""
    if not words:
        return
    starts = range(1)
    if _runs_another(words):
        if len(words) > _MOST_WORDS:
            raise ValueError(f"a command of over {_MOST_WORDS} words cannot be judged")
        starts = range(len(words))
    for start in starts:
        for program in {words[start], posixpath.basename(words[start])}:
            yield [program, *words[start + 1 :]]


def _runs_another(words: Sequence[str]) -> bool:
    program = posixpath.basename(words[0])
    if program in _RUN_ANOTHER_ON_REQUEST:
        return "run" in words or "exec" in words
    return program in _RUN_ANOTHER or _ASSIGNMENT.match(words[0]) is not None
