"""Paths that were logged in long format, with a row for each replicate and time."""

from collections.abc import Sequence

import numpy as np

_SAME_TIME = 1e-6  # Relative. It allows for a time that was summed from steps, or printed to seven digits.


def to_paths(
    draws: np.ndarray,
    times: np.ndarray,
    paths: np.ndarray | None,
    labels: Sequence[str],
    wanted: Sequence[float],
    fixed_at: int | None,
) -> np.ndarray:
    """One row for each path, with its draws at the `wanted` times side by side.

    `paths` numbers each row's path, as an index into `labels`. Without it, a path ends where the time stops rising.
    Unless `fixed_at` is None, a path whose log ends on fixation stays there: at that count, or at the frequency 1.
    """
    if np.isnan(times[np.isfinite(draws).any(axis=1)]).any():
        raise ValueError("a row of draws has no time")
    timed = ~np.isnan(times)  # Empty rows may part the paths.
    draws, times = draws[timed], times[timed]
    numbers = np.cumsum(np.diff(times, prepend=np.inf) <= 0) - 1 if paths is None else paths[timed].astype(int)
    order = np.lexsort((times, numbers))
    draws, times, numbers = draws[order], times[order], numbers[order]

    def name(row: int) -> str:
        if paths is None:
            return f"path {numbers[row] + 1} (no column names the replicate)"
        return f"replicate {labels[numbers[row]]!r:.40}"

    if (repeated := np.flatnonzero((np.diff(numbers) == 0) & (np.diff(times) == 0))).size:
        raise ValueError(f"{name(repeated[0])} has two rows at the time {times[repeated[0]]:g}")
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    lasts = np.r_[firsts[1:], len(numbers)] - 1
    vertex = [] if fixed_at is None else [0, fixed_at if (draws > 1).any() else 1]
    ended = np.isin(draws[lasts], vertex).all(axis=1)
    columns = []
    for time in wanted:
        # Each path's last row at or before this time.
        rows = firsts + np.add.reduceat(times <= time * (1 + _SAME_TIME), firsts, dtype=int) - 1
        found = (rows >= firsts) & ((times[rows] >= time * (1 - _SAME_TIME)) | ((rows == lasts) & ended))
        if not found.all():
            first, last = firsts[~found][0], lasts[~found][0]
            raise ValueError(
                f"its rows are at several times, but {name(first)} has none at {time:g}: "
                f"its times run from {times[first]:g} to {times[last]:g}"
            )
        columns.append(draws[rows])
    return np.hstack(columns)
