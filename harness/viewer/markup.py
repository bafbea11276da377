"""A reply's Markdown as a tree, from which the page makes elements. The page never parses HTML."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Node: TypeAlias = "str | list[Node]"
"""Text, or a list of a tag, a detail and then the children. The detail is a language, a number or an alignment."""

_MOST_CHARACTERS = 100_000
_DEEPEST = 20
_MAY_BE_MARKUP = re.compile(r"[*_`~|\\]|^ {0,3}[-+#>=\d\t]|^ {4}", re.MULTILINE)
_NOT_A_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_ENDS_IN_AN_OPERAND = re.compile(r"[A-Za-z0-9)]\Z")


def markup(text: str) -> list[Node] | None:
    """None if the text is to be shown as it is: it has no Markdown, or some of its words would be lost."""
    if len(text) > _MOST_CHARACTERS or not _MAY_BE_MARKUP.search(text):
        return None
    tokens = _parser().parse(text)
    if any(inline.level > _DEEPEST for token in tokens for inline in token.children or ()):
        return None
    tree = _tree(tokens)
    # Markdown drops the cells that a table's heading has no room for, and whatever is nested too deep.
    return tree if _letters("".join(_texts(tree))) >= _letters(text) else None


@cache
def _parser() -> "MarkdownIt":
    """HTML, links, images and entities stay as they were written, so a reader sees where a link leads."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return parser.disable(["link", "image", "autolink", "reference", "entity"])


def _tree(tokens: Sequence["Token"]) -> list[Node]:
    top: list[Node] = []
    open_nodes = [top]
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting == 1:
            open_nodes.append([token.tag, _detail(token)])
        elif token.nesting == 0:
            open_nodes[-1] += _leaf(token)
        else:
            node = open_nodes.pop()
            if _is_not_emphasis(token, open_nodes[-1]):
                open_nodes[-1] += [token.markup, *node[2:], token.markup]
            else:
                open_nodes[-1].append(node)
    return top


def _leaf(token: "Token") -> list[Node]:
    match token.type:
        case "inline":
            return _tree(token.children or ())
        case "fence" | "code_block":
            return [["pre", token.info.strip(), token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", "", token.content]]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "hr":
            return [["hr", ""]]
    return [token.content] if token.content else []


def _detail(token: "Token") -> str:
    if token.tag in ("th", "td"):
        return str(token.attrs.get("style", "")).removeprefix("text-align:")
    return token.info if token.tag == "li" else ""


def _is_not_emphasis(token: "Token", before: Sequence[Node]) -> bool:
    """A model that writes `__init__.py` or `2*3*4` means those characters."""
    if token.tag not in ("em", "strong"):
        return False
    last = before[-1] if before else ""
    return token.markup == "__" or (isinstance(last, str) and _ENDS_IN_AN_OPERAND.search(last[-1:]) is not None)


def _texts(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        else:
            yield from _texts(node[1:] if node[0] in ("pre", "li") else node[2:])


def _letters(text: str) -> int:
    return len(_NOT_A_LETTER_OR_DIGIT.sub("", text))
