"""The finished trials of an evaluation that is not over yet."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from durable import clean, redact
from harness.evals.files import make_folder
from harness.evals.results import Arm, Trial
from harness.evals.trials import Job
from harness.workdir import write_whole


@dataclass(frozen=True)
class _Record:
    depends_on: str
    trial: Trial


_RECORD = TypeAdapter(_Record)


class Journal:
    """A file for each trial, which holds only while its case and its arm's `setting` are the same.

    With no folder, nothing is kept.
    """

    def __init__(self, out: Path | None, settings: Mapping[Arm, object]) -> None:
        self._folder = out / "progress" if out else None
        self._settings = {arm: _digest(setting) for arm, setting in settings.items()}
        if out:
            make_folder(out)

    def find(self, job: Job) -> Trial | None:
        if self._folder is None:
            return None
        try:
            record = _RECORD.validate_json((self._folder / _name(job)).read_bytes())
        except (OSError, ValidationError):
            return None
        return record.trial if record.depends_on == self._depends_on(job) else None

    def keep(self, job: Job, trial: Trial) -> None:
        if self._folder:
            written = _RECORD.dump_json(_Record(self._depends_on(job), clean(trial))).decode()
            write_whole(self._folder / _name(job), redact(written).encode())

    def forget(self, jobs: Iterable[Job]) -> None:
        """Only these: the others may be of an interrupted evaluation of other skills."""
        if self._folder is None:
            return
        for job in jobs:
            (self._folder / _name(job)).unlink(missing_ok=True)
        with suppress(OSError):
            self._folder.rmdir()

    def _depends_on(self, job: Job) -> str:
        return _digest((self._settings[job.arm], replace(job.case, line=0)))


def _name(job: Job) -> str:
    return _digest((job.skill.key, job.case.name, job.arm, job.number)) + ".json"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
