"""What `read` shows of a notebook and of a PDF."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from durable import File, ToolError
from harness.tools.files.pages import LEFT_OUT
from harness.tools.files.text import MAX_FILE_BYTES, PAGE_CHARS

if TYPE_CHECKING:
    from pypdf import PdfReader

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_PICTURE = re.compile(
    rf'(?<!\\)("(?:(?:image|audio|video)/[\w.+-]+|application/pdf)"\s*:\s*)({_STRING}|\[(?:[\s,]|{_STRING})*+\])'
)
_INLINE_DATA = re.compile(r"(;base64,)((?:[\w+/=]++|\\n)++)")
_LEAST_LEFT_OUT = 100
_MOST_SCANNED_PAGES = 5


def is_notebook(path: str) -> bool:
    return path.casefold().endswith(".ipynb")


def without_pictures(notebook: str) -> str:
    """Each line keeps its number, so that what the model reads is what `edit` and `grep` find."""
    return _INLINE_DATA.sub(_note_on_data, _PICTURE.sub(_note_on_data, notebook))


def _note_on_data(found: re.Match[str]) -> str:
    label, data = found.groups()
    if len(data) < _LEAST_LEFT_OUT:
        return found[0]
    note = f"{label}[{len(data):,} characters of data left out]"
    breaks = data.count("\n")
    return note + f"\n{LEFT_OUT}" * (breaks - 1) + "\n" if breaks else note


def pdf_pages(data: bytes, path: str, first: int, limit: int, should_stop: Callable[[], bool]) -> list[str | File]:
    """The text of the pages from `first` on that fit. Those that have none, such as scans, come as they are."""
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    try:
        return _pages(PdfReader(io.BytesIO(data)), path, first, limit, should_stop)
    except ToolError:
        raise
    except FileNotDecryptedError:
        raise ToolError(f"{path} is a PDF that needs a password.") from None
    except Exception as error:  # A damaged file makes pypdf raise almost anything.
        raise ToolError(f"{path} is a PDF that cannot be read: {error}.") from None


def _pages(pdf: "PdfReader", path: str, first: int, limit: int, should_stop: Callable[[], bool]) -> list[str | File]:
    total = len(pdf.pages)
    if first > total:
        raise ToolError(f"{path} ends at page {total}.")
    texts: list[str] = []
    scanned: list[int] = []
    room = PAGE_CHARS
    for number in range(first, min(first + limit, total + 1)):
        # A font's character map can yield lone surrogates, which JSON cannot hold.
        text = pdf.pages[number - 1].extract_text().strip().encode(errors="replace").decode()
        room -= len(text)
        if texts and (room < 0 or len(scanned) == _MOST_SCANNED_PAGES or should_stop()):
            break
        texts.append(f"[Page {number}]\n{text}" if text else f"[Page {number} has no text.]")
        if not text:
            scanned.append(number)
    last = first + len(texts) - 1
    if last < total:
        texts.append(f"[Pages {first}-{last} of {total}. Read on with offset={last + 1}.]")
    scans = _as_they_are(pdf, scanned, path)
    if scanned and not scans:
        texts.append("[The pages that have no text are too large to attach. Try fewer at a time.]")
    return ["\n".join(texts), *scans]


def _as_they_are(pdf: "PdfReader", numbers: list[int], path: str) -> list[File]:
    """A PDF of these pages, or nothing if that would be too large for a provider."""
    from pypdf import PdfWriter

    if not numbers:
        return []
    writer = PdfWriter()
    for number in numbers:
        writer.add_page(pdf.pages[number - 1])
    packed = io.BytesIO()
    writer.write(packed)
    if packed.tell() > MAX_FILE_BYTES:
        return []
    return [File(packed.getvalue(), "application/pdf", Path(path).name)]
