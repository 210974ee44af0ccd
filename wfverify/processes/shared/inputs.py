"""Validation of the public calls' arguments. Each error names the argument and the first bad value.

On a GPU a kernel of `kernels.validation` sets a flag, and the host's own code then runs only to name the value. So the
error is the same on every device.
"""

import math
import operator
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wfverify.backends import rows
from wfverify.backends.device import Device
from wfverify.backends.keys import KeyStream
from wfverify.backends.layout import broadcast_shapes
from wfverify.backends.libraries import library_of, owner_of
from wfverify.backends.placement import locate
from wfverify.kernels import validation
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.primitives import Array, Key

LARGEST_RATE = 1e5
MOST_LETTERS = 65_536
SUM_TOLERANCE = 1e-5  # Wide enough for six printed digits.
TIMES = ("tau", "earlier", "before", "after")
FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def refuse(name: str, requirement: str, values: Array, good: Array) -> ValueError:
    """The error for the first place where `good` is false. `values` may have further axes."""
    device = locate(good)
    index = tuple(int(i) for i in np.unravel_index(int(good.reshape(-1).argmin()), good.shape))
    value = np.array2string(device.host(values[index]), threshold=8, separator=", ", formatter={"all": str})
    return ValueError(f"{name} must {requirement}, got {value}" + (f" at index {index}" if index else ""))


def numbers(device: Device, name: str, value: Any) -> Array:
    """An array of real numbers, left on the host if it was there."""
    try:
        array = device.take_nearby(value)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be real numbers, got {value!r:.80}")
    return array


def host_floats(name: str, value: Any) -> NDArray[np.float64]:
    """A float64 copy on the host."""
    with locate(value) as device:
        return device.host(numbers(device, name, value)).astype(np.float64)


def parameter(name: str, value: Any) -> NDArray[np.float64]:
    """As `host_floats`, but it refuses numbers in which a gradient is asked for."""
    return host_floats(name, library_of(value).constant(value, name))


def sum_tolerance(values: Any, count: int) -> float:
    """How far from 1 the sum of `count` shares may be, if a softmax in their own dtype made them."""
    size = getattr(getattr(values, "dtype", None), "itemsize", 8)
    return (2**-7 if size == 2 else SUM_TOLERANCE) + count * (2.0**-53 if size == 8 else 2.0**-24)


def rate(psi: Any) -> float:
    value = parameter("psi", psi)
    if value.ndim or not 0 <= value <= LARGEST_RATE:
        raise ValueError(f"psi must be one number from 0 to {LARGEST_RATE:g}, got {value}")
    return float(value)


def frequencies(pi: Any, most: int = MOST_LETTERS) -> NDArray[np.float64]:
    """Stationary frequencies, as a read-only copy that sums to 1."""
    value = parameter("pi", pi)
    if value.ndim != 1 or not 2 <= value.size <= most:
        raise ValueError(f"pi must list from 2 to {most:,} frequencies, got shape {value.shape}")
    if not (value >= 0).all():
        raise refuse("pi", "be non-negative", value, value >= 0)
    if not abs((total := math.fsum(value)) - 1) <= sum_tolerance(pi, value.size):
        raise ValueError(f"pi must sum to 1, got a sum of {total}")
    value /= total
    value.flags.writeable = False
    return value


class Times:
    """float64 times from `shortest` to infinity, or 0 if `zero` allows it. Times given on the host stay there.

    Those on a GPU can be checked by the kernel that checks a larger argument, which saves a launch.
    """

    shape: tuple[int, ...]

    def __init__(
        self, device: Device, tau: Any, name: str = "tau", shortest: float = SHORTEST_TIME, zero: bool = True
    ) -> None:
        if type(tau) is float and tau >= shortest and tau > 0:
            self.shape, self.unchecked, self._valid = (), False, np.array(tau)
            return
        self._device, self._name, self._shortest, self._zero = device, name, shortest, zero
        self._least = shortest * (1 - 1e-6)  # The limit itself may have been rounded down, to float32 or by arithmetic.
        self._given = numbers(device, name, owner_of(tau).constant(tau, name))
        self._values = values = self._given.astype(np.float64, copy=False)
        self.shape, self.unchecked = values.shape, not isinstance(values, np.ndarray)
        if self.unchecked:
            self._valid = device.xp.empty(self.shape)
        else:
            self._valid = values if values.size and values.min() > self._least else self._explain()

    def validated(self) -> Array:
        if self.unchecked:
            self._device.run(validation.validate_times, self._values.size, self.hand_over(), 1)
        return self._valid

    def hand_over(self) -> tuple[Any, ...]:
        """The arguments of `validate_times`, which the caller must launch at once."""
        flag, self.unchecked = self._device.flag(), False
        self._device.raise_if(flag, self._explain)
        return self._least, self._zero, self._values.ravel(), self._valid.ravel(), flag

    def _explain(self) -> Array:
        device, values, name, shortest = self._device, self._values, self._name, self._shortest
        if device.holds(good := validation.is_time(values, self._least, self._zero)):
            return device.replace_invalid(good, values, 1.0)
        if validation.is_time(values, self._least, True).all():
            raise refuse(name, "be positive, since at 0 the state is its start and has no density", self._given, good)
        limits = f"be 0, or from {shortest:g} to infinity" if shortest else "be non-negative"
        raise refuse(name, limits, self._given, good)


def _last_arguments(device: Device, tau: Times | None, size: int) -> tuple[Any, ...]:
    """Of a kernel that checks `size` items: any times that it is to check too, and the flag."""
    if tau is not None and tau.unchecked and math.prod(tau.shape) <= size:
        return tau.hand_over()
    return 0.0, False, device.absent(np.float64), device.absent(np.float64), device.flag()


def times(device: Device, tau: Any, name: str = "tau", shortest: float = SHORTEST_TIME, zero: bool = True) -> Array:
    return Times(device, tau, name, shortest, zero).validated()


def letters(
    device: Device, tokens: Any, count: int, name: str = "tokens", mask: Array | None = None, tau: Times | None = None
) -> Array:
    """int64 letters from 0 to count − 1. Where the mask is False any integer will do, and becomes 0."""
    if type(tokens) is int and 0 <= tokens < count and mask is None:
        return device.take(tokens, np.int64)
    given = numbers(device, name, tokens)
    if given.dtype.kind == "f" and given.size:
        raise ValueError(f"{name} must be integers, got dtype {given.dtype}")
    given = device.take(given, np.int64)
    if mask is not None and mask.shape != given.shape:
        shape = common_shape(**{name: given.shape}, mask=mask.shape)
        given, mask = rows.expand(device, given, shape), rows.expand(device, mask, shape)

    def validated() -> Array:
        value = given if mask is None else device.xp.where(mask, given, 0)
        # Seen as unsigned, a negative int64 is too large, so one comparison finds both faults.
        if not device.holds(good := value.view(np.uint64) < count):
            raise refuse(name, f"be letters from 0 to {count - 1}", value, good)
        return device.replace_invalid(good, value, 0)

    if mask is None and not device.is_gpu:  # No copy is needed.
        return validated()
    out, last = device.xp.empty(given.shape, np.int64), _last_arguments(device, tau, given.size)
    args = (count, given.ravel(), device.optional(mask, np.bool_).ravel(), out.ravel(), *last)
    device.run(validation.validate_letters, out.size, args, 1)
    device.raise_if(last[-1], validated)
    return out


def mask(device: Device, value: Any, name: str = "mask") -> Array | None:
    """Booleans on the device, from booleans or from zeros and ones."""
    if value is None:
        return None
    given = numbers(device, name, value)
    if given.dtype.kind != "b" and not device.holds(good := (given == 0) | (given == 1)):
        raise refuse(name, "be boolean, or 0 and 1", given, good)
    return device.take(given, np.bool_)


def floats(device: Device, given: Array) -> Array:
    """As float32 or float64."""
    return device.take(given, None if given.dtype in FLOAT_TYPES else np.float64)


def finite_rows(device: Device, x: Array, name: str, mask: Array | None, tau: Times | None = None) -> Array:
    """A copy as float32 or float64, with zeros where the mask is False."""
    x = floats(device, x)

    def explain() -> None:
        good = device.xp.isfinite(x) if mask is None else device.xp.isfinite(x) | ~mask[..., None]
        if not good.all():
            raise refuse(name, "be finite", x, good)

    out, width = device.xp.empty(x.shape, x.dtype), x.shape[-1]
    args = (x, device.optional(mask, np.bool_), out, *_last_arguments(device, tau, x.size // width))
    device.run_rows(validation.validate_finite, x.size // width, width, args, x.dtype)
    device.raise_if(args[-1], explain)
    return out


def points(
    device: Device,
    x: Any,
    count: int,
    name: str = "x",
    logs: bool = False,
    mask: Array | None = None,
    tau: Times | None = None,
) -> Array:
    """Points of the simplex, or their logarithms, as float32 or float64. Where the mask is False they are letter 0."""
    return _points(device, x, count, name, logs, mask, tau, classify=False)[0]


def classified_points(device: Device, x: Any, count: int, name: str) -> tuple[Array, Array | None]:
    """As `points`, with their letters if all are vertices."""
    value, kinds = _points(device, x, count, name, False, None, None, classify=device.waits)
    least = kinds.item() if kinds.size == 1 else int(kinds.min()) if kinds.size else validation.INTERIOR
    return value, None if least < 0 else kinds


def _points(
    device: Device, x: Any, count: int, name: str, logs: bool, mask: Array | None, tau: Times | None, classify: bool
) -> tuple[Array, Array]:
    given = numbers(device, name, x)
    if given.shape[-1:] != (count,):
        raise ValueError(f"{name} must have {count} letters on its last axis, got shape {given.shape}")
    xp, value, tolerance = device.xp, floats(device, given), sum_tolerance(x, count)
    linear, shape = xp.exp(xp.minimum(value, 1)) if logs else value, value.shape[:-1]
    last = _last_arguments(device, tau, value.size // count)

    def validate(out_kinds: Array, out: Array) -> None:
        args = (tolerance, linear, device.optional(mask, np.bool_), out_kinds, out, *last)
        device.run_rows(validation.validate_points, value.size // count, count, args, value.dtype)

    def explain() -> None:
        validate(kinds := xp.empty(shape, np.int64), device.absent(value.dtype))
        if not (good := kinds != validation.OFF_SIMPLEX).all():
            requirement = "be logarithms of numbers that sum to 1" if logs else "be non-negative and sum to 1"
            total = float(linear.reshape(-1, count)[int(good.argmin())].sum(dtype=np.float64))
            error = refuse(name, requirement, given, good)
            raise ValueError(f"{error}: its sum is {total:.9g}, and may miss 1 by {tolerance:.2g}")

    # Rows must be replaced if some are hidden, or if no error will stop the call.
    copies = mask is not None or not device.waits
    kinds = xp.empty(shape, np.int64) if classify or (logs and copies) else device.absent(np.int64)
    out = xp.empty(value.shape, value.dtype) if copies and not logs else device.absent(value.dtype)
    validate(kinds, out)
    device.raise_if(last[-1], explain, now=not copies)
    if logs and copies:
        return xp.where(kinds[..., None] == validation.OFF_SIMPLEX, value.dtype.type(-math.log(count)), value), kinds
    return out if copies else value, kinds


def float_type(dtype: Any) -> np.dtype:
    """float64 (also for None) or float32, named as NumPy or PyTorch names it."""
    try:
        chosen = np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        chosen = np.dtype(object)
    if chosen not in FLOAT_TYPES:
        raise ValueError(f"dtype must be float64 or float32, got {dtype!r}")
    return chosen


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or not least <= value <= most:
        raise ValueError(f"{name} must be an integer from {least:,} to {most:,}, got {value!r}")
    return operator.index(value)


def common_shape(size: Any = None, **shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The leading shape of a result. As in NumPy, `size` is that shape, and the others must broadcast to it."""
    wanted = None
    if size is not None:
        wanted = tuple(whole_number("size", length, 0, 2**62) for length in (size if np.iterable(size) else (size,)))
    distinct = {shape for shape in (*shapes.values(), wanted) if shape} or {()}
    try:
        common = distinct.pop() if len(distinct) == 1 else broadcast_shapes(*distinct)
    except ValueError:
        common = None
    if common is None or wanted not in (None, common):
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"the leading axes of {listed} must broadcast " + ("together" if wanted is None else f"to size {wanted}")
        )
    for name in TIMES:
        if shapes.get(name):
            _refuse_ambiguous(name, shapes)
    return common


def _refuse_ambiguous(name: str, shapes: dict[str, tuple[int, ...]]) -> None:
    """Times that fit both the rows and the positions would silently run along the positions."""
    own = shapes[name]
    for other, shape in shapes.items():
        if len(shape) > len(own) and shape[: len(own)] == own == shape[-len(own) :] and math.prod(own) > 1:
            raise ValueError(
                f"{name} of shape {own} is ambiguous beside {other} {shape}: pass {name}[:, None] for a time in each "
                f"row, or {name}[None, :] for a time at each position"
            )


def seed_key(rng: Any) -> Key:
    """A key for one draw. With no `rng` it comes from the operating system, so that forked workers differ."""
    if isinstance(rng, KeyStream):
        return rng.next_key()
    if rng is None:
        return np.uint64(secrets.randbits(64))
    try:
        rng = np.random.default_rng(owner_of(rng).seed(rng))
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a NumPy or PyTorch Generator, a JAX key, a seed or None, got {rng!r}") from None
    if type(rng.bit_generator) is np.random.PCG64:  # NumPy's default: the same 64 bits, much sooner.
        return np.uint64(rng.bit_generator.random_raw())
    return rng.integers(2**64, dtype=np.uint64)


def generator(rng: Any) -> Any:
    """For a call that draws several times, and must not restart from the same seed each time.

    It is a NumPy generator, unless the seed is on a GPU.
    """
    if isinstance(rng, KeyStream) and not isinstance(rng.seed, int):
        return rng
    return np.random.default_rng(seed_key(rng))


def host_generator(device: Device, rng: Any) -> np.random.Generator:
    """As `generator`, of the caller's own `rng`, for a call that also draws on the host. It may wait for the GPU."""
    return np.random.default_rng(device.host(seed_key(device.seeded(rng))).item())
