"""What a method may be given, as data, and the calls that are generated from it. docs/subjects.md says it in words."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from wfverify.subjects.functions import FunctionError
from wfverify.subjects.processes import Caller

COUNTS = (1, 2, 7)
"""Of `draw_times`, beside a large one."""
LOGIT_OFFSETS = (0, 100, 0, -100)
"""A softmax ignores them, but exp overflows or vanishes there in float32."""
BANNED_SHARE = 0.25
"""Where logits ban letters, so many of them are −∞."""
TIMES = ("tau", "earlier")
_LONGEST_AXIS, _LARGEST_SQUARE = 256, 40


@dataclass(frozen=True)
class Form:
    """The shape and the layout of one call's batch."""

    rows: int
    length: int
    strided: bool = False
    masked: bool = False

    def __str__(self) -> str:
        extra = " of strided arrays" if self.strided else " and mask=" if self.masked else ""
        return f"a batch of shape ({self.rows}, {self.length}){extra}"


def forms(axes: set[int], takes_mask: bool) -> Iterator[Form]:
    """`axes` are the sizes of the last axes of logits and states, which code may mistake for the batch's."""
    yield from (Form(1, 1), Form(1, 13), Form(5, 1), Form(7, 7), Form(3, 11, strided=True))
    for size in sorted(axes):
        if size <= _LONGEST_AXIS:
            yield Form(3, size)
        if size <= _LARGEST_SQUARE:
            yield Form(size, size)
    if takes_mask:
        yield Form(3, 11, masked=True)


def with_extremes(logits: np.ndarray, kept: int | np.ndarray, turn: int | np.ndarray, rng: Any) -> np.ndarray:
    """Logits (..., C), by `turn` with each of the offsets and with banned letters. `kept` is never banned."""
    turn, others = np.asarray(turn)[..., None], np.arange(logits.shape[-1]) != np.asarray(kept)[..., None]
    banned = (turn % 3 == 2) & others & (rng.random(logits.shape) < BANNED_SHARE)
    return np.where(banned, -np.inf, logits + np.take(LOGIT_OFFSETS, turn, mode="wrap"))


def call_in_blocks(
    form: Form, caller: Caller, arguments: dict[str, np.ndarray], shape: tuple[int, ...], **keywords: Any
) -> np.ndarray:
    """The results for a whole batch, from calls of this form. A block that runs past an edge wraps round."""
    firsts = product(range(0, shape[0], form.rows), range(0, shape[1], form.length))
    results: Any = None
    for number, (row, position) in enumerate(firsts):
        rows = (row + np.arange(form.rows))[:, None] % shape[0]
        positions = (position + np.arange(form.length)) % shape[1]
        own = {name: array[rows, [0] if name in TIMES else positions] for name, array in arguments.items()}

        def call(turn: int = 0, own: Any = own, number: int = number, **more: Any) -> np.ndarray:
            seed = {"rng": (keywords["rng"] * 2**13 + 8 * number + 4 * turn) % 2**31} if "rng" in keywords else {}
            return caller(own, (form.rows, form.length, *shape[2:]), **keywords | seed | more)

        block = _under_masks(call, form, is_loss="logits" in own and "tokens" in own) if form.masked else call()
        results = np.empty(shape, block.dtype) if results is None else results
        results[rows, positions] = block
    return results


def _under_masks(call: Callable[..., np.ndarray], form: Form, is_loss: bool) -> np.ndarray:
    """Each position is padding in one of two calls, and counts in the other."""
    shown = np.arange(form.length) < np.linspace(0, form.length, form.rows)[:, None]
    results = call(0, mask=shown), call(1, mask=~shown)
    if is_loss and (padding := np.where(shown, *results[::-1])).any():
        raise FunctionError(f"the loss is {padding[padding != 0][0]:.3g} where the mask is False; expected 0")
    return np.where(shown.reshape(shown.shape + (1,) * (results[0].ndim - 2)), *results)


@dataclass(frozen=True)
class Promises:
    """What a subject says of itself, in its attributes."""

    time_range: tuple[float, float] | None = None
    times: tuple[float, ...] = ()
    """Of a subject in discrete time, rising."""
    exact_steps: bool = False

    @classmethod
    def of(cls, subject: Any) -> "Promises":
        span, times = getattr(subject, "time_range", None), getattr(subject, "times", None)
        grid = () if times is None else tuple(sorted({float(tau) for tau in times} - {math.inf}))
        if times is not None and not (all(tau >= 0 for tau in grid) and any(grid)):
            raise ValueError(f"the subject's times must be values of τ from 0 up, and not all 0; got {times!r:.60}")
        if span is not None and not (len(span) == 2 and 0 <= span[0] < span[1]):
            raise ValueError(f"the subject's time_range must be (low, high) with 0 ≤ low < high; got {span!r:.60}")
        span = None if span is None else (float(span[0]), float(span[1]))
        return cls(span, grid, bool(getattr(subject, "exact_steps", False)))

    def span(self, usual: tuple[float, float]) -> tuple[float, float]:
        """The subject's own range. The usual ends stand in for 0 and ∞."""
        low, high = self.time_range or usual
        if self.times and not self.time_range:
            low, high = min(filter(None, self.times)), self.times[-1]
        return low or min(usual[0], high / 2), high if high < math.inf else max(usual[1], 2 * low)

    def nearest(self, times: list[float]) -> list[float]:
        """The nearest positive times of the subject's grid, if it has one."""
        grid = np.array([tau for tau in self.times if tau])
        return sorted({float(grid[abs(np.log(grid / tau)).argmin()]) for tau in times}) if self.times else times

    def earlier(self, tau: float, wanted: float) -> float | None:
        """Where a step from τ may end, as near to `wanted` as is allowed. On a grid, that is the time before."""
        if self.times:
            place = int(abs(np.array(self.times) - tau).argmin())
            return self.times[place - 1] if place else None
        low = self.time_range[0] if self.time_range else 0
        return max(wanted, low) if tau > low * 1.001 else None
