"""Medians and ratios of timed rounds, with intervals that assume nothing about the shape of the noise."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr

from wfverify.bench.timings import CONFIDENCE, Series, Target, Timing, Timings


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def over(self, other: "Interval") -> "Interval":
        """Holds the true ratio whenever both intervals hold their own true values."""
        return Interval(self.value / other.value, self.low / other.high, self.high / other.low)


def median(values: ArrayLike) -> Interval:
    """With the sign test's interval, between two order statistics. Under six values, that is their range."""
    ordered = np.sort(values).tolist()
    count = len(ordered)
    left_out = max(int((bdtr(np.arange(count), count, 0.5) <= (1 - CONFIDENCE) / 2).sum()) - 1, 0)
    return Interval(float(np.median(ordered)), ordered[left_out], ordered[-1 - left_out])


def _times(case: Timing) -> Series:
    assert case.times is not None
    return case.times


def seconds(case: Timing) -> Interval:
    return median(_times(case).seconds)


def _rates(series: Series) -> np.ndarray:
    return series.points / np.array(series.seconds)


def rate(case: Timing) -> Interval:
    """Points a second."""
    return median(_rates(_times(case)))


def speed(case: Timing, baseline: str) -> Interval:
    """A case's speed as a multiple of a baseline's, round by round, so that a slow spell of the machine cancels.

    Parameters
    ----------
    case : Timing
        One of `Timings.cases`.
    baseline : str
        A key of `case.baselines`, such as "floor".

    Returns
    -------
    Interval
        The median, and the two ends of its 95% interval.

    Examples
    --------
    >>> ours, floor = Series(points=8, seconds=[1, 1, 2]), Series(points=8, seconds=[4, 4, 4])
    >>> speed(Timing(parameters={}, threads=1, targets=[], times=ours, baselines={"floor": floor}), "floor")
    Interval(value=4.0, low=2.0, high=4.0)
    """
    return median(_rates(_times(case)) / _rates(case.baselines[baseline]))


def against_targets(run: Timings) -> Iterator[tuple[str, Timing, Target, Interval | None, bool]]:
    """Each target with its case, what was measured of it, if anything, and whether the median meets it."""
    for name, case in run.cases.items():
        for target in case.targets:
            if not case.counts or (target.baseline and target.baseline not in case.baselines):
                yield name, case, target, None, False
            elif target.baseline:
                yield name, case, target, (measured := speed(case, target.baseline)), measured.value >= target.limit
            else:
                yield name, case, target, (measured := seconds(case)), measured.value <= target.limit
