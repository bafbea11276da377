"""Parting a docstring into a tool's description and the notes on its parameters."""

import re

_INDENTED_LINES = r"(?:\n*[ \t]+.*\n)"
_HEADING = r"(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters)"
_NAMES = r"[\\*]*\w+(?:, *\*{0,2}\w+)*"
# A name and perhaps a type, but not a heading such as "Examples:", nor a lone sentence such as "Note: be brief."
_NUMPY_ENTRY = rf"\n*(?![A-Z]\w+:\n)(?:{_NAMES}(?: ?:.*)?\n{_INDENTED_LINES}+|(?![A-Z]){_NAMES}(?: ?:.*)?\n)"
# The lists are cut out here because docstring_parser, given a whole docstring, drops text that follows a list.
_PARAMETER_LIST = re.compile(
    rf"^{_HEADING}: *\n(?P<google>{_INDENTED_LINES}+)"
    rf"|^{_HEADING} *\n-{{3,}} *\n(?P<numpy>(?:{_NUMPY_ENTRY})+)"
    rf"|^(?P<sphinx>(?:[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED_LINES}*)+)",
    re.MULTILINE,
)
_RETURNS = re.compile(r"\n*^(?:Returns: *\n\s+|:returns?: +)", re.MULTILINE)


def split(docstring: str) -> tuple[str, dict[str, str]]:
    """All of the docstring but its lists of parameters, and the note on each parameter that has one."""
    text = docstring + "\n"
    notes: dict[str, str] = {}
    paragraphs = []
    start = 0
    for listing in _PARAMETER_LIST.finditer(text):
        found = _notes_in(listing)
        if found is not None:
            notes.update(found)
            paragraphs.append(text[start : listing.start()])
            start = listing.end()
    paragraphs.append(text[start:])
    description = "\n\n".join(paragraph.strip("\n") for paragraph in paragraphs if paragraph.strip())
    return _RETURNS.sub("\n\nReturns: ", description).strip(), notes


def _notes_in(listing: re.Match[str]) -> dict[str, str] | None:
    """The notes by parameter, or None if the list is malformed and has to stay in the description."""
    import docstring_parser

    try:
        if listing["google"]:
            parsed = docstring_parser.google.parse(f"\nArgs:\n{listing['google']}")
        elif listing["numpy"]:
            parsed = docstring_parser.numpydoc.parse(f"\nParameters\n----------\n{listing['numpy']}")
        else:
            parsed = docstring_parser.parse(f"\n{listing['sphinx']}")
    except docstring_parser.ParseError:
        return None
    notes = {}
    for parameter in parsed.params:
        if not re.fullmatch(_NAMES, parameter.arg_name):
            return None
        if parameter.description:
            for name in parameter.arg_name.split(","):
                notes[name.strip()] = parameter.description
    return notes
