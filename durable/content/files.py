"""Files that the model is given as text."""

from pydantic_core import to_json

from durable.content.media import visual_type
from durable.entries import Content, File, Part


def as_text(part: Part) -> str | None:
    """Text as it is, and a text file under its name. None for an image, a PDF, or a file that no model can read."""
    if isinstance(part, str):
        return part
    if visual_type(part.data, part.media_type) or b"\0" in part.data:
        return None
    text = part.data.decode("utf-8-sig", "replace")
    if "\ufffd" in text and not part.media_type.strip().lower().startswith("text/"):
        return None
    return f"<file name={to_json(part.name).decode()}>\n{text}\n</file>"


def text_and_files(entry: Content) -> tuple[str, list[File]]:
    """All of an entry that is text, its text files included, and its other files."""
    texts = []
    others = []
    for part in entry.content:
        text = as_text(part)
        if text is not None:
            texts.append(text)
        elif isinstance(part, File):
            others.append(part)
    return "\n".join(texts), others
