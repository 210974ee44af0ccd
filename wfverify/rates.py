"""Ready rate matrices, and the passage between a rate matrix and an embedding. `L[i, j]` is the rate from i to j."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wfverify.processes.shared import inputs
from wfverify.processes.shared.rate_matrix import MOST_LETTERS, MOST_REDRAWN_LETTERS, Arrivals, RateMatrix

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
"""The order of the letters of `blosum62`."""
# The background frequencies of BLOSUM62 (Henikoff and Henikoff, 1992), in thousandths.
BLOSUM62_BACKGROUND = (74, 52, 45, 54, 25, 34, 54, 74, 26, 68, 99, 58, 25, 47, 39, 57, 51, 13, 32, 73)
# Rates and eigenvalues this close, relatively, count as equal: a matrix built in float32 is no better.
SAME = 1e-6


def towards(pi: ArrayLike) -> np.ndarray | Arrivals:
    """At rate 1, the letter is drawn afresh from the frequencies `pi`.

    Parameters
    ----------
    pi : array of shape (C,)
        Up to 262,144 frequencies that sum to 1.

    Returns
    -------
    array of shape (C, C)
        Past 1,024 letters it is `Arrivals`, which `Discrete` takes in place of a matrix.

    Examples
    --------
    >>> towards([0.75, 0.25])
    array([[-0.25,  0.25],
           [ 0.75, -0.75]])
    """
    law = inputs.frequencies(pi, MOST_REDRAWN_LETTERS)
    return law - np.eye(len(law)) if len(law) <= MOST_LETTERS else Arrivals(law)


def uniform(letters: int) -> np.ndarray | Arrivals:
    """At rate 1, the letter is drawn afresh, all letters being equally likely.

    Parameters
    ----------
    letters : int
        C, up to 262,144.

    Returns
    -------
    array of shape (C, C), or `Arrivals` as for `towards`

    Examples
    --------
    >>> uniform(50_257).shape
    (50257, 50257)
    """
    letters = inputs.whole_number("letters", letters, 2, MOST_REDRAWN_LETTERS)
    return towards(np.full(letters, 1 / letters))


def absorbing(letters: int) -> np.ndarray | Arrivals:
    """At rate 1, the letter turns into a mask, which is the extra state numbered `letters`.

    Parameters
    ----------
    letters : int
        C, up to 262,144.

    Returns
    -------
    array of shape (C + 1, C + 1), or `Arrivals` as for `towards`

    Examples
    --------
    >>> absorbing(2)[0]
    array([-1.,  0.,  1.])
    """
    letters = inputs.whole_number("letters", letters, 2, MOST_REDRAWN_LETTERS)
    mask = np.r_[np.zeros(letters), 1.0]
    return mask - np.eye(letters + 1) if letters <= MOST_LETTERS else Arrivals(mask)


def blosum62() -> np.ndarray:
    """At rate 1, an amino acid is replaced as in BLOSUM62's aligned pairs.

    Returns
    -------
    array of shape (20, 20)
        Letters follow `AMINO_ACIDS`.

    Examples
    --------
    >>> AMINO_ACIDS[blosum62()[AMINO_ACIDS.index("I")].argmax()]
    'V'
    """
    from Bio.Align import substitution_matrices

    scores = np.array(substitution_matrices.load("BLOSUM62").select(AMINO_ACIDS))
    pairs = np.array(BLOSUM62_BACKGROUND) * 2 ** (scores / 2)
    return pairs / pairs.sum(axis=1, keepdims=True) - np.eye(len(pairs))


@dataclass(frozen=True)
class SlowModes:
    """The part of a rate matrix that is left when many copies have mutated for a long time."""

    embedding: np.ndarray
    """Shape (C, d). Under the stationary law it has mean 0 and covariance I; any rotation of it serves as well."""
    stationary: np.ndarray
    rate: float
    """γ, the slowest rate of decay."""
    next_rate: float
    """γ₂, or inf if there is none. The limit is reached slowly when this is under 2γ."""

    def time(self, tau: ArrayLike, copies: int) -> np.ndarray:
        """The time of `MutationOnly` that matches the Gaussian's time `tau`."""
        return np.log1p(copies * np.expm1(2 * np.asarray(tau))) / (2 * self.rate)

    def speed(self, tau: ArrayLike, copies: int) -> np.ndarray:
        """The derivative of `time`, which turns one loss rate into the other."""
        return copies / (self.rate * (copies + (1 - copies) * np.exp(-2 * np.asarray(tau))))

    def rescale(self, counts: ArrayLike, tau: ArrayLike) -> np.ndarray:
        """Counts at `time(tau, copies)` as a state of the Gaussian at `tau`."""
        counts = np.asarray(counts)
        scale = np.sqrt(-np.expm1(-2 * np.asarray(tau)) / counts.sum(axis=-1))
        return scale[..., None] * (counts @ self.embedding)


def slow_modes(rate_matrix: ArrayLike) -> SlowModes:
    """The embedding that a reversible rate matrix implies.

    Parameters
    ----------
    rate_matrix : array of shape (C, C)
        Reversible, and with a path from every state to every other.

    Returns
    -------
    SlowModes

    Examples
    --------
    >>> slow_modes(uniform(4)).embedding.shape
    (4, 3)
    """
    rates = RateMatrix(inputs.parameter("rate_matrix", rate_matrix))
    if not rates.irreducible:
        raise ValueError(
            f"rate_matrix has no Gaussian limit: from state {rates.closed_classes[0][0]} some states cannot be "
            "reached (as from a mask), so the counts do not fluctuate around frequencies that are all positive"
        )
    flow = rates.stationary[:, None] * rates.jumps
    uneven = ~np.isclose(flow, flow.T, rtol=10 * SAME, atol=0)
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise ValueError(
            f"rate_matrix has no Gaussian limit: it is not reversible. At equilibrium the flow from {i} to {j} is "
            f"{flow[i, j]:.6g} and the flow back is {flow[j, i]:.6g}"
        )
    decays, vectors = np.linalg.eigh(-np.sqrt(rates.jumps * rates.jumps.T) - np.diag(np.diag(rates.matrix)))
    if decays[1] < 1e-12 * decays[-1]:
        raise ValueError("rate_matrix has no Gaussian limit in float64: its slowest decay is lost beside its fastest")
    count = int(np.sum(decays[1:] <= decays[1] * (1 + SAME)))
    embedding = vectors[:, 1 : 1 + count] / np.sqrt(rates.stationary)[:, None]
    next_rate = float(decays[1 + count]) if 1 + count < rates.states else np.inf
    return SlowModes(_upright(embedding), rates.stationary, float(decays[1]), next_rate)


def _upright(embedding: np.ndarray) -> np.ndarray:
    """One fixed rotation, so that the embedding does not depend on the eigenvectors that LAPACK happens to pick."""
    probe = np.random.default_rng(0).standard_normal(embedding.shape)
    left, _, right = np.linalg.svd(embedding.T @ probe)
    return embedding @ left @ right


def from_embedding(embedding: ArrayLike, pi: ArrayLike | None = None) -> np.ndarray:
    """A reversible rate matrix with stationary law `pi` (by default uniform) whose slow modes are this embedding.

    Slow modes have mean 0 and covariance I under `pi`, so the embedding comes back up to an affine map. If it
    already has that mean and covariance, the map is a rotation.

    Parameters
    ----------
    embedding : array of shape (C, d)
    pi : array of shape (C,), optional

    Returns
    -------
    array of shape (C, C)

    Examples
    --------
    >>> slow_modes(from_embedding([[-1.0], [0.0], [1.0]])).embedding.shape
    (3, 1)
    """
    points = read_embedding(embedding)
    redraw = np.asarray(uniform(len(points)) if pi is None else towards(pi))
    law = redraw[0] + np.eye(len(redraw))[0]
    if len(law) != len(points) or law.min() <= 0:
        raise ValueError(f"pi must hold {len(points)} positive frequencies, one a letter; got {law}")
    basis, lengths, _ = np.linalg.svd(np.sqrt(law)[:, None] * (points - law @ points), full_matrices=False)
    white = basis[:, lengths > 1e-10 * lengths[0]] / np.sqrt(law)[:, None]
    likeness = white @ white.T
    # Redrawing decays every mode at rate 1. Slow the embedding's by as much as keeps all rates positive, up to half.
    slowing = min(0.5, -0.9 / likeness.min())
    return redraw + slowing * likeness * law


def embedding_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2 or not 2 <= shape[0] <= 65_536 or not shape[1]:
        raise ValueError(f"embedding must have shape (letters, dimensions) with 2 to 65,536 letters; got {shape}")
    return shape[0], shape[1]


def read_embedding(embedding: ArrayLike) -> np.ndarray:
    points = inputs.parameter("embedding", embedding)
    embedding_shape(points.shape)
    if not np.isfinite(points).all():
        raise ValueError(f"embedding must be finite; it holds {points[~np.isfinite(points)][0]}")
    if (points == points[0]).all():
        raise ValueError("embedding puts every letter at the same point, so the state says nothing about the letter")
    points.flags.writeable = False
    return points
