"""Stored files: written whole or not at all, and read only in a format version that this release knows."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wfverify.migrations import migrate
from wfverify.results import Record, Results

Stored = TypeVar("Stored", bound=Record)


def prepare_folder(folder: Path) -> None:
    """Make the folder and try writing to it, so that a long run cannot end with nowhere to put its results."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def save(path: Path, record: BaseModel) -> None:
    write(path, record.model_dump_json() + "\n")


def load(path: Path, *models: type[Stored]) -> Stored:
    """Read a stored run, of today's format version or an earlier one.

    Parameters
    ----------
    path : Path
        A results.json or timings.json.
    *models : type
        The kinds that are accepted: `Results`, `Timings` or both.

    Returns
    -------
    Results or Timings
        Whichever the file's `format` names.

    Examples
    --------
    >>> from wfverify.results import Results
    >>> load(Path("missing.json"), Results)
    Traceback (most recent call last):
    ValueError: cannot read missing.json: No such file or directory
    """
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON, or is cut short: {error}") from error

    by_format = {model.model_fields["format"].default: model for model in models}
    found = content.get("format") if isinstance(content, dict) else None
    if not isinstance(found, str) or found not in by_format:
        raise ValueError(f"{path} is not a {' or '.join(by_format)} file: its format is {found!r}")
    model = by_format[found]
    version, stored = model.model_fields["format_version"].default, content.get("format_version")
    if type(stored) is not int or not 1 <= stored <= version:
        raise ValueError(f"{path} has format version {stored!r}, and this wfverify reads up to version {version}")
    try:
        record = model.model_validate(content | {"format_version": version})
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    if isinstance(record, Results):
        migrate(record, stored)
    return record
