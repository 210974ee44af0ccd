"""Find the device on which a call runs, from its arguments."""

from typing import Any

from wfverify.backends.device import Device
from wfverify.backends.gpu import Gpu
from wfverify.backends.libraries import PLAIN, owner_of


def gpu_of(value: Any) -> int | None:
    """The index of the GPU that holds a value, or None for the host."""
    return owner_of(value).gpu_of(value)


def locate(*values: Any) -> Device:
    """The GPU that holds any of the values, else the host. The first value there decides the kind of results."""
    library, gpu = PLAIN, None
    for value in values:
        if value is None:
            continue
        owner = owner_of(value)
        if (index := owner.gpu_of(value)) is None:
            library = owner if library is PLAIN and gpu is None else library
        elif gpu is None:
            library, gpu = owner, index
        elif index != gpu:
            raise ValueError(f"the arguments are on different GPUs: {sorted((gpu, index))}")
    return Device(library) if gpu is None else Gpu(gpu, library)
