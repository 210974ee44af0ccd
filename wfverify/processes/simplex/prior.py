"""What `Moran` and `WrightFisher` share: when they forget their start, and their KL to the stationary law.

Both see the start letter b only through its own coordinate, and given the number m of surviving lineages that
coordinate is Beta(α_b + m, ψ - α_b), or a beta-binomial count. So the KL is a sum in one dimension.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import betaln, expit, log_expit, logsumexp

from wfverify.processes.protocol import PRIOR_GAP
from wfverify.processes.simplex.neutral import NeutralModel
from wfverify.tables.evidence import log_rising_ratio
from wfverify.tables.lineage_ranges import log_pmf_in_bulk

Grid = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
"""Log masses of the stationary law on some nodes, and the function from lineage counts m, shape (k, 1), to the log
ratio of the law given m to that stationary law at each node."""


def check_forgets(model: NeutralModel) -> None:
    if model.psi == 0:
        raise ValueError("this process never forgets its start: with psi = 0 a letter that is lost never returns")
    if model.alpha.min() == 0:
        letter = model.alpha.argmin()
        raise ValueError(
            f"this process never forgets its start: pi[{letter}] is 0, so only a start can give that letter"
        )


def rarity(model: NeutralModel) -> float:
    """A letter with a small α is uncertain only as it appears or dies out: a share α of the time, at a loss 1/α."""
    return max(1 / float(model.alpha.min()), 1.0)


def time_range(model: NeutralModel) -> tuple[float, float]:
    check_forgets(model)
    psi = model.psi
    # So many lineages add more to the start letter's Dirichlet parameter than chance ever could.
    lineages = 40 + 12 * np.sqrt(model.alpha.max())
    # The slowest mode leaves a chi-square of (ψ + 1)(1/π_b - 1) exp(-ψτ), which is twice the KL.
    tau_max = np.log((psi + 1) / (model.pi.min() * PRIOR_GAP)) / psi
    return float(2 / psi * np.log1p(psi / lineages)), float(tau_max)


def prior_kl(model: NeutralModel, tau: float, grid: Callable[[float, float, np.ndarray], Grid]) -> np.ndarray:
    """For each letter, the stationary mean of G log G, where G is the likelihood ratio."""
    psi = model.psi
    half = (psi - 1) * tau / 2
    centre = 2 / tau * (half / np.expm1(min(half, 700)) if half else 1)
    half_width = 30 + 12 * np.sqrt(centre)
    counts = np.arange(max(int(centre - half_width), 0), int(centre + half_width), dtype=float)
    log_probabilities = log_pmf_in_bulk(counts, np.full(len(counts), tau), psi)
    likely = log_probabilities > -60
    counts, log_probabilities = counts[likely, None], log_probabilities[likely, None]

    def divergence(logit: float) -> float:
        """For the letter whose frequency in π has this logit."""
        log_masses, log_ratio = grid(psi * expit(logit), psi * expit(-logit), counts)
        logs = np.full(len(log_masses), -np.inf)
        for first in range(0, len(counts), 256):
            part = slice(first, first + 256)
            logs = np.logaddexp(logs, logsumexp(log_probabilities[part] + log_ratio(counts[part]), axis=0))
        log_masses = log_masses - logsumexp(log_masses + logs)  # The mean of G is 1, whatever log Γ(ψ) lost.
        masses = np.exp(log_masses + logs)
        # Near the prior, 1 - G is added. Its mean is 0, and it cancels the first order of the rounding in G.
        return np.sum(masses * logs + (np.exp(log_masses) - masses if counts[0, 0] == 0 else 0))

    alpha = model.alpha
    rest = psi - alpha
    rest[alpha.argmax()] = np.delete(alpha, alpha.argmax()).sum()
    logits, which = np.unique(np.log(alpha / rest), return_inverse=True)
    each = np.vectorize(divergence, [float])
    # The KL is smooth in the logit, so where many letters lie close together it is interpolated.
    pieces = [
        each(piece) if len(piece) <= 16 else Chebyshev.interpolate(each, 15, piece[[0, -1]])(piece)
        for piece in np.split(logits, np.flatnonzero(np.diff(np.floor(logits))) + 1)
    ]
    return np.maximum(np.concatenate(pieces), 0)[which]


def simplex_grid(own: float, rest: float, counts: np.ndarray) -> Grid:
    """The trapezoid rule in the logit of x, which converges geometrically, over where x lies given these counts.

    Tails that reach further than G changes are summed in closed form.
    """
    least, most = own + counts.min(), own + counts.max()
    step = 0.4 / np.sqrt(min(most, rest) + 4)
    low = np.log(least / rest) - np.sqrt(90 / least + 90 / rest) - 45 / least
    high = np.log(most / rest) + np.sqrt(90 / most + 90 / rest) + 45 / rest
    logits = np.arange(max(low, np.log(min(own, 1)) - 70), min(high, 70), step)
    log_x = log_expit(logits)
    log_masses = own * log_x + rest * log_expit(-logits) - betaln(own, rest) + np.log(step)
    log_masses[[0, -1]] -= np.log(-np.expm1(-step * np.array([own, rest])))
    return log_masses, lambda m: m * log_x + log_rising_ratio(own + rest, own, m)


def count_grid(copies: int, own: float, rest: float, _counts: np.ndarray) -> Grid:
    """Counts in bins 0.1% wide, each summed by Gauss's rule of two nodes, which is exact for a bin of one or two."""
    near = np.unique(np.round(np.exp(np.arange(0, np.log(copies / 2 + 1), 1e-3))))
    edges = np.unique(np.concatenate([[0, copies + 1], near, copies + 1 - near]))
    widths = np.diff(edges)
    centres, spreads = edges[:-1] + (widths - 1) / 2, np.sqrt((widths**2 - 1) / 12)
    n, which = np.unique(np.r_[centres - spreads, centres + spreads], return_inverse=True)
    log_ways = np.log(np.bincount(which, np.tile(widths / 2, 2))) - betaln(n + 1, copies - n + 1)
    log_masses, psi = log_ways + betaln(own + n, rest + (copies - n)), own + rest

    def log_ratio(m: np.ndarray) -> np.ndarray:
        return log_rising_ratio(psi, own, m) + log_rising_ratio(own + n, psi + copies, m)

    return log_masses - logsumexp(log_masses), log_ratio
