"""The float64 law of the lineage count: the block-counting process of Kingman's coalescent with mutation."""

import math

import numpy as np
from scipy.special import logsumexp

from wfverify import plots, reference
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Context, to_host
from wfverify.checks.judge import Track, judge
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import FiniteTime, Positive, Psi, Several
from wfverify.checks.values import DIGITS
from wfverify.results import Outcome
from wfverify.truth.lineages import griffiths_moments


def _logpmf(context: Context, psi: float, m: np.ndarray, tau: float) -> np.ndarray:
    return to_host(wright_fisher(psi, (0.5, 0.5)).lineage_logpmf(context.take(m), tau))


def lineage_values(
    context: Context,
    *,
    psis: Several[Psi],
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-11,
    plot: bool = False,
) -> Outcome:
    """log q_m agrees with the arbitrary-precision reference, in the bulk and far into both tails."""
    measured, curves = [], []
    for psi in psis:
        for tau in taus:
            mean, deviation = griffiths_moments(psi, tau)
            around = mean + np.array([-20, -5, -1, 0, 2, 6, 25]) * (deviation + 0.5)
            m = np.union1d([0, 1, mean // 8], np.maximum(around, 0).round()).astype(int)
            found, true = _logpmf(context, psi, m, tau), reference.lineage_logpmf(m, tau, psi=psi, digits=DIGITS)
            names = [f"log q_{count} for ψ = {psi:g}" for count in m]
            measured.append(Values(found, true, name=names, tau=tau, tolerance=tolerance))
        worst = [max(values.tested(0).error.max(), 1e-17) for values in measured[-len(taus) :]]
        curves.append(plots.curve(f"ψ = {psi:g}", taus, worst))
    curves.append(plots.curve("tolerance", [min(taus), max(taus)], tolerance, "dashed"))
    caption = "The largest error over the bulk and both tails. It should stay under the tolerance at every time."
    panel = plots.panel("τ", "error / max(1, |log q|)", curves, log="xy")
    figures = [plots.figure("Error of the float64 lineage law", caption, panel)] if plot else []
    track = Track("lineage_logpmf")
    return judge(*measured, significance=context.false_alarm, track=track, digits=DIGITS, figures=figures)


def lineage_identities(
    context: Context, *, psis: Several[Psi], taus: Several[FiniteTime], tolerance: Positive = 1e-10
) -> Outcome:
    """The lineage law sums to 1 and gives the diffusion's eigenvalues."""
    measured = []
    for psi in psis:
        for tau in taus:
            mean, deviation = griffiths_moments(psi, tau)
            # E[M(M − 1)…(M − k + 1) / (ψ + M)_k] = exp(−λ_k τ). A high k weighs the upper tail.
            highest = max(int(min(math.sqrt(60 / tau), 60 / (psi * tau + 1e-9))), 1)
            width = 14 * deviation + 30
            m = np.arange(max(int(mean - width), 0 if psi else 1), int(mean + width) + highest)
            log_q = _logpmf(context, psi, m, tau)
            for k in sorted({0, 1, highest // 8, highest}):
                total, name = logsumexp(log_q + _log_falling_over_rising(m, k, psi)), f"−λ_{k} τ for ψ = {psi:g}"
                measured.append(Values(total, -k * (k + psi - 1) * tau / 2, name=name, tau=tau, tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm)


def _log_falling_over_rising(m: np.ndarray, k: int, psi: float) -> np.ndarray:
    """log(m(m − 1)…(m − k + 1) / (ψ + m)_k), built up from ratios near 1, since log-gamma values would cancel."""
    first = max(m[0], k)
    j, later = np.arange(k), np.arange(first, m[-1])
    start = np.log((first - j) / (psi + first + j)).sum()
    steps = np.log1p(k / (later + 1 - k)) - np.log1p(k / (psi + later)) if k else np.zeros(len(later))
    return np.concatenate([np.full(first - m[0], -np.inf), start + np.cumulative_sum(steps, include_initial=True)])
