"""Globs for URLs, in which a star must not reach from the host into the path, where anyone can write anything."""

import re
from urllib.parse import unquote

from harness.workdir import globs

_HOST_IN_GLOB = re.compile(r"[\w*]+://([^/]*)")
_URL = re.compile(r"(?P<scheme>[\w+.-]+)://(?P<host>[^/?#]*)(?P<path>[^?#]*)(?P<rest>.*)", re.DOTALL)
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def stays_within(glob: str, text: str) -> bool:
    """For text that fits the glob: if that is for URLs, whether the URL also leads to a place that it names."""
    wanted = _HOST_IN_GLOB.match(glob)
    if wanted is None or text == glob:
        return True
    url = _URL.fullmatch(text)
    if url is None or ".." in unquote(url["path"]).split("/"):
        return False
    if any(mark in url["host"] and mark not in wanted[1] for mark in "@\\"):
        return False
    return globs.fits(wanted[1], url["host"])


def plainly(text: str) -> str:
    """A URL without its user, its usual port, escapes and `..`, and with a path. Other text stays as it is."""
    url = _URL.fullmatch(text.strip())
    if url is None:
        return text
    scheme = url["scheme"].lower()
    host = url["host"].rpartition("@")[2].removesuffix(_USUAL_PORTS.get(scheme, "")).removesuffix(".")
    names: list[str] = []
    for name in unquote(url["path"]).split("/")[1:]:
        if name == "..":
            del names[-1:]
        elif name != ".":
            names.append(name)
    return f"{scheme}://{host}/{'/'.join(names)}{url['rest']}"
