"""A source of sequences whose likelihood and Bayes-exact predictor are known."""

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends.device import waiting
from wfverify.backends.libraries import library_of
from wfverify.backends.placement import locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.processes.observation import precision, read_mask
from wfverify.processes.shared import inputs
from wfverify.processes.shared.rate_matrix import RateMatrix

# Added to the features, so that evidence which the chain cannot explain gives finite messages.
FLOOR = 1e-150


class MarkovChain:
    """A first-order chain, whose likelihood and exact predictor are known.

    Parameters
    ----------
    transition : shape (C, C)
        `transition[i, j]` is the probability that letter j follows letter i.
    initial : shape (C,), optional
        The first letter's law. By default the chain starts in equilibrium.

    Examples
    --------
    >>> MarkovChain([[0.9, 0.1], [0.3, 0.7]]).initial.round(2).tolist()
    [0.75, 0.25]
    """

    def __init__(self, transition: ArrayLike, initial: ArrayLike | None = None) -> None:
        matrix = np.asarray(transition, dtype=np.float64)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"transition must be a square matrix; got shape {matrix.shape}")
        self.transition = _laws("each row of transition", matrix)
        self.letters = len(matrix)
        if initial is None:
            jumps = self.transition - np.diag(np.diag(self.transition))
            rates = RateMatrix(jumps - np.diag(jumps.sum(axis=1)))
            if not rates.irreducible:
                raise ValueError(
                    "initial must be given, since transition does not lead from every letter to every other"
                )
            initial = rates.stationary
        self.initial = _laws("initial", np.asarray(initial, dtype=np.float64))
        if self.initial.shape != (self.letters,):
            raise ValueError(f"initial must have {self.letters} letters; got shape {self.initial.shape}")

    def sample(self, shape: tuple[int, int], *, rng: Rng = None) -> np.ndarray:
        """Draw sequences.

        Parameters
        ----------
        shape : (sequences, length)
        rng : Generator, seed or None

        Returns
        -------
        Integer NumPy array of that shape.

        Examples
        --------
        >>> MarkovChain([[0, 1], [1, 0]], initial=[1, 0]).sample((1, 4)).tolist()
        [[0, 1, 0, 1]]
        """
        sequences, length = inputs.common_shape(shape)
        rng = np.random.default_rng(library_of(rng).seed(rng))
        # The last row stands for the position before the first.
        below = np.cumsum(np.vstack([self.transition, self.initial]), axis=1)
        below /= below[:, -1:]
        tokens = np.empty((sequences, length), np.int64)
        current = np.full(sequences, self.letters)
        for position in range(length):
            tokens[:, position] = current = (rng.random((sequences, 1)) >= below[current]).sum(axis=1)
        return tokens

    def negative_log_likelihood(self, tokens: Numbers, mask: Numbers | None = None) -> float:
        """The exact value that an ELBO bounds.

        Parameters
        ----------
        tokens : integer array, shape (sequences, length)
        mask : boolean or 0/1 array of that shape, optional
            Letters where it is False are unknown: they are summed out, and not counted.

        Returns
        -------
        float
            In nats a letter.

        Examples
        --------
        >>> round(MarkovChain([[0.5, 0.5], [0.5, 0.5]]).negative_log_likelihood([[0, 1, 1]]), 4)
        0.6931
        """
        with waiting(True), locate(tokens, mask) as device:
            tokens = device.take(tokens)
            known = device.xp.ones(tokens.shape, bool) if mask is None else read_mask(device, mask, tokens.shape)
            tokens = device.host(inputs.letters(device, device.xp.where(known, tokens, 0), self.letters))
            known = device.host(known)
        if tokens.ndim != 2 or not known.any():
            raise ValueError(f"tokens must have shape (sequences, length) and hold a letter; got {tokens.shape}")
        rows, total = np.arange(len(tokens)), 0.0
        law = np.tile(self.initial, (len(tokens), 1))
        for letter, seen in zip(tokens.T, known.T, strict=True):
            with np.errstate(divide="ignore"):
                total -= np.log(law[rows, letter][seen]).sum()
            law = np.where(seen[:, None], self.transition[letter], law @ self.transition)
        return float(total / known.sum())

    def predict(self, features: Numbers) -> SameKind:
        """The exact predictor: at each position, the letter's log-probability given the evidence at all the others.

        Parameters
        ----------
        features : shape (sequences, length, C)
            `softmax(evidence)`.

        Returns
        -------
        Logits of that shape and kind, up to a constant at each position.

        Examples
        --------
        >>> logits = MarkovChain([[0.9, 0.1], [0.3, 0.7]]).predict([[[1.0, 0.0], [0.5, 0.5]]])
        >>> np.exp(logits[0, 1]).round(2).tolist()
        [0.9, 0.1]
        """
        with locate(features) as device:
            xp, features = device.xp, device.take(features)
            if features.ndim != 3 or features.shape[-1] != self.letters:
                raise ValueError(f"features must have shape (sequences, length, {self.letters}); got {features.shape}")
            # The forward and backward messages advance together, with sequences on the last axis, where NumPy is quick.
            local = features.transpose(1, 2, 0).astype(np.float64) + FLOOR
            local = xp.stack([local, local[::-1]], axis=1)
            steps = device.take(np.stack([self.transition.T, self.transition]))
            messages = xp.empty(local.shape)
            messages[:1] = device.take(np.stack([self.initial, np.ones(self.letters)]))[..., None]
            for position in range(len(local) - 1):
                message = steps @ (messages[position] * local[position])
                xp.divide(message, message.sum(axis=1, keepdims=True), out=messages[position + 1])
            with np.errstate(divide="ignore"):
                logits = xp.log(messages[:, 0] * messages[::-1, 1]).transpose(2, 0, 1)
            return device.give(device.take(logits, precision(None, features)))


def _laws(name: str, values: np.ndarray) -> np.ndarray:
    good = (values >= 0).all(axis=-1) & (np.abs(values.sum(axis=-1) - 1) <= inputs.SUM_TOLERANCE)
    if not good.all():
        raise inputs.refuse(name, "be non-negative and sum to 1", values, good)
    return values / values.sum(axis=-1, keepdims=True)
