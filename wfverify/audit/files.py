"""A file of draws as an array on disk, so that memory does not grow with the file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from wfverify.audit import delimited


@contextmanager
def open_draws(path: Path, letters: int, copies: int | None = None) -> Iterator[np.ndarray]:
    """One row a draw, of `letters` columns, or of one column for two letters."""
    if not path.exists() or path.is_dir():
        raise ValueError(f"cannot read {path}: {'it is a folder' if path.is_dir() else 'there is no such file'}")
    if path.suffix.lower() == ".npy":
        yield _open_npy(path, letters)
        return
    with tempfile.TemporaryFile() as spool:
        for block in delimited.blocks(path, letters, copies):
            spool.write(block.tobytes())
        spool.flush()
        yield np.memmap(spool, np.float64, "r").reshape(-1, block.shape[1])


def _open_npy(path: Path, letters: int) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")  # It refuses pickled objects.
        if array.dtype.kind not in "fiu":
            raise ValueError(f"it holds {array.dtype}, not real numbers")
        if array.ndim == 0 or array.size == 0:
            raise ValueError(f"it holds no draws: its shape is {array.shape}")
        if array.ndim == 2 and array.shape[0] == letters < array.shape[1]:
            raise ValueError(f"its shape is {array.shape}, but each draw must be a row: save its transpose")
        columns = array.shape[-1] if array.ndim > 1 else 1
        delimited.require_columns(columns, letters)
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path} as a NumPy array of draws: {error}") from error
    return array.reshape(-1, columns, order="A")
