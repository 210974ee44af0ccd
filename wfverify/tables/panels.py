"""Polynomial panels of the evidence, built from its series for each time panel when it is first needed.

`kernels.panels` describes their layout. G has only negative zeros in x, so a few terms reach rounding error on an
octave of x, and from 0 to a point where μ ≤ ¼.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from wfverify.kernels.panels import CELLS, PER_OCTAVE, time_change
from wfverify.tables.bands import choose_bands
from wfverify.tables.evidence import sum_series
from wfverify.tables.lineage_law import Floats
from wfverify.tables.polynomials import interpolate
from wfverify.tables.weights import horizon, panel_times, time_panel

CACHED_PROCESSES = 8


@dataclass(frozen=True)
class PanelSize:
    terms: int
    time_terms: int
    negligible: float
    band_tolerance: float


PRECISIONS = {np.dtype(np.float32): PanelSize(8, 8, 1e-9, 1e-7), np.dtype(np.float64): PanelSize(12, 14, 1e-18, 2e-15)}


@dataclass(frozen=True)
class Panels:
    """All that a back end reads. The arrays never change; a larger table replaces this one."""

    psi: float
    horizon: float
    nodes: int
    constants: dict[str, int]
    letters: tuple[NDArray, ...]
    """Each letter's first node, count of nodes, position in their band, and 1/α."""
    starts: Floats
    """The time at which each time panel starts, or 0 until it is built."""
    rows: NDArray[np.int64]
    """Each time panel's offset in the table, and its lowest octave."""
    table: Floats
    most_blocks: int = 0
    """In any layer."""


class PanelStore:
    """The panels of one process in one precision. `copies` is 0 on the simplex."""

    def __init__(self, psi: float, alpha: Floats, copies: int, dtype: np.dtype) -> None:
        self._psi, self._copies, self._horizon = float(psi), copies, horizon(psi, alpha.min())
        self._precision = precision = PRECISIONS[dtype]
        self._bands = bands = choose_bands(alpha, precision.band_tolerance)
        self.banded = bands.usual > 0
        self._functions = 3 if self.banded else 2
        constants = {"TERMS": precision.terms, "TIME_TERMS": precision.time_terms, "BAND": bands.usual}
        constants["BLOCK"] = precision.terms * self._functions
        by_letter = (bands.firsts, bands.counts, bands.positions.astype(dtype), (1 / alpha).astype(dtype))
        letters = tuple(np.resize(each, len(alpha) + CELLS) for each in by_letter)
        count = self._row(self._horizon, 1e-9) + 1
        nothing = (np.zeros(count), np.zeros(2 * count, np.int64), np.empty(0, dtype))
        self._panels = Panels(self._psi, self._horizon, len(bands.nodes), constants, letters, *nothing)

    def _row(self, tau: float, margin: float) -> int:
        return int(time_change(min(tau, self._horizon), self._psi) + margin)

    def covering(self, shortest: float, longest: float) -> Panels:
        """Panels for every time in the range, and a little beyond, since a kernel may round the other way."""
        panels = self._panels
        first, last = self._row(shortest, -1e-9), self._row(longest, 1e-9)
        if panels.starts[first : last + 1].all():
            return panels
        starts, rows, pieces = panels.starts.copy(), panels.rows.copy(), [panels.table]
        for row in range(first, last + 1):
            if not starts[row]:
                starts[row], lowest = time_panel(self._psi, row, 0).start, self._lowest(row)
                rows[2 * row : 2 * row + 2] = sum(map(len, pieces)), lowest
                pieces.append(self._build(row, lowest).astype(panels.table.dtype).ravel())
        most_blocks = (int(rows[1::2].max()) + 1) * panels.nodes
        panels = replace(panels, starts=starts, rows=rows, table=np.concatenate(pieces), most_blocks=most_blocks)
        self._panels = panels
        return panels

    def _lowest(self, row: int) -> int:
        """The octave that reaches to 0. On the simplex μ ≤ x ψ q₁/(α q₀); among copies, no x that is read is so low."""
        if self._copies:
            return math.ceil(math.log2((self._psi + self._copies) / min(self._bands.nodes.min(), 1)) + 1e-3)
        log_ratio = np.polynomial.polynomial.polyval(-1, time_panel(self._psi, row, 0).powers[1, :, 0])
        return max(math.ceil(log_ratio * PER_OCTAVE + math.log2(4 / self._bands.nodes.min())), 0)

    def _build(self, row: int, lowest: int) -> Floats:
        precision, bands = self._precision, self._bands
        nodes = chebyshev.chebpts1(precision.terms)
        if self._panels.table.dtype == np.float64:
            scaled = np.exp2((nodes - 1) / 2)
            positions = 1 + 2 * PER_OCTAVE * np.log(scaled)
        else:
            scaled, positions = (nodes + 3) / 4, nodes
        x = np.c_[np.outer(scaled, 0.5 ** np.arange(lowest)), (nodes + 1) / 2 * 0.5**lowest]
        times, time_positions = panel_times(self._psi, row, precision.time_terms)
        found = sum_series(self._psi, self._copies, times, np.append(x, 1), bands.nodes, precision.negligible)

        # The axes become x's power, time, octave, node, function; and then x's power goes last but one.
        values = found[: self._functions, :, :-1].reshape(-1, len(times), *x.shape, len(bands.nodes))
        values[1, :, :, -1] /= ((nodes + 1) / 2)[:, None]
        values = values.transpose(2, 1, 3, 4, 0)
        values = np.concatenate([interpolate(values[:, :, :-1], positions), interpolate(values[:, :, -1:])], axis=2)
        values = interpolate(np.moveaxis(values, 0, -2), time_positions)
        # At short times log G is far smaller at x = 1 than over the top octave, whose rounding is taken out there.
        top, at_one = values[:, 0, :, :, 0], interpolate(found[0, :, -1], time_positions)
        top[..., 0] = np.where(abs(at_one[0]) < top[0, :, 1] / 10, at_one - top[..., :0:-1].sum(-1), top[..., 0])
        for span, band_positions in bands.spans:
            band = np.moveaxis(values[:, :, span], 2, 0)
            band[...] = interpolate(band, band_positions)
        blocks = values.shape[:3]
        pairs = values[..., :2].reshape(*blocks, -1, 4, 2).swapaxes(-1, -2)
        return np.concatenate([pairs.reshape(*blocks, -1), values[..., 2:].reshape(*blocks, -1)], axis=-1)


@functools.lru_cache(maxsize=CACHED_PROCESSES)
def panel_store(psi: float, alpha: bytes, copies: int, dtype: np.dtype) -> PanelStore:
    return PanelStore(psi, np.frombuffer(alpha), copies, dtype)
