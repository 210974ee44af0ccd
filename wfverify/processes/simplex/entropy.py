"""A rough conditional entropy of the letter given a state of `WrightFisher` or `Moran`, with nothing compiled."""

import numpy as np
from scipy.special import gammaln, logsumexp

NODES = 20


def conditional_entropy(psi: float, alpha: np.ndarray, copies: int | None, taus: np.ndarray) -> np.ndarray:
    """The letter's entropy, given the state and also the number of lineages that survive."""
    decay = np.minimum(psi * taus / 2, 700)
    # Near enough, one lineage outlasts a Poisson number of others.
    others, last = psi / np.expm1(decay), np.exp(-decay)
    some = -np.expm1(-others) + last * np.exp(-others)
    typical = (others + last) / some
    counts = np.unique(np.round(np.geomspace(1, typical.max() + 1, NODES)))
    given = [_entropy_given(lineages, alpha, copies) for lineages in counts]
    return (1 - some) * np.log(len(alpha)) + some * np.interp(np.log(typical), np.log(counts), given)


def _entropy_given(lineages: float, alpha: np.ndarray, copies: int | None) -> float:
    rng = np.random.default_rng(0)
    tokens = rng.integers(len(alpha), size=np.clip(2**14 // len(alpha), 4, 1024))
    own = tokens[:, None] == np.arange(len(alpha))
    weights = rng.standard_gamma(alpha + lineages * own)
    x = weights / weights.sum(axis=1, keepdims=True)
    if copies is None:
        evidence = lineages * np.log(x + 1e-300)
    else:
        held = alpha + rng.multinomial(copies, x)
        evidence = gammaln(held + lineages) - gammaln(held)
    evidence -= gammaln(alpha + lineages) - gammaln(alpha)
    return float(np.mean(logsumexp(evidence, axis=1) - evidence[own]))
