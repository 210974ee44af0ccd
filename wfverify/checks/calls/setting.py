"""One way of calling one method of a subject, and the truth that it is held to."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from wfverify.checks.calls.contract import TIMES, Form, Promises, call_in_blocks
from wfverify.checks.context import Context
from wfverify.checks.judge import Track, judge
from wfverify.checks.measurements import Measurement
from wfverify.checks.sweep import NUMBERS_A_CALL, Starts, Sweep
from wfverify.results import Outcome
from wfverify.subjects.arrays import at_least_single
from wfverify.subjects.functions import FunctionError
from wfverify.subjects.processes import Caller

T = TypeVar("T")
CallStyle = Literal["a τ for each row", "one τ", "a large batch"]
_MOST_INTERIOR_LETTERS, _WIDEST_LETTER = 32, 64
MOST_NUMBERS = 105 * 10**6
"""By default, a wide state is drawn fewer times, so that all draws together hold no more numbers than this."""


@dataclass(frozen=True)
class Setting:
    context: Context
    caller: Caller
    method: str
    process: str
    law: Any
    """A `ProcessLaw`, of the kind that the method needs."""
    times: Sequence[float]
    """Rising."""
    swept: bool
    """The times stand for the whole range between them."""
    span: tuple[float, float]
    """The process's own range of times."""
    style: CallStyle
    draws: int | None
    tolerance: float | None
    interior: bool
    """Whether starts other than letters are tried."""
    promises: Promises
    alone: bool
    """The subject is a bare function, which with one τ gets one leading axis."""
    form: Form | None = None
    """Each batch is cut into calls of this form."""
    explains: bool = True
    """Whether a failure's cause is worth the search."""
    thorough: bool = False
    """Whether to make the tests that a method needs in one setting only: those of short rows and of single letters."""
    made: dict[Any, Any] = field(default_factory=dict)
    """Shared by all the settings of one method. See `once`."""

    @property
    def dtype(self) -> str:
        return self.caller.dtype

    @property
    def tries_interior(self) -> bool:
        return self.interior and (self.method == "sample" or self.law.letters <= _MOST_INTERIOR_LETTERS)

    @property
    def width(self) -> int:
        """The numbers that one position may cost a subject that draws."""
        # A reverse step is given a row of C logits, and other draws may well make such a row.
        row = self.law.letters if self.method == "reverse_step" else self.law.letters // 16
        if self.method == "noise" and not self.law.shape:
            row = min(row, _WIDEST_LETTER)
        return max(math.prod(self.law.shape), row)

    @property
    def variant(self) -> str:
        if self.form:
            return f"{self.dtype}, {self.form}"
        return self.dtype if self.style == "a τ for each row" else f"{self.dtype}, {self.style}"

    @property
    def exact_times(self) -> np.ndarray:
        """As the subject gets them. They are rounded up, and the last of several down, which keeps them in range."""
        times = np.array(self.times)
        near = times.astype(at_least_single(self.dtype))
        near = np.where(near < times, np.nextafter(near, np.inf), near)
        if len(times) > 1 and near[-1] > times[-1]:
            near[-1] = np.nextafter(near[-1], near.dtype.type(0))
        return near.astype(float)

    @property
    def track(self) -> Track:
        return Track(self.method, self.variant, self.process, self.exact_times.tolist(), self.dtype)

    def once(self, make: Callable[["Setting"], T]) -> T:
        """`make(self)`, for inputs and truths that are slow to make and the same in every style."""
        key = make, self.dtype, tuple(self.times), self.interior, self.form is None
        if key not in self.made:
            self.made[key] = make(self)
        return self.made[key]

    def judge(self, *measurements: Measurement, **details: Any) -> Outcome:
        return judge(*measurements, significance=self.context.false_alarm, track=self.track, **details)

    def sweep(self, starts: Starts, draws: int) -> Sweep:
        """Of so many draws, unless the user chose."""
        return Sweep(len(self.times), starts, self.draws or draws, self.width, short_rows=self.thorough)

    def require_states(self, states: np.ndarray, taus: np.ndarray) -> np.ndarray:
        """The states, (rows, length, ...), if they are the process's. `taus` has each row's time."""
        valid = self.law.valid(states.reshape(-1, *self.law.shape)).reshape(states.shape[:2])
        if not valid.all():
            state, tau = np.array2string(np.asarray(states[~valid][0]), threshold=8), taus[~valid.all(axis=1)][0]
            raise FunctionError(f"at τ = {tau:.3g} it returned {state}, which is no state of this process")
        return states

    def parts(self, rows: int, length: int) -> Iterator[np.ndarray]:
        """The positions of so many long rows, cut into calls of a bounded size."""
        size = max(NUMBERS_A_CALL // (rows * self.width), 1)
        return (np.arange(first, min(first + size, length)) for first in range(0, length, size))

    def step(
        self, logits: np.ndarray, state: np.ndarray, tau: np.ndarray, earlier: np.ndarray, seed: int
    ) -> np.ndarray:
        arguments = {"logits": logits, "state": state, "tau": tau, "earlier": earlier}
        return self.require_states(self.call(arguments, state.shape, rng=seed), tau[:, 0])

    def call(self, arguments: dict[str, np.ndarray], shape: tuple[int, ...], **keywords: Any) -> np.ndarray:
        """Every argument has the leading axes (rows, length), and times have (rows, 1)."""
        if self.form:
            return call_in_blocks(self.form, self.caller, arguments, shape, **keywords)
        if self.style != "one τ":
            return self.caller(arguments, shape, **keywords)
        rows, batch = [], shape[1:2] if self.alone else (1, shape[1]) if shape[1] % 2 else (2, shape[1] // 2)
        for row in range(shape[0]):
            own: dict[str, Any] = {
                name: float(array[row, 0]) if name in TIMES else array[row].reshape(*batch, *array.shape[2:])
                for name, array in arguments.items()
            }
            seed = {"rng": (keywords["rng"] + row) % 2**31} if "rng" in keywords else {}
            if self.alone and "x0" in own:
                rows.append(self._from_each_start(own))
            else:
                rows.append(self.caller(own, (*batch, *shape[2:]), **keywords | seed).reshape(shape[1:]))
        return np.stack(rows)

    def _from_each_start(self, arguments: dict[str, Any]) -> np.ndarray:
        starts, which = np.unique(arguments["x0"], axis=0, return_inverse=True)
        parts = []
        for index, start in enumerate(starts):
            x = arguments["x"][which == index]
            parts.append(self.caller(arguments | {"x": x, "x0": start}, x.shape[: 1 + (self.method == "score")]))
        return np.concatenate(parts)[np.argsort(np.argsort(which, kind="stable"))]

    def seed(self) -> int:
        return int(self.context.rng.integers(2**31))
