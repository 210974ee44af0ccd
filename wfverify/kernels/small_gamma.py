"""Gamma variates of shape α < 1, by rejection from the distribution function (1 − e⁻ˣ)^α, after Kundu and Gupta.

With a `depth` t = E/α, E exponential, and b = e⁻ᵗ, the candidate is x = −log(1 − b). The gamma's density over the
candidate's is proportional to (b/x)^(1 − α) ≤ 1, so a share Γ(1 + α) > 0.88 is accepted, and nearly all where α is
small. Results are shares, as `kernels.dirichlet` describes them. Letters 2k and 2k + 1 divide a call's four words.
"""

from numpy import inf

from wfverify.kernels.dirichlet import HEADROOM, TINY_LOG, refined_exponential, root_factor
from wfverify.kernels.primitives import REJECTED, WIDE, Index, Key, Real, Word, log, max, min, real
from wfverify.kernels.variates import TAIL_WORDS, distance_from_ends, word_exponential, word_fraction

SQUEEZED_BELOW = 0.95  # For larger b, 1 − b cancels.


def underflow_depth() -> Real:
    """From here on a share is taken as 0, just before it would be subnormal, which is slow."""
    return real(106 + 619 * WIDE)


def candidate_root(depth: Real) -> Real:
    """√b."""
    return root_factor(-depth if depth < underflow_depth() else real(-inf))


def candidate_power(root: Real) -> Real:
    """b, or 1e-30 if that is larger."""
    return max(root, real(1e-15)) * max(root, real(1e-15))


def candidate_excess(rest: Real) -> Real:
    """x − b, from 1 − b. It is 0 where b is too small to tell."""
    return -log(rest) - (real(1) - rest)


def small_share(depth: Real, root: Real, excess: Real, logs: bool) -> Real:
    return -depth if logs & (depth > real(TINY_LOG)) else real(HEADROOM) * root * root + real(HEADROOM) * excess


def squeezed_excess(root: Real) -> Real:
    return candidate_excess(real(1) - min(candidate_power(root), real(SQUEEZED_BELOW)))


def small_squeeze(alpha: Real, depth: Real, root: Real, excess: Real, word: Word, test: Word, logs: bool) -> Real:
    """Accepts nearly all that `small_attempt` does: log(x/b) ≤ x/2, and −log(1 − v) ≥ 2v/(2 − v)."""
    power = candidate_power(root)
    v = word_fraction(test)
    accepted = real(4) * v > (real(1) - alpha) * (power + excess) * (real(2) - v)
    sure = (power < real(SQUEEZED_BELOW)) & (distance_from_ends(word) >= TAIL_WORDS)
    return small_share(depth, root, excess, logs) if accepted & sure else real(REJECTED)


def small_attempt(alpha: Real, depth: Real, test: Word, logs: bool) -> Real:
    root = candidate_root(depth)
    t = min(depth, real(0.125))
    series = t * (real(1) - t * (real(1 / 2) - t * (real(1 / 6) - t * (real(1 / 24) - t * real(1 / 120)))))
    rest = series if depth < real(0.125 - 0.123 * WIDE) else real(1) - candidate_power(root)
    excess = candidate_excess(max(rest, real(1e-37)))
    factor = real(1) + excess / candidate_power(root)
    accepted = word_exponential(test) > (real(1) - alpha) * log(factor)
    return small_share(depth, root, excess, logs) if accepted else real(REJECTED)


def small_gamma_trial(
    alpha: Real,
    inverse_alpha: Real,
    unit: Real,
    word: Word,
    test: Word,
    logs: bool,
    key: Key,
    element: Index,
    letter: Index,
) -> Real:
    depth = word_exponential(word) * inverse_alpha * unit
    root = candidate_root(depth)
    value = small_squeeze(alpha, depth, root, squeezed_excess(root), word, test, logs)
    if value == real(REJECTED):
        value = small_attempt(alpha, refined_exponential(word, key, element, letter) * inverse_alpha * unit, test, logs)
    return value
