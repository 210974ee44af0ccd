"""The inputs on which a method's values are checked, one time a row, and the true values there."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import softmax

from wfverify.checks.calls.contract import with_extremes
from wfverify.checks.calls.setting import Setting
from wfverify.checks.diagnosis.mistakes import Inputs
from wfverify.subjects.arrays import EPSILON, at_least_single, exact_points, rounded
from wfverify.truth.processes import ProcessLaw
from wfverify.truth.reproduction import SimplexLaw

LEAST_FREQUENCY = 1e-9
RULED_OUT = -60.0
"""Evidence this far under the best letter's may stand for −∞."""
_NUMBERS = 2**19
SPECIAL_TOKENS = (0, -1, 1, 2, 3, 4, -2, -3, 100, 101, 102, 103)
"""Where tokenizers keep padding and the like, which a loss may be told to ignore."""


class Row(Inputs):
    """Positions that share a time."""

    def arguments(self) -> dict[str, np.ndarray]:
        tau = np.array([self.tau])
        if self.method == "loss_rate":
            return {"logits": self.logits, "tokens": self.tokens, "state": self.states, "tau": tau}
        if self.method in ("logpdf", "score"):
            return {"x": self.states, "x0": self.starts, "tau": tau}
        return {"state": self.states, "tau": tau}

    def part(self, positions: np.ndarray) -> Self:
        return replace(
            self, **{name: getattr(self, name)[positions] for name in ("tokens", "states", "logits", "starts")}
        )

    def truth(self) -> np.ndarray:
        if self.method == "loss_rate":
            return self.law.loss(self.tokens, self.states, self.tau)(self.logits)
        if self.method == "log_evidence":
            return self.law.log_evidence(self.states, self.tau)
        assert isinstance(self.law, SimplexLaw)
        if self.method == "mean_lineages":
            return self.law.evidence_and_lineages(self.states, self.tau)[1]
        return getattr(self.law, self.method)(self.states, self.starts, self.tau)

    def anchors(self, truth: np.ndarray) -> np.ndarray | None:
        """If a position's values are fixed only up to a constant, the letter at which it is matched."""
        guide = {"log_evidence": truth, "score": self.states}.get(self.method)
        return None if guide is None else guide.argmax(axis=1)[:, None]

    def centred(self, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
        anchors = self.anchors(truth)
        return values if anchors is None else values - np.take_along_axis(values, anchors, axis=1)

    def scale(self, truth: np.ndarray) -> np.ndarray:
        """Errors are shares of this. A loss is a rate, so at long times it is measured against 1/τ."""
        if self.method == "score":
            return np.maximum(np.maximum(abs(truth), abs(self.centred(truth, truth))), 1)
        size = np.nan_to_num(abs(self.centred(truth, truth)), posinf=0)
        return np.maximum(size, min(1 / self.tau, 1) if self.method == "loss_rate" else 1)

    def rounding(self, truth: np.ndarray, dtype: str) -> np.ndarray:
        """The error that a few roundings of the inputs would cause, which no code could avoid."""
        unit = 4 * EPSILON[at_least_single(dtype)]
        if self.method == "score":
            return unit * abs(truth).max(axis=1, keepdims=True)
        if self.method != "loss_rate":
            return np.zeros(1)
        evidence = self.law.log_evidence(self.states, self.tau)
        sizes = np.nan_to_num(abs(evidence) + abs(self.logits), posinf=0)
        error = unit * np.sum(softmax(self.logits + evidence, axis=1) * sizes, axis=1) * self.scale(truth)
        if isinstance(self.law, SimplexLaw):  # A rounded state misses a sum of 1.
            error += unit * self.law.evidence_and_lineages(self.states, self.tau)[1].max(axis=1) ** 2
        return error

    def comparable(self, values: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both centred. A value that may stand for the true one is replaced by that."""
        values, truth = self.centred(values, truth), self.centred(truth, truth)
        if self.method == "log_evidence":
            values = np.where((truth == -np.inf) & (values < RULED_OUT), truth, values)
        return values, truth


def rows_of(setting: Setting) -> list[Row]:
    """The same for every seed, so that a change in the error is a change in the code."""
    law, rng = setting.law, np.random.default_rng(0)
    numbers = _NUMBERS // (len(setting.times) * law.letters)
    quarter = max(min(numbers // 4, 4 if setting.form else max(law.letters, 12)), 1)
    letters = [0, law.letters - 1, *rng.permutation(np.arange(1, law.letters - 1))]
    tokens = np.resize(letters, (4, len(setting.times), quarter)).swapaxes(0, 1).reshape(-1, 4 * quarter)
    if law.letters > tokens.size:  # Off-by-one faults fall on the first letter and the last.
        tokens.flat[::5], tokens.flat[2::15] = law.letters - 1, 0
        tokens[:, -1] = np.resize(SPECIAL_TOKENS, len(tokens)) % law.letters
    return [_row(setting, rng, tau, own) for tau, own in zip(setting.exact_times.tolist(), tokens, strict=True)]


def _row(setting: Setting, rng: np.random.Generator, tau: float, tokens: np.ndarray) -> Row:
    law, method, dtype = setting.law, setting.method, setting.dtype
    states = _states(law, rng, tokens, tau, setting.span[1])
    starts = law.one_hot(tokens)
    if setting.tries_interior and method in ("logpdf", "score"):
        # Inside the simplex and on an edge. Every type holds these starts exactly, and they sum to 1.
        starts[-2] = (1 + rng.multinomial(128 - law.letters, rng.dirichlet(np.ones(law.letters)))) / 128
        starts[-1] = 0.75 * starts[-1] + 0.25 * np.roll(starts[-1], 1)
        # The same in float32 and float64, so that the slow truth is computed once.
        states[-2:] = exact_points(0.8 * starts[-2:] + 0.2 * rng.dirichlet(np.ones(law.letters), 2), 20)
    if law.continuous:
        states = rounded(states, at_least_single(dtype) if method == "loss_rate" else dtype)
    logits = _logits(rng, law.log_evidence(states, tau), tokens) if method == "loss_rate" else np.zeros(len(tokens))
    first_tau = float(setting.exact_times[len(setting.times) // 2])
    logits = rounded(logits, dtype)
    return Row(method, law, tau, first_tau=first_tau, tokens=tokens, states=states, logits=logits, starts=starts)


def _states(law: ProcessLaw, rng: np.random.Generator, tokens: np.ndarray, tau: float, end: float) -> np.ndarray:
    """A quarter are typical, and often have trivial values. The others come from other times and other letters."""
    _, later, others, last = np.split(tokens, 4)
    typical = law.draw(rng, tokens, tau)
    states = np.concatenate(
        [
            typical[: len(later)],
            law.draw(rng, later, end / 12 if tau < end / 12 else end / 100),
            law.draw(rng, (others + rng.integers(1, law.letters, len(others))) % law.letters, tau),
            law.extreme_states(rng, last, end),
        ]
    )
    if isinstance(law, SimplexLaw):
        states = np.maximum(states, LEAST_FREQUENCY)
        return states / states.sum(axis=1, keepdims=True)
    impossible = law.log_evidence(states, tau)[np.arange(len(tokens)), tokens] == -np.inf
    states[impossible] = typical[impossible]
    return states


def _logits(rng: np.random.Generator, evidence: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Unsure and confident ones, some that cancel the evidence, and the contract's extreme ones."""
    shape = (len(evidence), 1)
    cancelled = np.resize([1, 0, 1, 0.5, 1], shape) * (evidence - evidence.max(axis=1, keepdims=True)).clip(min=-20)
    logits = (np.resize([1, 1, 8], shape) * rng.standard_normal(evidence.shape)).clip(-20, 20) - cancelled
    return with_extremes(logits, tokens, rng.integers(12, size=len(tokens)), rng)
