"""The kinds of file that a model can look at."""

import re

PDF = "application/pdf"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_SIGNATURE = re.compile(rb"(?s)(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)")


def visual_type(data: bytes, declared: str = "") -> str | None:
    """The media type under which a model takes this file as an image or a PDF, or None if it is neither.

    An image's bytes count for more than its `declared` type: Claude refuses a JPEG that is called a PNG.
    """
    if signature := _SIGNATURE.match(data):
        return f"image/{signature.lastgroup}"
    kind = declared.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    return kind if kind in (*IMAGE_TYPES, PDF) else None
