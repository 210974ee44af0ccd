"""Markov models of order 0 and 2, counted on the training letters, to hold an ELBO against."""

import numpy as np

from wfverify.train.sequences import ALPHABETS, Sequences

MOST_LETTERS = 2**24
"""Of larger data, an evenly spaced part of this size is counted."""
STRENGTHS = np.geomspace(0.25, 1e5, 40)


def count_triples(data: Sequences, length: int) -> np.ndarray:
    windows = data.cut(length, most=max(MOST_LETTERS // min(length, data.sizes.max(initial=1)), 1))
    return triples(windows.rows(), len(ALPHABETS[data.alphabet]))


def triples(rows: np.ndarray, letters: int) -> np.ndarray:
    """Counts of each known letter after each two, shape (C + 1, C + 1, C). Index C is an unknown or absent letter."""
    size, block = letters + 1, max(2**18 // max(rows.shape[1], 1), 1)
    counts = np.zeros(size**3, np.int64)
    for first in range(0, len(rows), block):
        padded = np.pad(np.minimum(rows[first : first + block], letters), [(0, 0), (2, 0)], constant_values=letters)
        cells = (padded[:, :-2].astype(np.int64) * size + padded[:, 1:-1]) * size + padded[:, 2:]
        counts += np.bincount(cells.ravel(), minlength=size**3)
    return counts.reshape(size, size, size)[..., :letters].copy()


def fit(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next letter's law at order 0, shape (C,), and at order 2, laid out as `triples`."""
    order_0 = _shrink(counts.sum(axis=(0, 1)), np.full(counts.shape[-1], 1 / counts.shape[-1]))
    order_1 = _shrink(counts.sum(axis=0)[:-1], order_0)
    order_2 = np.empty(counts.shape)
    order_2[:-1, :-1], order_2[-1, :-1], order_2[:, -1] = _shrink(counts[:-1, :-1], order_1), order_1, order_0
    return order_0, order_2


def _shrink(counts: np.ndarray, lower_order: np.ndarray) -> np.ndarray:
    """Dirichlet smoothing towards the lower order, with the strength of the best leave-one-out likelihood."""
    totals = counts.sum(axis=-1, keepdims=True)

    def leave_one_out(strength: float) -> float:
        probabilities = (np.maximum(counts - 1, 0) + strength * lower_order) / (np.maximum(totals - 1, 0) + strength)
        return float(np.sum(counts * np.log(probabilities)))

    strength = max(STRENGTHS, key=leave_one_out)
    return (counts + strength * lower_order) / (totals + strength)
