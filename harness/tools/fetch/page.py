"""From a response to its text."""

import io
import re
import time
import warnings
from contextlib import suppress
from datetime import UTC, datetime

from httpx2 import Response
from pydantic import AwareDatetime, BaseModel

from harness.tools.fetch.addresses import FetchError, parse_url

# Importing trafilatura prints this, about a downloader of its own that we do not use.
warnings.filterwarnings("ignore", "SOCKS support in urllib3", module="urllib3")

_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-")


class Page(BaseModel, frozen=True):
    """`url` is where the redirects ended. `text` is the main text, and `full_text` all of it."""

    url: str
    canonical_url: str
    title: str
    media_type: str
    fetched_at: AwareDatetime
    text: str
    full_text: str


def read_page(response: Response, max_chars: int, deadline: float) -> Page:
    """This is slow, so run it on a thread."""
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    title, canonical, text = "", str(response.url), ""
    if _PDF.match(response.content):
        media_type, (title, full_text) = "application/pdf", _pdf(response, max_chars, deadline)
    elif "html" in media_type or (not media_type.startswith("text/") and _HTML.match(response.content)):
        media_type, (title, canonical, text, full_text) = "text/html", _html(response)
    elif re.search(r"^text/|[/+](json|xml|yaml|javascript)$", media_type):
        full_text = response.text
    else:
        raise FetchError(f"{response.url} is {media_type or 'of no stated type'}: only HTML, PDF and text can be read.")
    return Page(
        url=str(response.url),
        canonical_url=canonical,
        title=title,
        media_type=media_type,
        fetched_at=datetime.now(UTC),
        text=text or full_text,
        full_text=full_text,
    )


def _html(response: Response) -> tuple[str, str, str, str]:
    import trafilatura
    from lxml.etree import strip_elements  # type: ignore[import-untyped]

    canonical = url = response.url
    source = response.text if response.charset_encoding else response.content
    # The parser takes a fragment for something that is not HTML.
    if (tree := trafilatura.load_html(source)) is None and (
        tree := trafilatura.load_html(f"<html><body>{response.text}</body></html>")
    ) is None:
        return "", str(url), "", ""
    with suppress(FetchError):
        claimed = parse_url(tree.xpath("string(//link[@rel='canonical']/@href)"), url)
        # A page must not pass itself off as another site's.
        if claimed.host.removeprefix("www.") == url.host.removeprefix("www."):
            canonical = claimed
    title = " ".join(tree.xpath("string(//title)").split())
    strip_elements(tree, "script", "style", "template", with_tail=False)
    full_text = trafilatura.html2txt(tree, clean=False)
    return title, str(canonical), trafilatura.extract(tree, url=str(url), include_comments=False) or "", full_text


def _pdf(response: Response, max_chars: int, deadline: float) -> tuple[str, str]:
    from pypdf import PdfReader

    pages, size = list[str](), 0
    try:
        reader = PdfReader(io.BytesIO(response.content))
        title = str((reader.metadata and reader.metadata.title) or "")
        for page in reader.pages:
            pages.append(page.extract_text())
            if (size := size + len(pages[-1])) > max_chars or time.monotonic() > deadline:
                raise ValueError("its text is past the size or time limit")
    except Exception as error:  # A damaged file makes pypdf raise almost anything.
        raise FetchError(f"{response.url} is a PDF that cannot be read: {error}. Try another source.") from error
    # A font's character map can yield lone surrogates, which JSON cannot hold.
    return title, "\n\n".join(pages).strip().encode(errors="replace").decode()
