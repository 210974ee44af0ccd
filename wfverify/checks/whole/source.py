"""A Markov source over a vocabulary of any size, whose exact predictor costs a few numbers a position.

The letters fall into at most four classes. The classes follow a Markov chain, and within its class a letter follows
Zipf's law. So every law of a letter, given any evidence at other positions, is known from a law of its class.
"""

import numpy as np

from wfverify.markov import MarkovChain

NEVER = -1e4
"""The logit of what is no letter. It is finite, so that 0 times it is 0."""
# The chain is asymmetric, so that reading a neighbour's logits or the reversed row is a large error.
_MOVES, _FAVOUR = np.array([0.25, 0.55, 0.13, 0.07]), np.array([1.3, 1.0, 0.8, 0.6])


class Source:
    """Of these ids, among `width` logits."""

    def __init__(self, letters: np.ndarray, width: int) -> None:
        self.letters, self.width, classes = letters, width, min(len(letters), len(_MOVES))
        steps = np.arange(classes)
        moves = _MOVES[(steps - steps[:, None]) % classes] * _FAVOUR[:classes]
        self.chain = MarkovChain(moves / moves.sum(axis=1, keepdims=True), _FAVOUR[:classes] / _FAVOUR[:classes].sum())

        # Shuffled, so that an id which is off by one is quite another letter.
        places = np.random.default_rng(0).permutation(len(letters))
        self.shares = np.zeros((width, classes))
        """The probability of each id, given each class."""
        self.shares[letters, places % classes] = 1 / (1 + places // classes)
        self.shares /= self.shares.sum(axis=0)
        self.classes, self.share = self.shares.argmax(axis=1), self.shares.max(axis=1)
        self._log_share = np.log(self.share, out=np.full(width, NEVER), where=self.share > 0).astype(np.float32)
        self._below = self.shares.cumsum(axis=0) - self.shares
        self._rising = np.sort(self.shares, axis=0)

    def holds(self, tokens: np.ndarray) -> np.ndarray:
        """Whether each is one of its letters."""
        return (tokens >= 0) & (tokens < self.width) & (self.share[tokens.clip(0, self.width - 1)] > 0)

    def sample(self, rows: int, length: int, rng: np.random.Generator) -> np.ndarray:
        classes = self.chain.sample((rows, length), rng=rng)
        # Class c's cumulative shares run from c to c + 1, so one search serves all.
        edges = (self._below + np.arange(self.chain.letters)).T.ravel()
        return (np.searchsorted(edges, classes + rng.random(classes.shape) * (1 - 1e-9), side="right") - 1) % self.width

    def given_earlier(self, tokens: np.ndarray) -> np.ndarray:
        """The law of each position's class, given the letters before it."""
        laws = self.chain.transition[self.classes[np.roll(tokens, 1, axis=1)]]
        laws[:, 0] = self.chain.initial
        return laws

    def probability(self, laws: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return np.einsum("...c,...c->...", laws, self.shares[tokens])

    def logits(self, laws: np.ndarray) -> np.ndarray:
        """Log-probabilities of every id in float32, from laws of the class."""
        logits = np.log(laws).astype(np.float32).take(self.classes, axis=-1)
        logits += self._log_share
        return logits

    def ranks_by_id(self, laws: np.ndarray, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (laws * self._below[tokens]).sum(axis=-1) + rng.random(tokens.shape) * self.probability(laws, tokens)

    def likelier(self, laws: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many letters have more than this probability, and their total probability."""
        count, total = np.zeros(probability.shape, int), np.zeros(probability.shape)
        for rising, law in zip(self._rising.T, np.moveaxis(laws, -1, 0), strict=True):
            rarer = np.searchsorted(rising, probability / law, side="right")
            count += self.width - rarer
            total += law * (1 - np.r_[0, rising.cumsum()][rarer])
        return count, total

    def ranks_by_probability(self, laws: np.ndarray, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With the likeliest letter first. Letters that tie, up to rounding, share their ranks."""
        own = self.probability(laws, tokens)
        low, high = (self.likelier(laws, own * factor)[1] for factor in (1 + 1e-12, 1 - 1e-12))
        return low + rng.random(tokens.shape) * (high - low)
