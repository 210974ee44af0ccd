"""W_m(τ) = q_m(τ) m! Γ(m + ψ), for any m, τ and ψ, and the straight lines that bound its logarithm.

With a = 2m + ψ, W_m e^{λ_m τ} depends on a and τ alone:

    V(a, τ) = Σ_j (−1)ʲ (a + 2j − 1) Γ(a + j − 1)/j! · e^{−j(j + a − 1)τ/2}.

The series serves where its terms fall from the start. Elsewhere τ (log V + (a − ½) log τ) is smooth in v = aτ/2 and
in τ, down to τ = 0, so one table from `wfverify.tables.lineage_weights` serves every process.

Here `log_weight` is log W_m + (a − ½) log τ, which stays small. It is concave in m.
"""

from numpy import float64, int64, uint64

from wfverify.kernels.primitives import Array, Double, Index, abs, exp, expm1, floor, log
from wfverify.kernels.stirling import log_rising

LEAST_TIME = 1e-13  # A shorter one is lost in the rounding of the times whose difference it is, and counts as 0.
LONGEST_TIME = 1e100  # In place of infinity.

ROWS = 8
ROW_WIDTH = 0.5
ROW_TERMS = 7
PIECES = 20
PIECE_WIDTH = 0.8  # v = 2, around which short times crowd, is then in the middle of a piece.
PIECE_TERMS = 9
ROW_LENGTH = PIECES * PIECE_TERMS
TABLE_TIME = ROWS * ROW_WIDTH

STEEPEST = 2000.0  # A slope that has fallen by this much gives a rate of 0, like any lower one.


def bounded(tau: Double) -> Double:
    return min(max(tau, LEAST_TIME), LONGEST_TIME)


def table_room(m: Double, tau: Double, psi: Double) -> Double:
    """How far the table goes beyond m."""
    return max((PIECES - 0.02) * PIECE_WIDTH / tau - 0.5 * psi - m, 0.0) if tau < TABLE_TIME else 0.0


def in_table(m: Double, tau: Double, psi: Double) -> bool:
    return (tau < TABLE_TIME) & ((m + 0.5 * psi) * tau < (PIECES - 0.01) * PIECE_WIDTH)


def decay(m: Double, tau: Double, psi: Double) -> Double:
    return 0.5 * m * (m - 1.0 + psi) * tau


def row_coefficient(index: Index, tau: Double, table: Array) -> Double:
    """One of the ROW_LENGTH coefficients, piece by piece, of the polynomials in v at this time."""
    row = floor(tau * (1.0 / ROW_WIDTH))
    y = tau * (2.0 / ROW_WIDTH) - (2.0 * row + 1.0)
    first = int64(row) * (ROW_TERMS * ROW_LENGTH) + index
    coefficient = table[uint64(first)]
    for k in range(1, ROW_TERMS):
        coefficient = coefficient * y + table[uint64(first + k * ROW_LENGTH)]
    return coefficient


def read_table(m: Double, tau: Double, psi: Double, table: Array) -> tuple[Double, Double, Double]:
    """`log_weight` and its first two derivatives in m. `table` may be just the coefficients at this time."""
    v = (m + 0.5 * psi) * tau
    piece = floor(v * (1.0 / PIECE_WIDTH))
    x = v * (2.0 / PIECE_WIDTH) - (2.0 * piece + 1.0)
    first = int64(piece) * PIECE_TERMS
    value, slope, curvature = 0.0, 0.0, 0.0
    for power in range(PIECE_TERMS):
        index = first + power
        coefficient = table[uint64(index)] if len(table) == ROW_LENGTH else row_coefficient(index, tau, table)
        value, slope, curvature = value * x + coefficient, slope * x + value, curvature * x + slope
    return (
        value / tau - decay(m, tau, psi),
        slope * (2.0 / PIECE_WIDTH) - v + 0.5 * tau,
        tau * (curvature * (8.0 / (PIECE_WIDTH * PIECE_WIDTH)) - 1.0),
    )


def sum_series(m: Double, tau: Double, psi: Double) -> Double:
    a = 2.0 * m + psi
    v = 0.5 * a * tau
    total = -expm1(-v) / a - exp(-v)
    term = 0.5 * exp(-2.0 * v - tau)
    j = 2.0
    while abs(term) * (a + 2.0 * j) > 1e-17 * abs(total):
        total += term * (a + 2.0 * j - 1.0)
        term *= -(a + j - 1.0) / (j + 1.0) * exp(-v - j * tau)
        j += 1.0
    return log_rising(1.0, a) + log(total) + (a - 0.5) * log(tau) - decay(m, tau, psi)


def log_weight(m: Double, tau: Double, psi: Double, table: Array) -> Double:
    if in_table(m, tau, psi):
        value, _slope, _curvature = read_table(m, tau, psi, table)
        return value
    return sum_series(m, tau, psi)


def bounding_line(
    m: Double, least: Double, tau: Double, psi: Double, table: Array
) -> tuple[Double, Double, Double, Double]:
    """A line on or above `log_weight` at every count from `least` on, and closest to it near the real number m.

    Returns where it touches, its value there, its slope, and the rate at which that slope changes with m.
    """
    if in_table(m, tau, psi):
        value, slope, curvature = read_table(m, tau, psi, table)
        return m, value, slope, curvature
    # The weights can fall so steeply here that only a line through a whole count comes close to them.
    anchor = floor(m + 0.5)
    value = 0.0
    before = 0.0
    after = 0.0
    for side in range(-1 if anchor > least else 0, 2):
        before, value, after = value, after, sum_series(anchor + float64(side), tau, psi)
    if anchor <= least:
        return anchor, value, after - value, 0.0
    drop = min((value - before) - (after - value), STEEPEST)
    return anchor, value, value - before - drop * (m - anchor + 0.5), -drop


def growth(slope: Double, tau: Double) -> Double:
    """The factor z for which a line of this slope is W_m ∝ zᵐ."""
    return exp(slope) / (tau * tau)
