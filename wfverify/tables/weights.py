"""log q_m(τ) and its ratios for every m that a series can need, at any τ, from a few hundred values of the contour.

Both are smooth in τ and, for a real m, in m. A time panel holds them for each small m, and as a polynomial on each
octave of larger m, all as polynomials in the position within the panel.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray
from scipy import special

from wfverify.kernels.lineages import death_rate
from wfverify.kernels.panels import FIRST_TIME, time_change, time_position
from wfverify.tables.lineage_law import Floats, log_pmf_and_ratio
from wfverify.tables.polynomials import COUNT_NODES, interpolate

TIME_TERMS = 14
SINGLES = 32
KEPT = 256  # Values of m that a panel keeps spelled out, to save the many small products.
OCTAVE_TERMS = len(COUNT_NODES)
INTERVAL = 8192  # Values of m that one matrix product gives.
RAREST = 300  # Past m = RAREST/τ, a further lineage costs more than the smallest α can gain.
BATCH = 1 << 22  # Values of m in memory at once, over all times: 64 MiB.


def horizon(psi: float, least_alpha: float) -> float:
    """The time after which G − 1 is its first term, (ψ + 1)(ψx/α − 1) e^{−ψτ/2}, to the last digit."""
    return 2 / psi * (38 + math.log((psi + 2) ** 2 * max(psi / least_alpha, 1)))


def _time_at(psi: float, reading: Floats | float) -> Floats:
    """The inverse of `time_change`."""
    return 4 / psi * special.wrightomega(reading / 2 + math.log(psi * FIRST_TIME / 4))


def panel_start(psi: float, row: int) -> float:
    return float(_time_at(psi, row))


def panel_times(psi: float, row: int, terms: int) -> tuple[Floats, Floats]:
    """The times at Chebyshev's points of a panel, and the positions that they have once rounded."""
    times = _time_at(psi, row + (chebyshev.chebpts1(terms) + 1) / 2)
    return times, time_position(times, panel_start(psi, row), psi)


def _last_count(psi: float, tau: float) -> int:
    """No x or α makes a later term matter. For large τ, term m is at most 4ᵐ(ψ + m)²ᵐ e^{−λ_m τ} of term 1."""
    bound = math.ceil(2 / tau + 12 * math.sqrt(2 / (3 * tau)) + 16)
    for m in range(2, min(bound, SINGLES)):
        if (death_rate(m, psi) - psi / 2) * tau - 2 * m * math.log(2 * (psi + m)) > 45:
            return m
    return bound


@functools.lru_cache(maxsize=32)
def _octave_powers(length: int, first: int) -> Floats:
    return polynomial.polyvander(np.arange(first, min(first + INTERVAL, length)) * (2 / length) - 1, OCTAVE_TERMS - 1).T


def _spell_out(series: Floats, singles: int, out: Floats) -> None:
    """Fill the last axis of `out` from that of `series`, which holds so many single values and then the octaves."""
    out[..., :singles] = series[..., :singles]
    length = singles
    while length < out.shape[-1]:
        powers, series = series[..., singles : singles + OCTAVE_TERMS], series[..., OCTAVE_TERMS:]
        for first in range(0, min(length, out.shape[-1] - length), INTERVAL):
            part = out[..., length + first : length + min(first + INTERVAL, length)]
            np.matmul(powers, _octave_powers(length, first)[:, : part.shape[-1]], part)
        length *= 2


@dataclass(frozen=True)
class TimePanel:
    start: float
    count: int
    """m runs from 0 to count − 1."""
    powers: Floats
    """For log q and the log ratio, and each power of the position: `KEPT` singles, then each octave's polynomial."""

    def expand(self, powers: Floats, out: Floats) -> None:
        """Fill `out`, of shape (2, times, count), from the powers 1, 2, … of each time's position."""
        # The largest term goes in last, so that the small ones are not rounded against it.
        _spell_out(powers @ self.powers[:, 1:] + self.powers[:, :1], KEPT, out)
        out[1, :, -1] = -np.inf


@functools.lru_cache(maxsize=1024)  # Each is under 128 KiB.
def time_panel(psi: float, row: int, rare: int) -> TimePanel:
    start = panel_start(psi, row)
    last = _last_count(psi, start) + min(rare, math.ceil(RAREST / start))
    singles = np.arange(min(SINGLES, last + 1))
    octaves = SINGLES * 2.0 ** np.arange((last // SINGLES).bit_length())
    counts = np.r_[singles, np.outer((COUNT_NODES + 3) / 2, octaves).ravel()]
    times, positions = panel_times(psi, row, TIME_TERMS)
    values = np.stack(log_pmf_and_ratio(counts[:, None], times, psi), axis=1)
    pieces = interpolate(values[len(singles) :].reshape(OCTAVE_TERMS, len(octaves), 2, TIME_TERMS), COUNT_NODES)
    values[len(singles) :] = pieces.swapaxes(0, 1).reshape(-1, 2, TIME_TERMS)
    powers, kept = interpolate(values.T, positions).swapaxes(0, 1), np.empty((2, TIME_TERMS, min(KEPT, last + 1)))
    _spell_out(powers, SINGLES, kept)
    later = SINGLES + OCTAVE_TERMS * np.count_nonzero(octaves < KEPT)
    return TimePanel(start, last + 1, np.concatenate([kept, powers[..., later:]], axis=-1))


@dataclass(frozen=True)
class LineageWeights:
    """For times number `first` and on, each from its offset: log q_m, and (ψ + m) q_{m+1}/q_m."""

    first: int
    offsets: NDArray[np.int64]
    log_laws: Floats
    ratios: Floats


def weights(psi: float, times: Floats, rare: int = 0) -> Iterator[LineageWeights]:
    """The weights at ascending times, in batches.

    They reach as far as a start at a vertex needs. From an interior point each letter with α under 1 can keep a lineage
    more, since its first one weighs 1/α: `rare` is how many there are.
    """
    rows = time_change(times, psi).astype(int)
    first = 0
    while first < len(times):
        runs, size, stop = [], 0, first
        while stop < len(times):
            panel = time_panel(psi, int(rows[stop]), rare)
            length = min(int(rows.searchsorted(rows[stop], "right")) - stop, (BATCH - size) // panel.count)
            if length == 0:
                break
            runs.append((panel, length))
            size, stop = size + length * panel.count, stop + length
        starts, counts = np.repeat([(panel.start, panel.count) for panel, _ in runs], [n for _, n in runs], axis=0).T
        powers = np.vander(time_position(times[first:stop], starts, psi), TIME_TERMS, increasing=True)[:, 1:]
        offsets, both = np.append(0, counts.cumsum()).astype(np.int64), np.empty((2, size))
        at = 0
        for panel, length in runs:
            panel.expand(powers[at : at + length], both[:, offsets[at] : offsets[at + length]].reshape(2, length, -1))
            at += length
        yield LineageWeights(first, offsets, both[0], np.exp(both[1], both[1]))
        first = stop
