"""A file of draws as rows on disk, so that memory does not grow with the file."""

import csv
import gzip
import math
import os
import pickle
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from wfverify.subjects import delimited
from wfverify.subjects.arrays import to_host
from wfverify.subjects.delimited import RowForm

_BLOCK_NUMBERS = 2**20
_UNREAD = (
    ".arrow .bz2 .ckpt .feather .h5 .hdf5 .joblib .json .mat .nc .ods .parquet .pickle .pkl .rda .rdata .rds .tar "
    ".trees .vcf .xls .xlsx .xz .zip .zst "
)
_SETTINGS = {"x0", "pi", "alpha", "taus", "times", *delimited.TIME_NAMES, *delimited.LABEL_NAMES}


@dataclass(frozen=True)
class StoredRows:
    """Unlike a memory map, it takes no address space and keeps no pages resident."""

    file: IO[bytes]
    count: int
    columns: int
    dtype: np.dtype
    offset: int = 0
    by_column: bool = False
    names: Sequence[str] = ()
    """How a message names each column of a text file."""

    def name(self, column: int) -> str:
        return self.names[column % len(self.names)] if self.names else f"column {column + 1}"

    @property
    def end(self) -> int:
        return self.offset + self.count * self.columns * self.dtype.itemsize

    def read(self, start: int, size: int, columns: slice = slice(None)) -> np.ndarray:
        stop = min(start + size, self.count)
        if self.by_column:
            chosen = range(self.columns)[columns]
            return np.column_stack([self._numbers(i * self.count + start, stop - start) for i in chosen])
        return np.concatenate([block[:, columns].copy() for block in self.blocks(start, stop)])

    def blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        step = self.count if self.by_column else max(_BLOCK_NUMBERS // self.columns, 1)
        for first in range(start, stop, step):
            size = min(step, stop - first)
            numbers = self._numbers(first * self.columns, size * self.columns)
            yield numbers.reshape(size, self.columns, order="F" if self.by_column else "C")

    def _numbers(self, start: int, size: int) -> np.ndarray:
        self.file.seek(self.offset + start * self.dtype.itemsize)
        return np.frombuffer(self.file.read(size * self.dtype.itemsize), self.dtype, size)


@contextmanager
def open_draws(
    path: Path, letters: int, copies: int | None = None, times: Sequence[float] = (math.nan,), absorbing: bool = False
) -> Iterator[StoredRows]:
    """A row holds a draw at each of `times`, as `letters` columns, or as one column for two letters."""
    if not path.exists() or path.is_dir():
        raise ValueError(f"cannot read {path}: {'it is a folder' if path.is_dir() else 'there is no such file'}")
    with ExitStack() as stack:
        try:
            rows = _open(stack, path, RowForm(letters, copies, times, absorbing))
        except (ValueError, TokenError, EOFError, OSError, zipfile.BadZipFile, zlib.error, csv.Error) as error:
            raise ValueError(f"cannot read {path}: {error}") from error
        yield rows


def _open(stack: ExitStack, path: Path, expected: RowForm) -> StoredRows:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    readers = {".npz": _npz_blocks, ".safetensors": _safetensors_blocks, ".pt": _torch_blocks, ".pth": _torch_blocks}
    if suffix in _UNREAD.split() or (name.endswith(".gz") and suffix in (".npy", *readers)):
        kind = suffix + (".gz" if name.endswith(".gz") else "")
        raise ValueError(
            f"{kind} files are not read. Save the draws as .npy, .npz, .safetensors, .pt or delimited text"
        )
    names: list[str] = []
    if suffix == ".npy":
        file, size = stack.enter_context(path.open("rb")), path.stat().st_size
        if (first := _npy_rows(file, expected, size)).end == size:
            return first
        blocks = _appended_blocks(file, expected, size)
    elif suffix in readers:
        blocks = readers[suffix](path, expected)
    else:
        # Only titles and headers can hold anything but ASCII.
        text = (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig", errors="replace")
        names, blocks = delimited.read_table(stack.enter_context(text), expected)
    spool, count, kinds = stack.enter_context(tempfile.TemporaryFile()), 0, set()  # noqa: SIM115
    for block in blocks:
        spool.write(block.tobytes())
        count += len(block)
        kinds.add((block.shape[1], block.dtype))
    if len(kinds) > 1:
        raise ValueError("its arrays differ in type or in their number of columns")
    return StoredRows(spool, count, *kinds.pop(), names=names)


def _columns(shape: tuple[int, ...], expected: RowForm) -> int:
    """Leading axes all count draws. Paths may be (rows, times, letters)."""
    if not shape or math.prod(shape) <= 0:
        raise ValueError(f"it holds no draws: its shape is {shape}")
    if len(shape) == 2 and shape[0] in expected.columns and shape[1] not in expected.columns and shape[0] < shape[1]:
        raise ValueError(f"its shape is {shape}, but each draw must be a row: save its transpose")
    if len(shape) == 1:
        columns = shape[0] if shape[0] == expected.columns[0] else 1
    elif len(expected.times) > 1 and shape[-2:] == (len(expected.times), expected.letters) and len(shape) > 2:
        columns = expected.columns[0]
    else:
        columns = shape[-1]
    expected.require(columns)
    return columns


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _npy_rows(file: IO[bytes], expected: RowForm, file_size: int) -> StoredRows:
    shape, by_column, dtype = _npy_header(file)
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds {dtype}, not real numbers")
    columns = _columns(shape, expected)
    if by_column and columns != shape[-1] and len(shape) > 2:
        raise ValueError("its paths are in Fortran order: save np.ascontiguousarray of them")
    rows = StoredRows(file, math.prod(shape) // columns, columns, dtype, file.tell(), by_column)
    if file_size < rows.end:
        raise ValueError(f"it is cut short: {file_size:,} bytes cannot hold its shape {shape}")
    return rows


def _appended_blocks(file: IO[bytes], expected: RowForm, size: int) -> Iterator[np.ndarray]:
    """Of every array that `np.save` wrote to one open file."""
    end = 0
    while end < size:
        file.seek(end, os.SEEK_SET)
        try:
            rows = _npy_rows(file, expected, size)
        except ValueError as error:
            raise ValueError(f"from byte {end:,}, where another array should start: {error}") from error
        yield from rows.blocks(0, rows.count)
        end = rows.end


def _the_draws(shapes: dict[str, tuple[int, ...]], expected: RowForm) -> str:
    """The name of the one array that can be the draws. Settings may be stored beside it."""
    if len(shapes) == 1:
        return next(iter(shapes))
    fitting = [
        name
        for name, shape in shapes.items()
        if name.lower() not in _SETTINGS
        and math.prod(shape) > expected.columns[0]
        and (shape[-1] if len(shape) > 1 else 1) in (*expected.columns, expected.letters)
    ]
    if len(fitting) != 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:8]) or "nothing"
        raise ValueError(f"exactly one of its arrays must have the shape of draws, but it holds {listed}")
    return fitting[0]


def _npz_blocks(path: Path, expected: RowForm) -> Iterator[np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        shapes = {}
        for name, member in members.items():
            with archive.open(member) as file:
                shapes[name] = _npy_header(file)[0]
        member = members[_the_draws(shapes, expected)]
        with archive.open(member) as file:
            rows = _npy_rows(file, expected, member.file_size)
            yield from rows.blocks(0, rows.count)


def _sliced_blocks(array: Any, shape: tuple[int, ...], expected: RowForm) -> Iterator[np.ndarray]:
    columns, step = _columns(shape, expected), max(_BLOCK_NUMBERS // math.prod(shape[1:]), 1)
    for first in range(0, shape[0], step):
        block = to_host(array[first : min(first + step, shape[0])])
        if block.dtype.kind not in "fiu":
            raise ValueError(f"it holds {block.dtype}, not real numbers")
        yield block.reshape(-1, columns)


def _safetensors_blocks(path: Path, expected: RowForm) -> Iterator[np.ndarray]:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise ValueError("a .safetensors file needs the package safetensors") from error
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
            array = arrays[_the_draws({name: tuple(array.get_shape()) for name, array in arrays.items()}, expected)]
            if array.get_dtype().startswith(("BF", "F8")):
                raise ValueError(f"it holds {array.get_dtype()}, which has too few digits to check: save float32")
            yield from _sliced_blocks(array, tuple(array.get_shape()), expected)
    except SafetensorError as error:
        raise ValueError(str(error)) from error


def _torch_blocks(path: Path, expected: RowForm) -> Iterator[np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise ValueError(f"a {path.suffix} file needs PyTorch") from error
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(
            "it is not a tensor or a dict of tensors from torch.save, and nothing else is loaded"
        ) from error
    named = content if isinstance(content, dict) else {"": content}
    tensors = {str(name): value for name, value in named.items() if isinstance(value, torch.Tensor)}
    tensor = tensors[_the_draws({name: tuple(value.shape) for name, value in tensors.items()}, expected)]
    yield from _sliced_blocks(tensor, tuple(tensor.shape), expected)
