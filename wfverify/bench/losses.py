"""The losses and a training step as timed work, held to the true laws of the processes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.special import softmax
from scipy.stats import ks_2samp

from wfverify.bench.stage import Call, Skip, TimingStage
from wfverify.bench.values import compared
from wfverify.bench.work import Batch, Work
from wfverify.checks.case import ProcessCase
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Means, Measurement, Violations
from wfverify.processes.protocol import Process
from wfverify.results import Outcome
from wfverify.subjects.arrays import to_host
from wfverify.truth.process_laws import true_law
from wfverify.truth.processes import ProcessLaw

ProcessKind = Literal["masking", "discrete", "gaussian", "gaussian-16", "wright-fisher", "mutation-only", "moran"]
PROCESSES: dict[ProcessKind, dict[str, Any]] = {
    "masking": {"kind": "discrete", "rates": "absorbing"},
    "discrete": {"kind": "discrete"},
    "gaussian": {"kind": "gaussian"},
    "gaussian-16": {"kind": "gaussian", "dimensions": 16},
    "wright-fisher": {"kind": "simplex"},
    "mutation-only": {"kind": "mutation"},
    "moran": {"kind": "moran"},
}
CHECKED_NUMBERS = 2**16
DIFFERENCE_STEP = 1e-4


@lru_cache(maxsize=2)
def _build(kind: ProcessKind, batch: Batch, copies: int) -> Process:
    settings = {"letters": batch.letters, "psi": batch.psi, "copies": copies}
    return ProcessCase.model_validate(PROCESSES[kind] | settings).process()


@dataclass(frozen=True)
class Loss(Work):
    """Noise, evidence and loss, by the route that a training step takes."""

    process: ProcessKind
    copies: int = 1

    copies_held: ClassVar[int] = 12

    @property
    def built(self) -> Process:
        return _build(self.process, self.batch, self.copies)

    def _inputs(self, stage: TimingStage) -> tuple[Any, Any]:
        batch = self.batch
        logits = stage.rng.standard_normal((*batch.shape, batch.letters))
        return stage.backend.take(batch.tokens(stage)), stage.backend.take(logits, batch.dtype)

    def _results(self, stage: TimingStage, tokens: Any, logits: Any, tau: Any) -> dict[str, Any]:
        process, dtype = self.built, self.batch.dtype
        state = process.noise(tokens, tau, rng=stage.rng, dtype=dtype)
        seen = process.observe(state, tau, dtype=dtype)
        return {"state": state, "evidence": seen.evidence, "loss": seen.loss_rate(logits, tokens)}

    def prepare(self, stage: TimingStage) -> Call:
        (tokens, logits), times = self._inputs(stage), self.batch.times(stage)
        return lambda: self._results(stage, tokens, logits, next(times))["loss"]

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        """Makes the timed call with rows at two times, where the loss is large."""
        law, (tokens, logits) = true_law(self.built), self._inputs(stage)
        times = np.quantile(self.built.draw_times(64, rng=0)[0], [0.4, 0.7])
        results = self._results(stage, tokens, logits, np.resize(times, self.batch.time_shape))
        results = {name: _on_host(each) for name, each in (results | {"tokens": tokens, "logits": logits}).items()}
        values: list[Measurement] = []
        noise: list[Measurement] = []
        for first, tau in enumerate(times.tolist()):
            rows = {name: each[first::2].reshape(-1, *each.shape[2:]) for name, each in results.items()}
            noise += _noise_tests(law, rows["tokens"], rows["state"], tau, stage.rng)
            # A loss may be 0 at most positions, so the largest are among those checked.
            order, count = np.argsort(rows["loss"]), max(min(CHECKED_NUMBERS // law.letters**2, 8), 1)
            chosen = np.r_[order[-count:], :count]
            pairs = _beside_truth(law, {name: each[chosen] for name, each in rows.items()}, tau, stage.rng)
            values += [compared(self, name, *pair) for name, pair in pairs.items()]
        return judge(*values, *noise, significance=significance)


class DiffusionStep(Loss):
    """All that diffusion adds to a step in PyTorch: times, noise, features, loss and the gradient in the logits."""

    copies_held = 8
    memory_is_traced = False

    def _inputs(self, stage: TimingStage) -> tuple[Any, Any]:
        torch, _ = stage.torch()
        tokens, logits = map(torch.from_dlpack, super()._inputs(stage))
        return tokens, logits.requires_grad_()

    def _results(self, stage: TimingStage, tokens: Any, logits: Any, tau: Any = None) -> dict[str, Any]:
        process, dtype = self.built, self.batch.dtype
        drawn, weight = process.draw_times(len(tokens), rng=stage.rng, like=tokens)
        tau = drawn if tau is None else tau
        state = process.noise(tokens, tau, rng=stage.rng, dtype=dtype)
        seen = process.observe(state, tau, dtype=dtype)
        features, loss, logits.grad = seen.features(), seen.loss_rate(logits, tokens), None
        (weight * loss).mean().backward()
        shares = weight.expand_as(loss) / loss.numel()
        return {"state": state, "features": features, "loss": loss, "gradient": logits.grad, "shares": shares}

    def prepare(self, stage: TimingStage) -> Call:
        tokens, logits = self._inputs(stage)
        return lambda: self._results(stage, tokens, logits)["loss"]


class CrossEntropy(Work):
    """With its gradient, on logits of the same shape: what any model pays."""

    copies_held = 2
    memory_is_traced = False

    def prepare(self, stage: TimingStage) -> Call:
        (torch, device), batch = stage.torch(), self.batch
        logits = torch.randn(batch.points, batch.letters, device=device, requires_grad=True)
        tokens = torch.from_numpy(batch.tokens(stage).ravel()).to(device)

        def call() -> None:
            logits.grad = None
            torch.nn.functional.cross_entropy(logits, tokens).backward()

        return call


@dataclass(frozen=True)
class TrainingStep(Work):
    """The trainer's default network: data, noise, evidence, loss, gradient and update, in float32."""

    process: Literal["discrete", "gaussian", "simplex"]

    copies_held: ClassVar[int] = 120
    memory_is_traced: ClassVar[bool] = False

    def prepare(self, stage: TimingStage) -> Call:
        try:
            from wfverify.train.loop import Training
            from wfverify.train.model import Settings
        except ImportError as missing:
            raise Skip(str(missing)) from None
        rows, length = self.batch.shape
        # With so many steps to go, the learning rate stays put however long this is timed.
        settings = Settings(batch=rows, length=length, processes=(self.process,), steps=10**9, learning_rate=1e-3)
        return Training(settings, device=stage.torch()[1]).step


def _on_host(array: Any) -> np.ndarray:
    values = to_host(array)
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _noise_tests(
    law: ProcessLaw, tokens: np.ndarray, states: np.ndarray, tau: float, rng: np.random.Generator
) -> list[Measurement]:
    """The two-sample Kolmogorov–Smirnov test against true draws, on the feature that follows the time."""
    pair = states, law.draw(rng, tokens, tau)
    ours, true = (next(iter(law.features(tokens, each, tau).values())) for each in pair)
    distance, name = ks_2samp(ours, true, method="asymp").statistic, "the noisy states' distance from the true law"
    return [
        Violations(np.sum(~law.valid(states)), len(states), name="noisy states were invalid", tau=tau),
        # The difference of two empirical CDFs has twice the variance of one.
        Means(distance, len(states), 0, bound=2**0.5, name=name, tau=tau, precedence=1),
    ]


def _beside_truth(
    law: ProcessLaw, found: dict[str, np.ndarray], tau: float, rng: np.random.Generator
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By name, what the timed call gave and what it should have."""
    logits, loss = found["logits"], law.loss(found["tokens"], found["state"], tau)
    features = found["features"] if "features" in found else softmax(found["evidence"], axis=1)
    pairs = {
        "softmax(evidence)": (features, softmax(law.log_evidence(found["state"], tau), axis=1)),
        "the loss": (found["loss"], loss(logits)),
    }
    if "gradient" in found:
        along = rng.standard_normal(logits.shape)
        step = DIFFERENCE_STEP * along
        slope = (loss(logits + step) - loss(logits - step)) / (2 * DIFFERENCE_STEP)
        # In units of the loss, by whose size the slope is rounded.
        size = np.maximum(abs(found["loss"]), 1)
        pairs["the gradient"] = np.sum(found["gradient"] * along, axis=1) / found["shares"] / size, slope / size
    return pairs
