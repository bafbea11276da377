"""The JSON Lines file that sessions are exported to."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import IO, TypeAlias

from pydantic import TypeAdapter

from durable.entries import Json
from durable.errors import UsageError
from durable.stores.base import SessionInfo

_NAME = "pigo-harness sessions"
_VERSION = 2
_INFO = TypeAdapter(SessionInfo)
_NOTES = TypeAdapter(dict[int, Json])


@dataclass(frozen=True)
class Session:
    info: SessionInfo
    rows: list[bytes]
    mail: list[bytes]
    notes: dict[int, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Blobs:
    by_digest: dict[str, bytes]


Record: TypeAlias = Session | Blobs


# Writing


def first_line() -> bytes:
    return _line(format=_NAME, version=_VERSION)


def line_of(record: Record) -> bytes:
    if isinstance(record, Blobs):
        bodies = record.by_digest.values()
        return _line(blobs=list(record.by_digest), bodies=_texts(bodies), crc=_crc(bodies))
    crc = _crc(record.rows + record.mail)
    rows, mail = _texts(record.rows), _texts(record.mail)
    info = asdict(record.info)
    del info["wakes"]  # Each store works that out from the entries, by its own clock.
    return _line(session=info, entries=rows, mail=mail, notes=record.notes, crc=crc)


def last_line(records: int) -> bytes:
    return _line(end=records)


def _line(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


# Reading


def records_in(stream: IO[bytes], name: str) -> Iterator[Record]:
    """Raises `UsageError` at the first damage. Exports that were joined end to end read as one."""
    number = 0
    count = None  # Of the records since an export's first line. Outside an export it is None.
    has_ended = False
    for number, line in enumerate(stream, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line.decode("utf-8-sig"))
            if count is None:
                _check_first_line(fields, f"{name}:{number}")
                count = 0
                has_ended = False
            elif isinstance(fields, dict) and "end" in fields:
                if fields["end"] != count:
                    raise ValueError(f"{fields['end']} records were exported, and {count} are here")
                count = None
                has_ended = True
            else:
                count += 1
                yield _record(fields)
        except UsageError:
            raise
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{name}:{number}: damaged, or no export ({error}): export it again") from None
    if not has_ended:
        raise UsageError(f"{name}:{number + 1}: the file ends early: export it again")


def _check_first_line(fields: object, where: str) -> None:
    match fields:
        case {"format": str(kind), "version": int(version)} if kind == _NAME:
            if version > _VERSION:
                raise UsageError(f"{where}: this export has version {version}: upgrade pigo-harness")
        case _:
            raise ValueError("this is not the first line of an export")


def _record(fields: object) -> Record:
    match fields:
        case {"blobs": list(digests), "bodies": list(texts), "crc": crc}:
            bodies = _bodies(texts)
            if _crc(bodies) == crc:
                return Blobs(dict(zip(map(str, digests), bodies, strict=True)))
        case {"session": dict(info), "entries": list(rows), "mail": list(mail), "crc": crc, **rest}:
            notes = _NOTES.validate_python(rest.get("notes", {}))  # Version 1 had none.
            session = Session(_INFO.validate_python(info), _bodies(rows), _bodies(mail), notes)
            if _crc(session.rows + session.mail) == crc and session.info.head == len(rows):
                return session
    raise ValueError("a field is missing, or the content does not match its checksum")


# Bytes as JSON strings


def _texts(bodies: Iterable[bytes]) -> list[str]:
    return [body.decode(errors="surrogateescape") for body in bodies]


def _bodies(texts: Sequence[str]) -> list[bytes]:
    return [text.encode(errors="surrogateescape") for text in texts]


def _crc(bodies: Iterable[bytes]) -> int:
    return zlib.crc32(b"\n".join(bodies))
