"""The evidence, the density, the lineage law and their references as timed work."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from wfverify import WrightFisher, reference
from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.work import Work
from wfverify.checks.case import wright_fisher
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import zipf
from wfverify.checks.measurements import Values
from wfverify.results import Outcome

CHECKED_VALUES = 4
DIGITS = 17
TOLERANCE = {"float64": 1e-10, "float32": 1e-4}


def compared(work: Work, name: str, found: Any, truth: Any) -> Values:
    """What the timed call returned beside the truth, with the tolerance of the work's dtype."""
    return Values(found, truth, name=name, tolerance=TOLERANCE[work.batch.dtype])


def _some_points(stage: TimingStage, array: Any, shape: tuple[int, ...], count: int = CHECKED_VALUES) -> np.ndarray:
    """On the host, the array at a few evenly spaced points of a batch of this shape."""
    array, points = stage.backend.host(array), int(np.prod(shape))
    trailing = array.shape[len(shape) :]
    rows = np.linspace(0, points - 1, min(count, points)).astype(int)
    return np.broadcast_to(array, (*shape, *trailing)).reshape(points, *trailing)[rows].astype(float)


@dataclass(frozen=True)
class Evidence(Work):
    """At draws of the process, as in training."""

    quantity: Literal["log_evidence", "evidence_and_lineages"] = "log_evidence"

    @property
    def pi(self) -> list[float]:
        return self.batch.pi

    def _inputs(self, stage: TimingStage) -> tuple[Any, Any, Any]:
        batch, process, tau = self.batch, wright_fisher(self.batch.psi, self.pi), next(self.batch.times(stage))
        x = process.noise(batch.starts(stage, batch.tokens(stage)), tau, rng=stage.rng, dtype=batch.dtype)
        return getattr(process, self.quantity), x, tau

    def prepare(self, stage: TimingStage) -> Call:
        function, x, tau = self._inputs(stage)
        times = self.batch.times(stage, near=tau)
        return lambda: function(x, next(times))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        """A few entries of the whole batch's result. Each depends on its own coordinate alone, so two letters do."""
        function, x, tau = self._inputs(stage)
        result, shape = function(x, tau), self.batch.shape
        first, tau = _some_points(stage, x[..., 0], shape), _some_points(stage, tau, shape)
        model: dict[str, Any] = {"psi": self.batch.psi, "pi": [self.pi[0], 1 - self.pi[0]], "digits": DIGITS}
        x, measured = np.column_stack([first, 1 - first]), []
        results = result if isinstance(result, tuple) else [result]
        for name, values in zip(("log_evidence", "mean_lineages"), results, strict=False):
            truth = getattr(reference, name)(x, tau, **model)[:, 0]
            measured.append(compared(self, name, _some_points(stage, values[..., 0], shape), truth))
        return judge(*measured, significance=significance)


class ZipfEvidence(Evidence):
    """Each letter has its own α, as the words of a language have."""

    @property
    def pi(self) -> list[float]:
        return zipf(self.batch.letters).tolist()


@dataclass(frozen=True)
class DensityValue(Work):
    quantity: Literal["logpdf", "score"] = "logpdf"

    copies_held: ClassVar[int] = 8

    def _inputs(self, stage: TimingStage) -> tuple[Any, Any, Any]:
        batch, tau = self.batch, next(self.batch.times(stage))
        x0 = stage.backend.take(batch.x0[np.arange(batch.letters) - batch.tokens(stage)[..., None]])
        return batch.process.sample(x0, tau, rng=stage.rng, dtype=batch.dtype), x0, tau

    def prepare(self, stage: TimingStage) -> Call:
        x, x0, tau = self._inputs(stage)
        function, times = getattr(self.batch.process, self.quantity), self.batch.times(stage, near=tau)
        return lambda: function(x, x0, next(times))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        batch, (x, x0, tau) = self.batch, self._inputs(stage)
        found = getattr(batch.process, self.quantity)(x, x0, tau)
        count = 2 if batch.start == "interior" else CHECKED_VALUES
        found, *arguments = (_some_points(stage, each, batch.shape, count) for each in (found, x, x0, tau))
        truth = getattr(reference, self.quantity)(*arguments, psi=batch.psi, pi=batch.pi, digits=DIGITS)
        return judge(compared(self, self.quantity, found, truth), significance=significance)


class LineageLaw(Work):
    """At counts from 0 to well past the mean, which is near 2/τ. With one τ they are in order."""

    def _inputs(self, stage: TimingStage) -> tuple[np.ndarray, Any]:
        batch, tau = self.batch, next(self.batch.times(stage))
        shares = stage.rng.random(batch.shape) if isinstance(batch.tau, str) else np.arange(batch.points) / batch.points
        return np.floor(shares * (4 / tau + 4)), tau

    def prepare(self, stage: TimingStage) -> Call:
        m, tau = self._inputs(stage)
        return lambda: self.batch.process.lineage_logpmf(m, tau * stage.rng.uniform(0.99, 1.01))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        batch, (m, tau) = self.batch, self._inputs(stage)
        found, m, tau = (
            _some_points(stage, each, batch.shape) for each in (batch.process.lineage_logpmf(m, tau), m, tau)
        )
        truth = reference.lineage_logpmf(m, tau, psi=batch.psi, digits=DIGITS)
        return judge(compared(self, "lineage_logpmf", found, truth), significance=significance)


class PriorDivergence(Work):
    """`prior_kl` of every letter of a new process, in which each has its own α."""

    def _process(self) -> WrightFisher:
        return WrightFisher(self.batch.psi, zipf(self.batch.letters))

    def prepare(self, stage: TimingStage) -> Call:
        letters, tau = np.arange(self.batch.letters), float(self.batch.tau)
        return lambda: self._process().prior_kl(letters, tau * stage.rng.uniform(0.99, 1.01))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        process, letters, tau = self._process(), np.arange(self.batch.letters), float(self.batch.tau)
        truth = reference.twin_of(process, 12).prior_kl(letters[-1:], tau)
        return judge(compared(self, "prior_kl", process.prior_kl(letters, tau)[-1:], truth), significance=significance)


@dataclass(frozen=True)
class Reference(Work):
    """One point, to 30 digits. τ moves a little on each call, so that no cache holds the answer."""

    quantity: str

    def prepare(self, stage: TimingStage) -> Call:
        batch, tau = self.batch, float(self.batch.tau)
        x = batch.process.sample(batch.x0, tau, rng=0)
        arguments: dict[str, list] = {"lineage_logpmf": [round(2 / tau)], "log_evidence": [x], "logpdf": [x, batch.x0]}
        model = {"psi": batch.psi} | ({} if self.quantity == "lineage_logpmf" else {"pi": batch.pi})
        function = getattr(reference, self.quantity)
        return lambda: function(*arguments[self.quantity], tau * stage.rng.uniform(1, 1.002), **model)
