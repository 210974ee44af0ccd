"""One adapter for each array library. An adapter loads only once the caller has imported its library."""

import os
import secrets
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from wfverify.backends.libraries.plain import PLAIN, Library

_NO_LIBRARY = (np.ndarray, float, int, type(None))
_owners: dict[type, Library] = {}
_salts: dict[int, int] = {}
"""In a forked process: random bits, under the seed that PyTorch's generator had in the parent."""


def _is_imported(name: str) -> bool:
    return name in sys.modules


# `torch.compiler.assume_constant_result`, with no import. Tracing `sys.modules` fails if it changes meanwhile.
_is_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]


def loaded() -> Iterator[Library]:
    if _is_imported("torch"):
        from wfverify.backends.libraries.pytorch import PYTORCH

        yield PYTORCH
    if _is_imported("jax"):
        from wfverify.backends.libraries.jax import JAX

        yield JAX


def library_of(*values: Any) -> Library:
    """Of the first value that PyTorch or JAX owns."""
    for value in values:
        if not isinstance(value, _NO_LIBRARY):
            for library in loaded():
                if library.owns(value):
                    return library
    return PLAIN


def owner_of(value: Any) -> Library:
    """As `library_of`, but remembered by type. Not for code that `torch.compile` traces, which may change no cache."""
    if (library := _owners.get(type(value))) is None:
        library = _owners[type(value)] = library_of(value)
    return library


def tracer_of(*values: Any) -> Library | None:
    """The library that is recording this call for later, so that the values cannot be read now."""
    for library in loaded():
        if library.traces(values):
            return library
    return None


def default_seed() -> int | None:
    """For draws that no array ties to a library: from PyTorch's default generator, if PyTorch is loaded.

    Activation checkpointing then repeats them. Forked processes still differ until they are seeded, as the workers of
    a data loader are.
    """
    for library in loaded():
        if (seed := library.default_seed(None)) is not None:
            return int(seed) ^ _salts.get(library.xp.initial_seed(), 0)
    return None


def _salt_inherited_seed() -> None:
    if "torch" in sys.modules:
        _salts[sys.modules["torch"].initial_seed()] = secrets.randbits(63)


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(after_in_child=_salt_inherited_seed)
