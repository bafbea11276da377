"""The tool `read`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from durable import File, ToolContext, ToolError, tool, visual_type
from harness.tools.files import documents
from harness.tools.files.near import suggesting
from harness.tools.files.pages import Page
from harness.tools.files.text import MAX_FILE_BYTES, check_is_text, decoded, explained
from harness.workdir import OpenFile, Places


@tool(idempotent=True, parallel=True, read_only=True, preview=False, paths=["path"])
def read(
    ctx: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: Annotated[int, Field(ge=1)] = 2000,
    column: Annotated[int, Field(ge=0)] = 1,
) -> str | File | list[str | File]:
    """Read a text file as numbered lines, a PDF, or an image.

    Args:
        path: Relative to the workdir, or absolute.
        offset: The first line, or a PDF's first page.
        limit: The most lines or pages.
        column: Where to start in the first line.
    """
    first = max(offset, 1)
    with explained(path), suggesting(ctx, path), Places.of(ctx.run).open(ctx.call, path) as file:
        start = next(file.chunks(), b"")
        if image_type := visual_type(start):
            return _image(file, image_type, path)
        if start.startswith(b"%PDF-"):
            text, *scans = documents.pdf_pages(file.read(), path, first, limit, lambda: ctx.run.stopping)
            return [text, *scans] if scans else text
        page = Page(first, max(column, 1), limit)
        _fill(page, file, path)
    return page.text(path)


def _fill(page: Page, file: OpenFile, path: str) -> None:
    if documents.is_notebook(path):
        check_is_text(file.chunks(), path)
        page.fill([documents.without_pictures("".join(decoded(file.chunks(), errors="replace")))])
    elif excerpt := file.excerpt(page.first):
        check_is_text([excerpt.data], path, first_line=page.first)
        page.total = excerpt.before
        page.fill(decoded([excerpt.data]))
        page.total += excerpt.after
    else:
        check_is_text(file.chunks(), path)
        page.fill(decoded(file.chunks(), errors="replace"))


def _image(file: OpenFile, media_type: str, path: str) -> File:
    if file.size > MAX_FILE_BYTES:
        raise ToolError(f"{path} has {file.size:,} bytes, and an image may have {MAX_FILE_BYTES:,}. Shrink a copy.")
    return File(file.read(), media_type, Path(path).name)
