"""The tokens that `serve` generates. They outlast a restart, so that a page which is open carries on."""

import hashlib
import os
import secrets
import time
from contextlib import suppress

from harness.workdir import make_record_folders, users_tokens_folder

_SECONDS_UNUSED = 24 * 3600


class Tokens:
    """A new token, and those that were used for the same `service` within the last day.

    Each has an empty file, which is named after its digest and touched when it is used. No token is on disk.
    """

    def __init__(self, service: str, *, revoke: bool) -> None:
        self.newest = secrets.token_urlsafe(32)
        self._folder = users_tokens_folder()
        self._service = _digest(service)
        make_record_folders()
        with suppress(OSError):  # Without a state folder, a token lasts as long as the process.
            for file in self._folder.iterdir():
                if _has_lapsed(file) or (revoke and file.name.startswith(self._service)):
                    file.unlink(missing_ok=True)
            (self._folder / self._name(self.newest)).touch()

    def accepts(self, token: str) -> bool:
        file = self._folder / self._name(token)
        is_newest = secrets.compare_digest(token.encode(), self.newest.encode())
        try:
            if not is_newest and _has_lapsed(file):
                return False
            os.utime(file)
        except OSError:
            return is_newest
        return True

    def _name(self, token: str) -> str:
        return f"{self._service}-{_digest(token)}"


def _has_lapsed(file: os.PathLike[str]) -> bool:
    return time.time() - os.stat(file).st_mtime > _SECONDS_UNUSED


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
