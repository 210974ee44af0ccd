"""What a check measures. Each measurement is a family of tests, whose arrays broadcast to one entry a test.

A measurement knows how to test its entries at a significance level, and `judge` gives it that level.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks import bounds
from wfverify.report import sentences
from wfverify.results import RANK_CORRELATION, RELATIVE_ERROR

Names = str | Sequence[str] | Callable[..., str]
"""One for all entries, one for each entry of the first axis, or a function of an entry's indices."""


@dataclass(frozen=True)
class Tests:
    """A measurement's entries, tested. Each array has their shape. All from `error` on are in its unit."""

    __test__ = False  # For pytest.

    observed: np.ndarray
    expected: np.ndarray
    """The true value, or of a range of them the nearest to what was observed."""
    excess: np.ndarray
    """The test's statistic over its critical value: above 1, the entry fails."""
    error: np.ndarray
    noise: np.ndarray
    """How far chance may have moved `error`."""
    detectable: np.ndarray
    """An error that fails at least 99 times in 100. Infinite where the test is underpowered."""

    @property
    def failed(self) -> np.ndarray:
        return self.excess > 1

    @property
    def worst(self) -> tuple[int, ...]:
        """The indices of the entry that fails most clearly, or comes nearest to failing. Of equals, the first."""
        errors = np.where(self.excess >= self.excess.max() * (1 - 1e-9), self.error.round(12), -1)
        return tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The labels that all measurements share. A kind of measurement defines `_test`."""

    name: Names
    """What was measured, as in "the mean of x[0]"."""
    unit: str = ""
    """Of the error. A measurement with none can fail a check, whose figures then come from its first measurement."""
    tolerance: ArrayLike = 0.0
    """The true error that is allowed."""
    weight: float = 1.0
    """Its share of the significance level, relative to the check's other measurements. Its entries share alike."""
    underpowered_at: ArrayLike = math.inf
    """An entry that is not sure to detect an error under this has shown nothing."""
    detectable: ArrayLike | None = None
    """The smallest detectable error of each entry, where the check knows it better than the test does."""
    tau: ArrayLike | None = None
    """The time of each entry. Without it, an entry pools all times."""
    until: ArrayLike | None = None
    """For an entry that pools the times from `tau` to this one."""
    scope: str = ""
    """Where a fault must lie for these tests to see it, as in "at one time"."""
    method: str = ""
    """The test, as a paper's methods would name it."""
    cause: str | Callable[[Tests], str] = ""
    """The likely cause, if this measurement is the one that fails."""
    precedence: int = 0
    """Of several that fail, the highest is reported, since its fault may explain the others."""

    random: ClassVar[bool] = True
    level_proven: ClassVar[bool] = True

    def tested(self, significance: float) -> Tests:
        """Right code fails any entry with probability at most `significance`. NaN fails, wherever it stands."""
        with np.errstate(all="ignore"):
            found = self._test(significance)
            observed, expected, excess, error, noise, detectable = np.broadcast_arrays(
                *(np.atleast_1d(np.asarray(array, float)) for array in found)
            )
            broken = np.isnan(observed) | np.isnan(expected) | np.isnan(excess) | np.isnan(error)
            if self.detectable is not None:
                detectable = np.broadcast_to(self.detectable, error.shape)
            detectable = np.where(detectable < self.underpowered_at, detectable, np.inf)
        return Tests(
            observed, expected, np.where(broken, np.inf, excess), np.where(broken, np.inf, error), noise, detectable
        )

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        """The fields of `Tests`, in their order."""
        raise NotImplementedError

    def name_of(self, index: tuple[int, ...]) -> str:
        if callable(self.name):
            return self.name(*index)
        return self.name if isinstance(self.name, str) else self.name[index[0]]

    def describe(self, tests: Tests, index: tuple[int, ...]) -> str:
        return sentences.mismatch(self.name_of(index), tests.observed[index], tests.expected[index])


def per_entry(significance: float, *arrays: ArrayLike) -> float:
    """Bonferroni's correction, over the entries to which these arrays broadcast."""
    return max(significance / max(np.broadcast(*arrays).size, 1), 1e-300)


def _gaps(observed: ArrayLike, low: ArrayLike, high: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The nearest value from `low` to `high`, and the distance to it. Equal infinities are no distance apart."""
    expected = np.clip(np.asarray(observed, float), low, low if high is None else high)
    return expected, np.where(observed == expected, 0, np.abs(observed - expected))


def _over(error: np.ndarray, limit: ArrayLike) -> np.ndarray:
    """error / limit, where 0 / 0 is 0."""
    return np.where((error == 0) & (np.asarray(limit) == 0), 0, error / limit)


@dataclass(frozen=True)
class Counts(Measurement):
    """Exact binomial tests that each trial succeeds with a probability from `low` to `high`, or just `low`.

    A name ends the sentence "30% of …", as "draws had x[0] ≤ 0.1" does.
    """

    successes: ArrayLike
    trials: ArrayLike
    low: ArrayLike
    high: ArrayLike | None = None
    unit: str = field(default="error in a probability", kw_only=True)
    method: str = field(default="exact binomial tests", kw_only=True)
    rounding: float | None = field(default=None, kw_only=True)
    """The error that rounding may hide. By default, the median of `high` − `low`."""

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        arrays = self.successes, self.trials, self.low, self.low if self.high is None else self.high, self.tolerance
        successes, trials, low, high, tolerance = np.broadcast_arrays(*np.atleast_1d(*arrays))
        level = per_entry(significance, trials)
        excess = bounds.binomial_excess(successes, trials, low - tolerance, high + tolerance, level)
        observed = np.where(trials == 0, low, successes / trials)
        expected, error = _gaps(observed, low, high)
        noise = bounds.hoeffding(trials, 1, level)
        sampling = noise + bounds.hoeffding(trials, 1, bounds.MISS)
        # Entries with few trials are tested too, but the check claims no power for them.
        powered = (trials >= trials.max(initial=0) / 10) & (sampling < bounds.UNDERPOWERED)
        rounding = self.rounding
        if rounding is None:
            rounding = float(np.median((high - low)[powered])) if powered.any() else 0.0
        detectable = sampling + tolerance + rounding
        return observed, expected, excess, error, noise, np.where(powered & (detectable < 1), detectable, np.inf)

    def describe(self, tests: Tests, index: tuple[int, ...]) -> str:
        return sentences.share(self.name_of(index), tests.observed[index], tests.expected[index])


@dataclass(frozen=True)
class Signs(Measurement):
    """Sign tests: `positive` of `untied` independent signs were +1, and each should be as likely to be −1.

    What is reported is the mean sign. For products of two signs, that is Kendall's rank correlation.
    """

    positive: ArrayLike
    untied: ArrayLike
    unit: str = field(default=RANK_CORRELATION, kw_only=True)
    method: str = field(default="sign tests", kw_only=True)

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        tests = Counts(self.positive, self.untied, 0.5, name="").tested(significance)
        return 2 * tests.observed - 1, 0, tests.excess, 2 * tests.error, 2 * tests.noise, 2 * tests.detectable


@dataclass(frozen=True)
class Violations(Measurement):
    """`count` of `trials` did what right code never does. A name ends the sentence "3 of 1,000 …"."""

    count: ArrayLike
    trials: ArrayLike
    weight: float = field(default=0.0, kw_only=True)
    precedence: int = field(default=10, kw_only=True)

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        share = _over(np.asarray(self.count, float), self.trials)
        # A share of log(100) / n goes unseen in n trials less than once in 100.
        return share, 0, _over(share, 0), share, 0, math.log(100) / np.asarray(self.trials, float)

    def describe(self, tests: Tests, index: tuple[int, ...]) -> str:
        count, trials = (np.broadcast_to(array, tests.error.shape) for array in (self.count, self.trials))
        return sentences.count(self.name_of(index), count[index], trials[index])


@dataclass(frozen=True)
class Means(Measurement):
    """Means of `n` independent values, whose expectation should be from `low` to `high`, or just `low`.

    With `variance`, Bernstein's inequality tests them, and no value may be farther than `bound` from its expectation.
    Without, Hoeffding's does, and the values must lie in an interval of width `bound`.
    """

    mean: ArrayLike
    n: ArrayLike
    low: ArrayLike
    high: ArrayLike | None = None
    bound: ArrayLike = field(kw_only=True)
    variance: ArrayLike | None = field(default=None, kw_only=True)

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        def deviation(level: float) -> np.ndarray:
            if self.variance is None:
                return bounds.hoeffding(self.n, self.bound, level)
            return bounds.bernstein(self.n, self.variance, self.bound, level)

        expected, error = _gaps(self.mean, self.low, self.high)
        noise = deviation(per_entry(significance, error, self.n, self.bound))
        # A fault may change the variance, so the power rests on the bound alone.
        detectable = self.tolerance + noise + bounds.hoeffding(self.n, self.bound, bounds.MISS)
        return self.mean, expected, _over(error, self.tolerance + noise), error, noise, detectable


@dataclass(frozen=True)
class PositiveMeans(Measurement):
    """Means of independent non-negative `values`, shape (n, entries), whose tails may be heavy.

    The test is an empirical Bernstein bound from Fan's inequality, log(1 + λy) ≥ λy + (log(1 − λ) + λ) y² for y ≥ −1.
    It holds at every n at once, so sampling may stop as soon as it decides. No test can show that such a mean is too
    low without a limit on the tail: `tolerance` must cover what cutting the values at `cap` takes from their mean.
    """

    values: np.ndarray
    low: ArrayLike
    high: ArrayLike
    cap: ArrayLike = field(kw_only=True)
    method: str = field(default="empirical Bernstein bounds", kw_only=True)

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        cut, n = np.minimum(self.values, self.cap), len(self.values)
        # The mean is too high only if it is when cut, and too low only if it is uncut.
        observed = np.clip(self.low, cut.mean(axis=0), self.values.mean(axis=0))
        expected, error = _gaps(observed, self.low, self.high)
        bets = np.array([0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])[:, None]
        exponent = np.log(2 * len(bets) / per_entry(significance, observed)) / n

        def deviation(null: np.ndarray, scale: np.ndarray) -> np.ndarray:
            squares = ((cut - null) ** 2).mean(axis=0) / scale
            return ((exponent * scale - (np.log1p(-bets) + bets) * squares) / bets).min(axis=0)

        least, most = np.subtract(self.low, self.tolerance), np.add(self.high, self.tolerance)
        under, over = deviation(least, np.subtract(self.cap, least)), deviation(most, most)
        noise = np.where(observed < expected, under, over)
        detectable = self.tolerance + np.maximum(under, over) + 3 * cut.std(axis=0) / math.sqrt(n)
        return observed, expected, _over(error, self.tolerance + noise), error, noise, detectable


@dataclass(frozen=True)
class Estimates(Measurement):
    """Student's t tests of means whose standard errors are estimated, with `freedom` degrees of freedom.

    Unlike the other tests, their significance level is approximate.
    """

    mean: ArrayLike
    stderr: ArrayLike
    freedom: ArrayLike
    low: ArrayLike
    high: ArrayLike | None = None
    method: str = field(default=sentences.STUDENT, kw_only=True)

    level_proven = False

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        expected, error = _gaps(self.mean, self.low, self.high)
        noise = bounds.student(self.freedom, per_entry(significance, error, self.stderr)) * self.stderr
        # Three more standard errors give a power of 99%, with room for the error of the standard error.
        detectable = self.tolerance + noise + 3 * np.asarray(self.stderr)
        return self.mean, expected, _over(error, self.tolerance + noise), error, noise, detectable


@dataclass(frozen=True)
class Values(Measurement):
    """Computed values, which must be within `tolerance` of `low`, or of the range from `low` to `high`.

    Errors are shares of `scale`, which is max(1, |expected|) by default. Equal infinities agree.
    """

    actual: ArrayLike
    low: ArrayLike
    high: ArrayLike | None = None
    scale: ArrayLike | None = field(default=None, kw_only=True)
    unit: str = field(default=RELATIVE_ERROR, kw_only=True)
    weight: float = field(default=0.0, kw_only=True)

    random = False

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        expected, gaps = _gaps(np.asarray(self.actual, float), np.asarray(self.low, float), self.high)
        error = _over(gaps, np.maximum(abs(expected), 1) if self.scale is None else self.scale)
        # A fault may first cancel the error that is already there.
        detectable = self.tolerance + np.minimum(error, self.tolerance)
        expected = np.where(np.isnan(expected), self.low, expected)  # For the message about a NaN.
        return self.actual, expected, _over(error, self.tolerance), error, 0, detectable
