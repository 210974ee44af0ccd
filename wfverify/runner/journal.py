"""Saved progress of one check, from which an interrupted run resumes."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from wfverify import machine, storage
from wfverify.checks.context import Summary
from wfverify.results import Finding
from wfverify.runner.workers import Stopped

FORMAT_VERSION = 1
FOLDER = ".progress"
DONE = "draws done"


class Journal:
    """Its folder is named after all that the result depends on, so that no other run or release can pick it up."""

    def __init__(self, out: Path, *identity: object) -> None:
        digest = hashlib.sha256(json.dumps([machine.release(), *identity]).encode()).hexdigest()
        self.folder = out / FOLDER / f"v{FORMAT_VERSION}-{digest[:24]}"

    def finding(self) -> Finding | None:
        with suppress(OSError, ValueError):
            return Finding.model_validate(json.loads((self.folder / "finding.json").read_bytes()))
        return None

    def save_finding(self, finding: Finding) -> None:
        with self._saving():
            storage.save(self.folder / "finding.json", finding)

    def partial_sum(self, number: int) -> tuple[int, Summary]:
        """How many draws of the check's nth total are done, and their summary. A damaged file counts as none."""
        path = self.folder / f"{number}.npz"
        with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file, np.load(file) as arrays:
            summary = dict(arrays)
            return int(summary.pop(DONE)), summary
        return 0, {}

    def save_partial_sum(self, number: int, done: int, summary: Summary) -> None:
        with self._saving(), storage.replacing(self.folder / f"{number}.npz") as temporary:
            np.savez(temporary, allow_pickle=False, **summary, **{DONE: done})

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # Another run's progress may still be there.
            self.folder.parent.rmdir()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot save progress in {self.folder.parent}: {error.strerror}; earlier results are untouched"
            raise Stopped(message) from error
