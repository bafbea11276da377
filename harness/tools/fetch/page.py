"""From a response to its text."""

import io
import re
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from httpx2 import URL, Response
from pydantic import AwareDatetime, BaseModel

from durable import clean
from harness.tools.fetch.addresses import FetchError, parse_url

# Importing trafilatura prints this, about a downloader of its own that we do not use.
warnings.filterwarnings("ignore", "SOCKS support in urllib3", module="urllib3")

_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-")
_TEXT_TYPE = re.compile(r"^text/|[/+](json|xml|yaml|javascript)$")


class Page(BaseModel, frozen=True):
    """`url` is where the redirects ended. `text` is the main text, and `full_text` all of it."""

    url: str
    canonical_url: str
    title: str
    media_type: str
    fetched_at: AwareDatetime
    text: str
    full_text: str


@dataclass(frozen=True)
class _Content:
    media_type: str
    full_text: str
    main_text: str = ""
    title: str = ""
    canonical_url: URL | None = None


def read_page(response: Response, max_chars: int, deadline: float) -> Page:
    """This is slow, so run it on a thread."""
    declared = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if _PDF.match(response.content):
        content = _read_pdf(response, max_chars, deadline)
    elif _is_html(response, declared):
        content = _read_html(response)
    elif _TEXT_TYPE.search(declared):
        content = _Content(declared, response.text)
    else:
        raise FetchError(f"{response.url} is {declared or 'of no stated type'}: only HTML, PDF and text can be read.")
    return Page(
        url=str(response.url),
        canonical_url=str(content.canonical_url or response.url),
        title=content.title,
        media_type=content.media_type,
        fetched_at=datetime.now(UTC),
        text=content.main_text or content.full_text,
        full_text=content.full_text,
    )


def _is_html(response: Response, declared: str) -> bool:
    if "html" in declared:
        return True
    return not declared.startswith("text/") and _HTML.match(response.content) is not None


def _read_html(response: Response) -> _Content:
    import trafilatura
    from lxml.etree import strip_elements  # type: ignore[import-untyped]

    # Given bytes, the parser finds the encoding that the document itself names.
    tree = trafilatura.load_html(response.text if response.charset_encoding else response.content)
    if tree is None:  # The parser takes a fragment for something that is not HTML.
        tree = trafilatura.load_html(f"<html><body>{response.text}</body></html>")
    if tree is None:
        return _Content("text/html", "")
    canonical_url = _canonical_url(tree, response.url)
    title = " ".join(tree.xpath("string(//title)").split())
    strip_elements(tree, "script", "style", "template", with_tail=False)
    full_text = trafilatura.html2txt(tree, clean=False)
    main_text = trafilatura.extract(tree, url=str(response.url), include_comments=False) or ""
    return _Content("text/html", full_text, main_text, title, canonical_url)


def _canonical_url(tree: Any, url: URL) -> URL | None:
    """The page's canonical link, unless that would pass it off as another site's."""
    with suppress(FetchError):
        claimed = parse_url(tree.xpath("string(//link[@rel='canonical']/@href)"), url)
        if claimed.host.removeprefix("www.") == url.host.removeprefix("www."):
            return claimed
    return None


def _read_pdf(response: Response, max_chars: int, deadline: float) -> _Content:
    from pypdf import PdfReader

    texts = []
    size = 0
    try:
        reader = PdfReader(io.BytesIO(response.content))
        title = reader.metadata.title if reader.metadata else None
        for page in reader.pages:
            text = page.extract_text()
            texts.append(text)
            size += len(text)
            if size > max_chars or time.monotonic() > deadline:
                raise ValueError("its text is past the size or time limit")
    except Exception as error:  # A damaged file makes pypdf raise almost anything.
        raise FetchError(f"{response.url} is a PDF that cannot be read: {error}. Try another source.") from error
    # A font's character map can yield lone surrogates, which JSON cannot hold.
    return _Content("application/pdf", clean("\n\n".join(texts).strip()), title=clean(str(title or "")))
