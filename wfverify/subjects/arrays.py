"""A subject's arrays: NumPy's on the way in become the kind and type that it is asked to take, and back again."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from wfverify.backends.placement import locate

Arrays = Literal["numpy", "torch", "jax", "cupy"]
FloatType = Literal["float64", "float32", "float16", "bfloat16"]
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def to_host(array: Any) -> np.ndarray:
    """bfloat16, which NumPy lacks, becomes float32."""
    with locate(array) as device:
        array = device.host(device.take(array))
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def installed(arrays: str) -> bool:
    return find_spec(arrays) is not None


def library(arrays: Arrays) -> Any:
    return import_module("jax.numpy" if arrays == "jax" else arrays)


def float_types(arrays: Arrays) -> list[str]:
    """Those that the library has, widest first. JAX has float64 only where its user has turned that on."""
    names = [name for name in EPSILON if hasattr(library(arrays), name)]
    return names[1:] if arrays == "jax" and not import_module("jax").config.jax_enable_x64 else names


def at_least_single(dtype: str) -> str:
    """The type of the times and states that go with logits of this type."""
    return "float64" if dtype == "float64" else "float32"


def rounded(values: Any, dtype: str) -> np.ndarray:
    """The nearest values of that type, as float64."""
    if dtype == "bfloat16":
        fraction, exponent = np.frexp(np.asarray(values, float))
        return np.ldexp(np.round(fraction * 256) / 256, exponent)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).astype(float)


def exact_points(points: np.ndarray, bits: int) -> np.ndarray:
    """Nearby points of the simplex in positive multiples of 2**-bits, so that sums of them are not rounded."""
    return np.diff(np.round(points.cumsum(axis=-1) * 2**bits), prepend=0).clip(min=1) / 2**bits


def convert(array: np.ndarray, arrays: Arrays, dtype: str, strided: bool = False) -> Any:
    """A copy of that kind. `dtype` applies to floats. A strided one is every other entry of a transposed array."""
    xp = library(arrays)
    if strided:
        return convert(array.swapaxes(0, 1).repeat(2, axis=-1), arrays, dtype)[..., ::2].swapaxes(0, 1)
    if array.dtype.kind != "f":
        return xp.asarray(array.copy())
    with np.errstate(over="ignore"):
        return xp.asarray(array.astype(at_least_single(dtype), order="C"), dtype=getattr(xp, dtype))


def gradient(function: Callable[[Any], Any], point: Any, weights: np.ndarray, arrays: Arrays) -> Any:
    """Of the weighted sum of the function's values, with PyTorch or JAX. It is 0 where they are detached."""
    xp = library(arrays)
    if arrays == "jax":
        values, pull_back = import_module("jax").vjp(function, point)
        return pull_back(weights.astype(values.dtype))[0]
    with xp.enable_grad():
        values = xp.as_tensor(function(point.requires_grad_()))
        if not values.requires_grad:
            return xp.zeros_like(point)
        return xp.autograd.grad((values * xp.asarray(weights).to(values)).sum(), point, materialize_grads=True)[0]
