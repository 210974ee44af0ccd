"""A twin is a process in arbitrary precision. All five share this: the public calls, and the loss of a jump."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import ArrayLike

from wfverify.reference.balls import log, to_balls, to_digits


class Twin(ABC):
    """A process's evidence, loss and prior KL in arbitrary precision. `twin_of` makes one.

    Arguments broadcast as the process's own do, and τ is positive and finite. A result is an `mpmath.mpf`, or an
    object array of them.
    """

    letters: int
    digits: int
    state_axis = "(s)"

    @abstractmethod
    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        """p(state | letter), up to a factor."""

    @abstractmethod
    def _loss_rate(self, posterior: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb: ...

    @abstractmethod
    def _prior_kl(self, token: int, tau: float) -> arb: ...

    def log_evidence(self, state: ArrayLike, tau: ArrayLike) -> Any:
        """log p(state | letter) up to a constant in each row, within 10**-digits · `max(1, |value|)`.

        Parameters
        ----------
        state : shape (...) for `Discrete`, and else (..., width)
        tau : broadcasts against (...)

        Returns
        -------
        Shape (..., C). It is −inf for a letter that is ruled out.

        Examples
        --------
        >>> from wfverify import Discrete, rates, reference
        >>> reference.twin_of(Discrete(rates.absorbing(2))).log_evidence(0, 0.5).astype(float)
        array([-0.5, -inf])
        """

        def one(state: np.ndarray, tau: float) -> np.ndarray:
            return to_digits(lambda: list(map(log, self._likelihoods(state, float(tau)))), self.digits, floor=1)

        return _each(one, f"{self.state_axis},()->(c)", state, _times(tau))

    def loss_rate(self, logits: ArrayLike, tokens: ArrayLike, state: ArrayLike, tau: ArrayLike) -> Any:
        """The ELBO's loss per unit of τ, within 10**-digits · `max(10**-digits, |value|)`.

        Parameters
        ----------
        logits : shape (..., C)
        tokens : integers, shape (...)
        state, tau
            As for `log_evidence`.

        Returns
        -------
        Shape (...).

        Examples
        --------
        >>> from wfverify import Discrete, rates, reference
        >>> twin = reference.twin_of(Discrete(rates.absorbing(2)))
        >>> round(float(twin.loss_rate([0.0, 0.0], 0, 2, math.log(2))), 6)
        0.693147
        """

        def loss(logits: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb:
            likelihoods = self._likelihoods(state, tau)
            if likelihoods[token].is_zero():
                raise ValueError(f"state cannot come from the letter {token}")
            weights = np.exp(to_balls(logits)) * likelihoods
            if all(weight.is_zero() for weight in weights):
                raise ValueError("logits and state together rule out every letter")
            return self._loss_rate(weights / weights.sum(), token, state, tau)

        def one(logits: np.ndarray, token: int, state: np.ndarray, tau: float) -> Any:
            return self._small(lambda: loss(logits, int(token), state, float(tau)))

        logits = np.asarray(logits, float)
        if logits.shape[-1:] != (self.letters,) or not (logits < math.inf).all():
            raise ValueError(f"logits must have {self.letters} letters on their last axis, and hold no NaN or +inf")
        return _each(one, f"(c),(),{self.state_axis},()->()", logits, self._tokens(tokens), state, _times(tau))

    def prior_kl(self, tokens: ArrayLike, tau: ArrayLike) -> Any:
        """The KL divergence from the state's law at τ to the prior, within 10**-digits · `max(10**-digits, |value|)`.

        Parameters
        ----------
        tokens : integers, shape (...)
        tau : broadcasts against (...)

        Returns
        -------
        Shape (...).

        Examples
        --------
        >>> from wfverify import WrightFisher, reference
        >>> round(float(reference.twin_of(WrightFisher(4.0, [0.5, 0.5])).prior_kl(0, 1.0)), 6)
        0.046404
        """

        @cache
        def one(token: int, tau: float) -> Any:
            return self._small(lambda: self._prior_kl(int(token), float(tau)))

        return _each(one, None, self._tokens(tokens), _times(tau))

    def _small(self, compute: Callable[[], arb]) -> Any:
        """A loss may be exactly 0, which has no significant digits."""
        return to_digits(compute, self.digits, floor=10.0 ** -min(self.digits, 300))

    def _tokens(self, tokens: ArrayLike) -> np.ndarray:
        return whole_numbers("tokens", tokens, self.letters - 1)


def jump_loss(jumps: Iterable[tuple[arb, arb, arb]]) -> arb:
    """Σ rate · (r log(r/r̂) − r + r̂) over jumps (rate, r, r̂), with true ratio r and predicted ratio r̂."""
    total = arb(0)
    for rate, true, predicted in jumps:
        if rate.is_zero() or true.is_zero():
            total += rate * predicted
        elif predicted.is_zero():
            return arb.pos_inf()
        else:
            total += rate * (true * (true / predicted).log() - true + predicted)
    return total


def whole_numbers(name: str, values: ArrayLike, most: int) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "iu" or not ((values >= 0) & (values <= most)).all():
        raise ValueError(f"{name} must be integers from 0 to {most}, got {np.array2string(values, threshold=8)}")
    return values


def read_counts(state: ArrayLike, width: int, copies: int) -> list[int]:
    counts = whole_numbers("state", state, copies)
    if counts.shape != (width,) or counts.sum() != copies:
        raise ValueError(
            f"state must be {width} counts that sum to {copies}, got {counts.size} with sum {counts.sum()}"
        )
    return counts.tolist()


def _times(tau: ArrayLike) -> np.ndarray:
    times = np.asarray(tau, float)
    if not (good := (times > 0) & (times < math.inf)).all():
        raise ValueError(f"tau must be positive and finite, got {times[~good][0]}")
    return times


def _each(function: Callable[..., Any], signature: str | None, *arrays: ArrayLike) -> Any:
    with np.errstate(all="ignore"):
        return np.vectorize(function, [object], signature=signature)(*arrays)[()]
