"""The folders in which runs are stored, from the paths that a user gives."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from wfverify import storage
from wfverify.bench.timings import Timings
from wfverify.results import Results

_KINDS = {"results.json": "an accuracy report", "timings.json": "timings"}


def prepare_out(out: Path, name: str) -> None:
    """A folder holds one kind of run: both write index.html, and `read_run` would find only the first."""
    for other, kind in _KINDS.items():
        if other != name and (out / other).exists():
            raise ValueError(f"{out} holds {kind}, whose index.html would be replaced: choose another --out")
    storage.prepare_folder(out)


def read_run(path: Path) -> Results | Timings:
    """From a results.json or a timings.json, or the folder that holds it."""
    files = [path / name for name in _KINDS if (path / name).exists()] if path.is_dir() else [path]
    if not files:
        raise ValueError(f"cannot read {path}: the folder holds no {' or '.join(_KINDS)}")
    run = storage.load(files[0], Results, Timings)
    if not isinstance(run, Results):
        return cast(Timings, run)
    for name, count in Counter(finding.name for finding in run.findings).items():
        if count > 1:
            raise ValueError(f"{path} has {count} checks named {name!r}, which cannot be told apart")
    return run


def labels(paths: Sequence[Path]) -> list[str]:
    """Each path without the folders that all of them share."""
    places = [Path(os.path.normpath(path.absolute())) for path in paths]
    places = [place.parent if place.name in _KINDS else place for place in places]
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise ValueError(f"{path} is given twice")
    shared = os.path.commonpath([place.parent for place in places])
    return [place.relative_to(shared).as_posix() for place in places]
