"""Gamma variates of shape α < 1, by rejection from the distribution function (x/(1 + x))^α.

With a `depth` t = E/α, E exponential, and b = e⁻ᵗ, the candidate is x = b/(1 − b). The gamma's density over the
candidate's is proportional to (1 + x)^(1 + α) e⁻ˣ, which is largest at x = α and there under exp(α²/2). So a share
Γ(1 + α) exp(−α²/2) is accepted: nearly all where α is small, and over 0.6 always.

Results are shares, as `kernels.dirichlet` describes them. Letters 2k and 2k + 1 divide a call's four words.
"""

from numpy import inf

from wfverify.kernels.dirichlet import HEADROOM, TINY_LOG, refined_exponential, root_factor
from wfverify.kernels.primitives import REJECTED, WIDE, Index, Key, Real, Word, log, max, min, real
from wfverify.kernels.variates import word_fraction

TEST_LETTERS = 1 << 16  # Beyond any alphabet.
LEAST_REST = 0.01  # Of 1 − b. No exponential is large enough to accept a candidate of 99.


def underflow_depth() -> Real:
    """From here on a share is taken as 0, just before it would be subnormal, which is slow."""
    return real(106 + 619 * WIDE)


def candidate_root(depth: Real) -> Real:
    """√b."""
    return root_factor(-depth if depth < underflow_depth() else real(-inf))


def candidate_power(root: Real) -> Real:
    """b, or 1e-18 if that is larger."""
    return max(root, real(1e-9)) * max(root, real(1e-9))


def small_share(depth: Real, root: Real, growth: Real, logs: bool) -> Real:
    """`growth` is 1 + x, which is 1/(1 − b)."""
    return -depth if depth > real(TINY_LOG if logs else inf) else real(HEADROOM) * root * root * growth


def small_squeeze(alpha: Real, depth: Real, root: Real, test: Word, logs: bool) -> Real:
    """Accepts nearly all that `small_attempt` does: log(1 + x) ≥ 2x/(2 + x), and −log(1 − v) ≥ 2v/(2 − v)."""
    growth = real(1) / max(real(1) - candidate_power(root), real(LEAST_REST))
    x, v = candidate_power(root) * growth, word_fraction(test)
    penalty = x * (x - real(2) * alpha) + real(0.5) * alpha * alpha * (real(2) + x)
    accepted = real(2) * v * (real(2) + x) > (real(2) - v) * penalty
    return small_share(depth, root, growth, logs) if accepted else real(REJECTED)


def deciding_exponential(test: Word, key: Key, element: Index, letter: Index) -> Real:
    """Its far tail lets the gamma's through, and so is refined, with other bits than the letter's depth."""
    return refined_exponential(test, key, element, TEST_LETTERS + letter)


def small_attempt(alpha: Real, depth: Real, test: Real, logs: bool) -> Real:
    """`test` is a `deciding_exponential`."""
    root = candidate_root(depth)
    t = min(depth, real(0.125))  # In float32, 1 − b would lose digits below this.
    series = t * (real(1) - t * (real(1 / 2) - t * (real(1 / 6) - t * (real(1 / 24) - t * real(1 / 120)))))
    rest = series if depth < real(0.125 - 0.125 * WIDE) else real(1) - candidate_power(root)
    growth = real(1) / max(rest, real(LEAST_REST))
    penalty = candidate_power(root) * growth + real(0.5) * alpha * alpha - (real(1) + alpha) * log(growth)
    return small_share(depth, root, growth, logs) if test > penalty else real(REJECTED)


def small_gamma_trial(
    alpha: Real, depth: Real, test: Word, logs: bool, key: Key, element: Index, letter: Index
) -> Real:
    value = small_squeeze(alpha, depth, candidate_root(depth), test, logs)
    if value == real(REJECTED):
        value = small_attempt(alpha, depth, deciding_exponential(test, key, element, letter), logs)
    return value
