"""A stand-in for CuPy that keeps "device" arrays in NumPy, and is as strict as CuPy about mixing the two."""

import contextlib
import functools
import types

import array_api_compat.cupy
import array_api_compat.numpy
import cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

state = types.SimpleNamespace(device=0, stream=0, to_host=0, waits=0)


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return HostedArray(np.asarray(value))
    return (list if isinstance(value, list) else tuple)(map(wrap, value)) if isinstance(value, tuple | list) else value


def unwrap(value, host_allowed=False):
    if isinstance(value, HostedArray):
        if value.index != state.device:
            raise ValueError(f"an array of card {value.index} was used while card {state.device} is current")
        return value.values
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(unwrap(item, host_allowed) for item in value)
    return value


def on_device(function):
    def call(*args, device=None, **options):
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(args), **{name: unwrap(value) for name, value in options.items()}))

    return call


class HostedArray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values
        self.index = state.device
        self.device = f"hosted:{self.index}"

    @property
    def _c_contiguous(self):
        return self.values.flags.c_contiguous

    @property
    def _index_32_bits(self):
        return self.values.nbytes <= 2**31

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return on_device(getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, _types, args, options):
        return on_device(function)(*args, **options)

    def __array_namespace__(self, api_version=None):
        return Namespace(array_api_compat.cupy, array_api_compat.numpy)

    def __dlpack_device__(self):
        return 2, self.index

    def __getattr__(self, name):
        if name.startswith("__") or not hasattr(cupy.ndarray, name):
            raise AttributeError(name)
        value = getattr(self.values, name)
        return on_device(value) if callable(value) else wrap(value)

    def __getitem__(self, key):
        return wrap(unwrap(self)[unwrap(key, host_allowed=True)])

    def __setitem__(self, key, value):
        unwrap(self)[unwrap(key, host_allowed=True)] = unwrap(value)

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return bool(self.values)

    def __int__(self):
        return int(self.values)

    def __float__(self):
        return float(self.values)

    def get(self):
        state.to_host += self.values.size
        return self.values.copy()


class Namespace:
    """Offers what `model` has, computed by `engine`."""

    ndarray = HostedArray

    def __init__(self, model, engine):
        self._model, self._engine = model, engine

    def __getattr__(self, name):
        modelled = getattr(self._model, name)
        value = getattr(self._engine, name)
        if isinstance(value, types.ModuleType):
            return Namespace(modelled, value)
        if not callable(value) or isinstance(value, type) or name in ("finfo", "iinfo", "result_type", "isdtype"):
            return value
        return functools.wraps(value)(on_device(value))

    def asarray(self, value, dtype=None, order=None, blocking=False, device=None, copy=None):
        copy = copy if isinstance(value, HostedArray) else True
        return wrap(np.array(unwrap(value, host_allowed=True), dtype, order=order or "K", copy=copy))

    def array(self, value, dtype=None):
        return self.asarray(value, dtype, copy=True)

    def asnumpy(self, value):
        return value.get() if isinstance(value, HostedArray) else np.asarray(value)


class Current(contextlib.AbstractContextManager):
    mem_info = (2**30, 2**31)

    def __init__(self, name, value):
        self.name, self.value = name, value
        self.id, self.pci_bus_id = value, f"0000:0{value}:00.0"
        self.attributes = {"MemoryClockRate": 1_000_000, "GlobalMemoryBusWidth": 4096}

    def __enter__(self):
        self.before = getattr(state, self.name)
        setattr(state, self.name, self.value)

    def __exit__(self, *error):
        setattr(state, self.name, self.before)

    def synchronize(self):
        """Hosted kernels have finished when they return."""
        state.waits += 1


def dirichlet(alpha, size=None, dtype=float):
    """Unlike NumPy's, CuPy's takes a row of parameters for each point."""
    gammas = np.random.default_rng(0).standard_gamma(unwrap(alpha))
    return wrap((gammas / gammas.sum(-1, keepdims=True)).astype(dtype))


# NumPy does the allocating, so this pool never holds anything.
pool = types.SimpleNamespace(malloc=None, total_bytes=lambda: 0, free_all_blocks=lambda: None)


hosted_cupy = Namespace(cupy, np)
hosted_cupy.__version__ = cupy.__version__
hosted_cupy._util = cupy._util
hosted_cupy.from_dlpack = lambda value: wrap(np.from_dlpack(value))
hosted_cupy.random = types.SimpleNamespace(dirichlet=dirichlet)
hosted_cupy.get_default_memory_pool = lambda: pool
hosted_cupy.cuda = types.SimpleNamespace(
    MemoryPool=lambda: pool,
    Device=lambda index=None: Current("device", state.device if index is None else index),
    Stream=types.SimpleNamespace(from_external=lambda stream: Current("stream", stream.__cuda_stream__()[1])),
    get_current_stream=lambda: Current("stream", state.stream),
    get_device_id=lambda: state.device,
    using_allocator=lambda allocator: contextlib.nullcontext(),
    runtime=types.SimpleNamespace(
        CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
        driverGetVersion=lambda: 12000,
        runtimeGetVersion=lambda: 12000,
        getDeviceCount=lambda: 2,
        getDevice=lambda: state.device,
        getDeviceProperties=lambda index: {"name": b"host emulation"},
    ),
)
