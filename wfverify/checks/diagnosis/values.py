"""Why values are wrong. A cause is named only if code with that mistake would return these very values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import eval_jacobi, gammaln

from wfverify.checks.calls.rows import Row
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes, one_of
from wfverify.checks.measurements import Values
from wfverify.subjects.arrays import EPSILON, rounded
from wfverify.truth.reproduction import SimplexLaw

Model = Callable[[Row], np.ndarray]
_MOST_TERMS = 300


class Returned(NamedTuple):
    row: Row
    values: np.ndarray
    truth: np.ndarray
    allowed: np.ndarray

    def excess(self, truth: np.ndarray) -> np.ndarray:
        """Of each value, if these were the true ones."""
        values, scale = self.row.comparable(self.values, truth), self.row.scale(truth)
        return Values(*values, scale=scale, tolerance=self.allowed, name="").tested(0).excess

    def from_letters(self) -> "Returned":
        kept = self.row.starts.max(axis=1) == 1
        allowed = np.broadcast_to(self.allowed, self.truth.shape)
        return Returned(self.row.part(kept), self.values[kept], self.truth[kept], allowed[kept])


class _Values(Evidence):
    exact = True

    def __init__(self, rows: list[Returned], middle: Returned) -> None:
        # Most models already miss the middle one of the failing rows, so it is tried first.
        self.rows, self.worst, self.several_times = [middle, *rows], middle.row, len(rows) > 1
        row, truth = middle.row, middle.truth

        def residuals(changed: Row) -> np.ndarray:
            model, seen = (np.arcsinh(row.centred(values, truth)) for values in (changed.truth(), middle.values))
            return np.nan_to_num(model - seen, posinf=0, neginf=0).ravel()

        self.residuals = residuals

    def explains(self, model: Model) -> bool:
        def fits(one: Returned) -> bool:
            undefined = np.isnan(modelled := model(one.row))  # As when a mistake bans the only possible letter.
            return undefined.mean() < 0.25 and one.excess(modelled)[~undefined].max() <= 1

        return all(map(fits, self.rows))

    def among(self, models: dict[str, Model]) -> str:
        return one_of(cause for cause, model in models.items() if self.explains(model))

    def misfit(self, change: Change) -> float:
        return 0 if self.explains(lambda row: change(row).truth()) else np.inf

    def speedup(self) -> float:
        return 1


def likely_cause(rows: list[Returned], dtype: str) -> str:
    """The rows' times rise. Mistakes in the results come first, since they cost no new truth."""
    # The truth from other starts is slow, so those are used only if nothing else fails.
    letters = [one.from_letters() for one in rows]
    if not (failing := [one for one in letters if one.excess(one.truth).max() > 1]):
        return _Values(rows, rows[-1]).among({"x0 is taken as its largest letter": _from_largest_letter})
    evidence = _Values(letters, middle := failing[len(failing) // 2])
    return (
        _not_finite(failing)
        or evidence.among(_of_results(letters, failing, middle))
        or _narrow_type(letters, dtype)
        or _alternating_series(failing)
        or best_mistakes(evidence)
        or evidence.among(_weighted_in_time(letters))
    )


def _not_finite(failing: list[Returned]) -> str:
    """Values that are right but for NaN or ∞ where the inputs are extreme."""
    if any(np.isfinite(one.values[one.excess(one.truth) > 1]).mean() > 0.5 for one in failing):
        return ""
    if failing[0].row.method != "loss_rate":
        ruled_out = (np.isinf(one.truth).any() and np.isnan(one.values).any() for one in failing)
        return "0 × log 0, for a state that some letter cannot reach" if all(ruled_out) else ""
    logits = np.concatenate([one.row.logits[one.excess(one.truth) > 1] for one in failing])
    if np.isinf(logits).any(axis=1).all():
        return "a logit of −∞ is not allowed for, as in 0 × log 0"
    return "exp of logits overflows or underflows" if (abs(logits.max(axis=1)) > 60).all() else ""


def _from_largest_letter(row: Row) -> np.ndarray:
    return replace(row, starts=row.law.one_hot(row.starts.argmax(axis=1))).truth()


def _factor(one: Returned) -> float:
    seen, true = (one.row.centred(array, one.truth) for array in (one.values, one.truth))
    largest = np.unravel_index(np.nan_to_num(abs(true), posinf=0).argmax(), true.shape)
    return float(seen[largest] / true[largest])


def _weighted_in_time(rows: list[Returned]) -> dict[str, Model]:
    scaled = {id(one.row): _factor(one) * one.truth for one in rows}
    return {"a factor that depends on τ": lambda row: scaled[id(row)]} if len(rows[0].truth) > 8 else {}


def _of_results(rows: list[Returned], failing: list[Returned], middle: Returned) -> dict[str, Model]:
    truths = {id(one.row): one.truth for one in rows}
    values = np.stack([one.values for one in rows])
    factor, low, high = _factor(middle), values.min(), values.max()
    wrong_times = {one.row.tau for one in failing}
    models: dict[str, Model] = {
        "it is set to 0 at the times that fail": lambda row: np.where(row.tau in wrong_times, 0, truths[id(row)])
    }
    if middle.row.method == "loss_rate":
        (letter, *_) = middle.row.tokens[middle.excess(middle.truth) > 1]
        spared = f"it is set to 0 for letter {letter}, as for padding"
        models[spared] = lambda row: np.where(row.tokens == letter, 0, truths[id(row)])
    if factor and np.isfinite(factor):
        models[f"a factor of {factor:.4g}"] = lambda row: factor * truths[id(row)]
    if low < high:
        models[f"results clamped from below at {low:.3g}"] = lambda row: truths[id(row)].clip(min=low)
        models[f"results clamped from above at {high:.3g}"] = lambda row: truths[id(row)].clip(max=high)
    if low < high and middle.row.method == "log_evidence":
        models[f"an ε of {np.exp(low):.0e} added before the logarithm"] = lambda row: np.logaddexp(truths[id(row)], low)
    if middle.row.method in ("logpdf", "score"):
        models["x0 is ignored: this is the stationary law's"] = _stationary
        models["the stationary Dirichlet term is left out"] = lambda row: truths[id(row)] - _stationary(row)
    return models


def _stationary(row: Row) -> np.ndarray:
    return row.law.log_stationary(row.states) if row.method == "logpdf" else (row.law.alpha - 1) / row.states


def _narrow_type(rows: list[Returned], dtype: str) -> str:
    values = np.unique(np.concatenate([one.values[np.isfinite(one.values)] for one in rows]))
    typical = np.median(np.concatenate([(one.excess(one.truth) * one.allowed).ravel() for one in rows]))
    for narrow in ("bfloat16", "float16"):
        if len(values) > 20 and (rounded(values, narrow) == values).all() and typical < 4 * EPSILON[narrow]:
            return "" if narrow == dtype else f"arithmetic in {narrow}"
    return ""


def series_terms(psi: float, alpha: np.ndarray, x: np.ndarray, tau: float, terms: int, dtype: DTypeLike) -> np.ndarray:
    """The alternating series for G, with its terms on a new first axis. Each is found in float64 and rounded once."""
    n = np.arange(1, terms)[:, None, None]
    logs = gammaln(psi + n - 1) - gammaln(psi) - gammaln(alpha + n) + gammaln(alpha) - n * (n + psi - 1) * tau / 2
    rest = (2 * n + psi - 1) * np.exp(logs) * eval_jacobi(n, psi - alpha - 1, alpha - 1, 2 * x - 1)
    return np.concatenate([np.ones((1, *x.shape)), rest]).astype(dtype)


def _alternating_series(failing: list[Returned]) -> str:
    """Most published code sums this series. It may stop too soon, and it cancels where G is small."""
    law = failing[0].row.law
    if failing[0].row.method != "log_evidence" or not isinstance(law, SimplexLaw) or failing[0].truth.size > 4096:
        return ""

    def sums_and_noise(row: Row) -> tuple[np.ndarray, np.ndarray]:
        terms = series_terms(law.psi, law.alpha, row.states, row.tau, _MOST_TERMS, float)
        return terms.cumsum(axis=0), EPSILON["float64"] * abs(terms).cumsum(axis=0)

    one = failing[0]
    sums, noise = sums_and_noise(one.row)
    telling = (sums > 1e10 * noise) & (abs(np.log(sums) - one.truth) > 1e-4)
    matches = (telling & (abs(np.log(sums) - one.values) < 1e-5)).sum(axis=(1, 2))
    if matches.max() >= max(0.9 * telling[matches.argmax()].sum(), 5):
        return f"the alternating series, cut after {matches.argmax() + 1} terms"

    one = failing[len(failing) * 2 // 3]
    digits = (one.truth - np.log(sums_and_noise(one.row)[1][-1])) / np.log(10)
    wrong = ~(abs(one.values - one.truth) < 1e-6 * np.maximum(abs(one.truth), 1))
    clear, drowned = digits > 10, (digits < 0) & (digits > -10)
    if clear.any() and not wrong[clear].any() and drowned.sum() >= 3 and wrong[drowned].all():
        return "cancellation in the alternating series"
    return ""
