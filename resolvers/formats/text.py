"""From a file's bytes to its text."""

from resolvers.diagnostics import BadFile

BYTE_ORDER_MARK = "\ufeff"


def decode(data: bytes) -> str:
    """UTF-8 text with plain newlines."""
    try:
        text = data.decode().removeprefix(BYTE_ORDER_MARK)
    except UnicodeDecodeError as error:
        fix = f"byte {data[error.start]:#x} is of another encoding, such as UTF-16 or Windows-1252: save it as UTF-8"
        raise BadFile("not-utf8", fix, line=data.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise BadFile("not-utf8", "save the file as UTF-8 text: it holds NUL bytes, as UTF-16 does")
    if "\r" in text:
        return text.replace("\r\n", "\n").replace("\r", "\n")
    return text
