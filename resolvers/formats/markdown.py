"""Which parts of a Markdown text are prose, and the `@path` syntax by which instructions import a file."""

import os
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline

# The "@" is first on its line or follows a space, "(" or "*", unlike an email address's. A backslash keeps a space.
_MENTION = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s`\0]){1,1000})")
_PUNCTUATION = ".,;:!?)*\"'"


class Mention(NamedTuple):
    """An `@path` in a text. In prose, it is an import if the file exists."""

    line: int
    path: str

    def targets(self, importer: str, home: str = "~") -> list[str]:
        """The paths that it may mean in the file at `importer`, in the order in which they are tried."""
        # A sentence's full stop or a "#heading" is not part of the path, unless such a file exists.
        trimmed = self.path.partition("#")[0].rstrip(_PUNCTUATION)
        found = []
        for path in dict.fromkeys([self.path, trimmed]):
            if path.startswith("~/") and os.path.isabs(importer):
                path = os.path.expanduser(posixpath.join(home, path.removeprefix("~/").lstrip("/")))
            if path:
                found.append(posixpath.normpath(posixpath.join(posixpath.dirname(importer), path)))
        return found


def mentions(text: str) -> Iterator[Mention]:
    """Each `@path` in the text, even in code. For the imports alone, pass `prose(text)`."""
    if "@" not in text:
        return
    for number, line in enumerate(text.split("\n"), start=1):
        for path in _MENTION.findall(line):
            yield Mention(number, path.replace("\\ ", " "))


def prose(text: str) -> str:
    """Markdown without its fenced code, code spans and HTML comment blocks. Each line keeps its number."""
    if not any(mark in text for mark in ("`", "~~~", "<!--")):
        return text
    lines = text.split("\n")
    # A lone "\r" would end a line for the parser, and not for us.
    for token in _parser().parse(text.replace("\r", " ")):
        if token.map is None:
            continue
        start, end = token.map
        if token.type == "fence":
            lines[start:end] = [""] * (end - start)
        elif token.type == "html_block":
            _, comment_end, rest = lines[end - 1].partition("-->")
            lines[start:end] = [""] * (end - start)
            lines[end - 1] = _without_code_spans(comment_end + rest)
        elif token.type == "inline":
            lines[start:end] = _without_code_spans("\n".join(lines[start:end])).split("\n")
    return "\n".join(lines)


def _without_code_spans(text: str) -> str:
    """Each span leaves a backtick, so that the words on either side of it do not join, and its line breaks."""
    if "`" not in text:
        return text
    spans: list[tuple[int, int]] = []
    _parser().inline.parse(text, _parser(), {"spans": spans}, [])
    parts = []
    position = 0
    for start, end in spans:
        parts += [text[position:start], "`", "\n" * text.count("\n", start, end)]
        position = end
    parts.append(text[position:])
    return "".join(parts)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import html_block
    from markdown_it.rules_inline import backtick

    def comment_block(state: "StateBlock", line: int, end: int, silent: bool) -> bool:
        """Other HTML, such as `<details>`, holds Markdown."""
        start = state.bMarks[line] + state.tShift[line]
        return state.src.startswith("<!--", start) and html_block(state, line, end, silent)

    def code_span(state: "StateInline", silent: bool) -> bool:
        """Notes where each span is, which its token does not tell."""
        start = state.pos
        matched = backtick(state, silent)
        if matched:
            state.env["spans"].append((start, state.pos))
        return matched

    # Indented code is not among the rules: people indent an import under a heading or a list item.
    parser = MarkdownIt("zero", {"html": True})
    parser.block.ruler.at("html_block", comment_block, {"alt": ["paragraph", "blockquote"]})
    parser.inline.ruler.at("backticks", code_span)
    parser.enable(["fence", "blockquote", "hr", "list", "html_block", "heading", "escape", "backticks"])
    return parser.disable(["inline", "text_join"])  # `_without_code_spans` parses only the blocks that need it.
