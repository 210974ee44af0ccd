"""One way of calling one method of a subject, and the truth that it is held to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import numpy as np

from wfverify.checks.context import Context
from wfverify.results import Probe, Status
from wfverify.subjects.arrays import at_least_single, rounded
from wfverify.subjects.processes import Caller
from wfverify.truth.processes import ProcessLaw

Layout = Literal["a τ for each row", "one τ", "a large batch"]
_MOST_INTERIOR_LETTERS = 32
NUMBERS_A_CALL = 2**21
MOST_NUMBERS = 10**8
"""By default, a wide state is drawn fewer times, so that all draws together hold no more numbers than this."""


def ladder(low: float, high: float, ratio: float) -> list[float]:
    """Times from low to high, with neighbours at most `ratio` apart. They are exact in float32."""
    return rounded(np.geomspace(low, high, math.ceil(math.log(high / low, ratio)) + 1), "float32").tolist()


@dataclass(frozen=True)
class Setting:
    context: Context
    caller: Caller
    method: str
    process: str
    law: ProcessLaw
    times: Sequence[float]
    """Rising."""
    swept: bool
    """The times stand for the whole range between them."""
    span: tuple[float, float]
    """The process's own range of times."""
    layout: Layout
    draws: int | None
    tolerance: float | None
    interior: bool
    """Whether starts other than letters are tried."""
    explains: bool = True
    """Whether a failure's cause is worth the search."""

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
        return max(math.prod(self.law.shape), row)

    @property
    def variant(self) -> str:
        return self.dtype if self.layout == "a τ for each row" else f"{self.dtype}, {self.layout}"

    @property
    def exact_times(self) -> np.ndarray:
        """As the subject gets them. Rounding up keeps the shortest time in range."""
        times = np.array(self.times)
        near = times.astype(at_least_single(self.dtype))
        return np.where(near < times, np.nextafter(near, np.inf), near).astype(float)

    def probe(self, tau: float, status: Status, error: float | None, digits: float | None = None) -> Probe:
        return Probe(
            call=self.method,
            variant=self.variant,
            process=self.process,
            dtype=self.dtype,
            tau=tau,
            status=status,
            error=error,
            digits=digits,
        )

    def call(self, arguments: dict[str, np.ndarray], shape: tuple[int, ...], **keywords: Any) -> np.ndarray:
        """Every argument has the leading axes (rows, length), and times have (rows, 1)."""
        if self.layout != "one τ":
            return self.caller(arguments, shape, **keywords)
        rows = []
        for row in range(shape[0]):
            own = {name: array[row] for name, array in arguments.items()}
            own |= {name: float(own[name][0]) for name in ("tau", "earlier") if name in own}
            seed = {"rng": (keywords["rng"] + row) % 2**31} if "rng" in keywords else {}
            rows.append(self._from_each_start(own) if "x0" in own else self.caller(own, shape[1:], **keywords | seed))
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


def spans(probes: Sequence[Probe], status: Status) -> str:
    """The runs of times with this status, as in "τ = 0.01 to 0.09 and 2". Empty if there are none."""
    runs = [list(run) for kind, run in groupby(probes, lambda probe: probe.status) if kind == status]
    words = [f"{run[0].tau:.3g} to {run[-1].tau:.3g}" if run[1:] else f"{run[0].tau:.3g}" for run in runs]
    if len(runs) > 3:
        return f"some τ from {runs[0][0].tau:.3g} to {runs[-1][-1].tau:.3g}"
    return f"τ = {' and '.join(words)}" if words else ""


def where(probes: Sequence[Probe]) -> str:
    """Such as "fails at τ = 0.01 to 0.09, and passes at τ = 0.2 to 10"."""
    verbs: dict[Status, str] = {"fail": "fails", "pass": "passes", "inconclusive": "shows nothing"}
    return ", and ".join(f"{verb} at {runs}" for status, verb in verbs.items() if (runs := spans(probes, status)))
