"""An entry's text and files, in the forms that providers take."""

from base64 import b64encode
from dataclasses import replace

from durable.content.files import as_text
from durable.content.media import visual_type
from durable.entries import Content, File, Part
from durable.errors import FileRejected

_EMPTY = "(empty)"


def parts(entry: Content) -> list[Part]:
    """An entry's content as non-blank text, images and PDFs. It is never empty, which providers refuse."""
    shown: list[Part] = []
    for part in entry.content:
        if isinstance(part, File):
            shown.append(_shown(part, entry))
        elif part.strip():
            shown.append(part)
    return shown or [_EMPTY]


def _shown(file: File, entry: Content) -> Part:
    media_type = visual_type(file.data, file.media_type)
    if media_type:
        return replace(file, media_type=media_type)
    text = as_text(file)
    if text is None:
        raise FileRejected(
            f"the model cannot read {file.name or 'a file'} ({file.media_type}): "
            "send UTF-8 text, a PDF, or a JPEG, PNG, GIF or WebP image",
            [entry.id],
        )
    return text


def plain(parts: list[Part]) -> str | None:
    """The parts as one string, unless there is a file among them."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        return None
    return "\n".join(texts)


def base64(file: File) -> str:
    return b64encode(file.data).decode()


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64(file)}"
