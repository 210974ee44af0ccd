"""The folders in which runs are stored, from the paths that a user gives."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from wfverify import storage
from wfverify.bench.timings import Timings
from wfverify.report import speed
from wfverify.results import Results

StoredRun = Results | Timings
_KINDS = {"results.json": "an accuracy report", "timings.json": "timings"}


def prepare_out(out: Path, name: str) -> None:
    """A folder holds one kind of run, since both write index.html."""
    for other, kind in _KINDS.items():
        if other != name and (out / other).exists():
            raise ValueError(f"{out} holds {kind}, whose index.html would be replaced: choose another --out")
    storage.prepare_folder(out)


def read_run(path: Path) -> StoredRun:
    """From a results.json or a timings.json, or the folder that holds it."""
    file, *others = _files(path)
    if others:
        raise ValueError(f"{path} holds both {' and '.join(_KINDS)}: name one of the files")
    run = cast(StoredRun, storage.load(file, Results, Timings))
    if isinstance(run, Results):
        for name, count in Counter(finding.name for finding in run.findings).items():
            if count > 1:
                raise ValueError(f"{path} has {count} checks named {name!r}, which cannot be told apart")
    return run


def read_runs(paths: Sequence[Path]) -> tuple[dict[str, Results], dict[str, Timings]]:
    """The runs of each kind, under the labels that a page gives them."""
    runs = [(file, read_run(file)) for path in paths for file in _files(path)]
    results = _by_path([(file, run) for file, run in runs if isinstance(run, Results)])
    if len(results) == 1:
        results = {run.title: run for run in results.values()}
    return results, speed.labelled(_by_path([(file, run) for file, run in runs if isinstance(run, Timings)]))


def _files(path: Path) -> list[Path]:
    files = [path / name for name in _KINDS if (path / name).exists()] if path.is_dir() else [path]
    if not files:
        raise ValueError(f"cannot read {path}: the folder holds no {' or '.join(_KINDS)}")
    return files


def _by_path(runs: list[tuple[Path, storage.Stored]]) -> dict[str, storage.Stored]:
    """Each run under its path, less the folders that all of them share."""
    by_path: dict[Path, storage.Stored] = {}
    for file, run in runs:
        path = Path(os.path.normpath((file.parent if file.name in _KINDS else file).absolute()))
        if path in by_path:
            raise ValueError(f"{file} is given twice")
        by_path[path] = run
    shared = os.path.commonpath([path.parent for path in by_path]) if by_path else ""
    return {path.relative_to(shared).as_posix(): run for path, run in by_path.items()}
