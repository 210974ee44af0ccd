"""The adapter for JAX. Under `jit` and `grad`, our calls run on the host as callbacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from wfverify.backends.libraries.plain import Library, ResultType, no_gradient_in
from wfverify.kernels.primitives import Array


@jax.custom_vjp
def _with_slope(value: jax.Array, source: jax.Array, slope: jax.Array) -> jax.Array:
    return value


def _keep_slope(value: jax.Array, source: jax.Array, slope: jax.Array) -> Any:
    return value, (jnp.isnan(value), _constant(slope, "a derivative"))


def _apply_slope(kept: Any, upstream: jax.Array) -> tuple[jax.Array, jax.Array, None]:
    undefined, slope = kept
    factor = jnp.where(undefined & (upstream != 0), jnp.nan, upstream)
    return upstream, slope * (factor[..., None] if slope.ndim > factor.ndim else factor), None


_with_slope.defvjp(_keep_slope, _apply_slope)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _constant(value: jax.Array, name: str) -> jax.Array:
    return value


@_constant.defjvp
def _refuse(name: str, _primals: Any, _tangents: Any) -> Any:
    raise no_gradient_in(name)


@contextmanager
def _finishing() -> Iterator[None]:
    """JAX does not know of CuPy's stream, and may reuse an argument's memory as soon as the call has returned."""
    import cupy

    yield
    cupy.cuda.get_current_stream().synchronize()


def _key_words(rng: jax.Array) -> jax.Array:
    return jax.random.key_data(rng) if jnp.issubdtype(rng.dtype, jax.dtypes.prng_key) else rng


class Jax(Library):
    xp = jnp
    usual_float = np.float32

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def gpu_of(self, array: Any) -> int | None:
        """An array that is sharded over several devices is gathered on the host."""
        return None if isinstance(array, jax.core.Tracer) or len(array.devices()) > 1 else super().gpu_of(array)

    def export(self, array: Any) -> Any:
        return array.astype(jnp.float32) if array.dtype == jnp.bfloat16 else array

    def wrap(self, array: Array) -> jax.Array:
        if isinstance(array, np.ndarray | np.generic):
            return jnp.asarray(array)
        # DLPack hands JAX a share in the memory. Read in any other way, it would be reused once CuPy's array is gone.
        return jnp.from_dlpack(array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False))

    def lending(self, gpu: int) -> tuple[AbstractContextManager[Any], ...]:
        return (_finishing(),)

    def product(self, left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision="highest")

    def seed(self, rng: Any) -> Any:
        return np.asarray(_key_words(rng)).tolist()

    def needs_gradient(self, value: Any) -> bool:
        """Inside `jit` there is no telling, and a slope that nothing uses is dropped."""
        return isinstance(value, jax.core.Tracer) and jnp.issubdtype(value.dtype, jnp.floating)

    def detach(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array) if self.needs_gradient(array) else array

    def constant(self, value: Any, name: str) -> Any:
        return _constant(value, name) if self.needs_gradient(value) else value

    def refuse_slope(self, value: Array, source: Array, name: str) -> Array:
        return jnp.where(True, value, self.constant(source, name).sum().astype(value.dtype))

    def with_slope(self, value: Array, source: Array, slope: Array) -> Array:
        source = jnp.broadcast_to(source, jnp.broadcast_shapes(source.shape, slope.shape)).astype(slope.dtype)
        # The slope is tied to its source, so that a second derivative reaches `_constant` and is refused.
        return _with_slope(value, source, jnp.where(True, slope, source))

    def traces(self, values: Sequence[Any]) -> bool:
        return any(isinstance(value, jax.core.Tracer) for value in values)

    def asarray(self, value: Any, like: Array = None) -> Array:
        half = like is not None and like.dtype in (jnp.float16, jnp.bfloat16)
        return jnp.asarray(value, None if like is None else jnp.float32 if half else like.dtype)

    def defer(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        arrays: Mapping[str, Any],
        *result_types: ResultType,
    ) -> list[Array]:
        shapes = [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in result_types]
        operands = {name: self.detach(value) for name, value in arrays.items() if self.owns(value)}
        known = {name: value for name, value in arrays.items() if name not in operands}
        if "rng" in operands:
            operands["rng"] = _key_words(operands["rng"])

        def run(operands: dict[str, jax.Array]) -> list[np.ndarray]:
            # A callback that used JAX itself could wait for ever on the computation that called it.
            given = {name: np.asarray(value) for name, value in operands.items()}
            given = {
                name: value.astype("f4") if value.dtype == jnp.bfloat16 else value for name, value in given.items()
            }
            if "rng" in given:
                given["rng"] = given["rng"].tolist()
            results = function(**options, **known, **given)
            return [np.asarray(result, shape.dtype) for result, shape in zip(results, shapes, strict=True)]

        if not self.traces(list(operands.values())):  # Under `grad` alone. A callback would lose a sharding.
            return [jnp.asarray(result) for result in run(operands)]
        if "rng" in known and not isinstance(known["rng"], int):
            return io_callback(run, shapes, operands)
        return jax.pure_callback(run, shapes, operands, vmap_method="sequential")


JAX = Jax()
