"""The files that typed text names, as `@path`."""

from pathlib import Path

from durable import File, Message, text, visual_type
from harness import Agent
from harness.cli.output import line, note
from harness.workdir import Disk, PathPolicy, Screen
from resolvers import mentions, prose

_MOST_TEXT_BYTES = 100_000
_MOST_IMAGE_BYTES = 3_750_000  # 5 MB as base64, the least that a provider takes.


def named_in(typed: str, agent: Agent) -> list[File | Message]:
    """The input to send after the text. A word that names no file, such as a decorator, is just a word."""
    disk = Disk(agent.workdir)
    attached: list[File | Message] = []
    for name in dict.fromkeys(_file_meant(mention.targets(""), disk) for mention in mentions(prose(typed))):
        if name is None:
            continue
        try:
            attached.append(_attachment(name, disk, agent))
        except OSError as error:
            note(f"@{line(name)} is not attached: {line(error.strerror or str(error))}")
        else:
            note(f"attached {line(name)}")
    return sorted(attached, key=lambda item: isinstance(item, Message))  # Images join the message of the text.


def _file_meant(spellings: list[str], disk: Disk) -> str | None:
    for name in spellings:
        path = disk.workdir / disk.with_home(Path(name))
        if disk.exists(path) and not disk.is_folder(path):
            return name
    return None


def _attachment(name: str, disk: Disk, agent: Agent) -> File | Message:
    """The text may have been pasted from anywhere, so what it names is judged. Raises `OSError` with the reason."""
    written = disk.with_home(Path(name))
    real = disk.real(written)
    judges = [item.judge_files(disk.workdir, None, None) for item in agent.middleware if isinstance(item, PathPolicy)]
    for verdict in Screen(disk, judges).on_any_path(str(written), real):
        if verdict.is_specific or verdict.effect == "deny":
            raise OSError(verdict.reason or "a rule keeps it from being read")
    is_inside = real.is_relative_to(disk.repository)
    if not is_inside and not written.is_absolute():
        raise OSError("it leads out of the project")
    with disk.open(real) as file:
        start = next(file.chunks(), b"")
        media_type = "application/pdf" if start.startswith(b"%PDF-") else visual_type(start)
        if not media_type and not is_inside:
            raise OSError("it is outside the project, so the agent has to ask to read it")
        most = _MOST_IMAGE_BYTES if media_type else _MOST_TEXT_BYTES
        if file.size > most:
            raise OSError(f"it has over {most:,} bytes")
        data = file.read()
    if media_type:
        return File(data, media_type, real.name)
    try:
        content = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise OSError("it is not UTF-8 text, an image or a PDF")
    return text(f"The user has attached {name}. It holds:\n\n{content}", injection="meta")
