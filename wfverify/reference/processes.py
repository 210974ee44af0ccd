"""The twins of the five processes. Each formula is for one position, on arrays of balls."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from wfverify.reference.balls import cached_by_precision, log, rounding, to_balls
from wfverify.reference.density import Density, simplex_points
from wfverify.reference.lineages import read_times
from wfverify.reference.mixture import Mixture
from wfverify.reference.moments import central_moments
from wfverify.reference.parameters import Parameters
from wfverify.reference.sums import smooth_sum, trapezoid
from wfverify.reference.transitions import MatrixExponential, ParentIndependentRates
from wfverify.reference.twin import Twin, jump_loss, read_counts, whole_numbers


def twin_of(process: Any, digits: int = 30) -> Twin:
    """The evidence, loss and prior KL of one of the five processes, in arbitrary precision.

    Parameters
    ----------
    process : Discrete, MutationOnly, Gaussian, Moran or WrightFisher
        Only the arguments that it was given are read.
    digits : int

    Returns
    -------
    Twin
        With `log_evidence`, `loss_rate` and `prior_kl`.

    Examples
    --------
    >>> from wfverify import Gaussian
    >>> twin_of(Gaussian([[-1.0], [1.0]])).log_evidence([0.75], math.log(2)).astype(float)
    array([-1.,  0.])
    """
    given = Parameters.of(process)
    return TWINS[given.kind](given, digits)


class MutationOnlyTwin(Twin):
    """The counts are Multinomial(ζ, row b of P), with P = exp(τL)."""

    def __init__(self, given: Parameters, digits: int) -> None:
        self.letters, self.states, self.copies, self.digits = given.letters, given.states, given.copies, digits
        general = given.arrivals is None
        kind: Callable[..., MatrixExponential | ParentIndependentRates] = (
            MatrixExponential if general else ParentIndependentRates
        )
        rates = given.rate_matrix if general else given.arrivals
        self._transitions = cached_by_precision(partial(kind, rates, self.letters), 8)

    def _occupied(self, state: np.ndarray) -> list[tuple[int, int]]:
        return [(current, count) for current, count in enumerate(read_counts(state, self.states, self.copies)) if count]

    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        probabilities = self._transitions(tau)
        return _over_largest(
            np.prod([probabilities.column(current) ** count for current, count in self._occupied(state)], axis=0)
        )

    def _loss_rate(self, posterior: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb:
        """A copy in state i came from j at the rate L[j, i], with the ratio P[b, j]/P[b, i]."""
        probabilities = self._transitions(tau)
        truth = probabilities.row(token)

        def jumps() -> Iterator[tuple[arb, arb, arb]]:
            for current, count in self._occupied(state):
                predicted = probabilities.push(_shares(posterior, probabilities.column(current)))
                every = zip(probabilities.into(current) * count, truth / truth[current], predicted, strict=True)
                yield from (jump for source, jump in enumerate(every) if source != current)

        return jump_loss(jumps())

    def _prior_kl(self, token: int, tau: float) -> arb:
        return self.copies * self._transitions(tau).prior_kl(token)


class DiscreteTwin(MutationOnlyTwin):
    state_axis = "()"

    def _occupied(self, state: np.ndarray) -> list[tuple[int, int]]:
        return [(int(whole_numbers("state", state, self.states - 1)), 1)]

    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        return self._transitions(tau).column(self._occupied(state)[0][0])


class GaussianTwin(Twin):
    """x = exp(−τ) emb(b) + √(1 − exp(−2τ)) Z."""

    def __init__(self, given: Parameters, digits: int) -> None:
        self.embedding, self.letters, self.digits = to_balls(given.embedding), given.letters, digits

    @staticmethod
    def _signal_and_variance(tau: float) -> tuple[arb, arb]:
        return arb(-tau).exp(), -(arb(-tau) * 2).expm1()

    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        if state.shape != self.embedding.shape[1:] or not np.isfinite(state).all():
            raise ValueError(f"state must be finite points of {self.embedding.shape[1]} dimensions, got {state}")
        signal, variance = self._signal_and_variance(tau)
        gaps = to_balls(state.astype(float)) - self.embedding * signal
        return _over_largest(np.exp((gaps * gaps).sum(axis=1) / (-2 * variance)))

    def _loss_rate(self, posterior: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb:
        signal, variance = self._signal_and_variance(tau)
        error = _residual(posterior, token) @ self.embedding * (signal / variance)
        return error @ error

    def _prior_kl(self, token: int, tau: float) -> arb:
        signal, variance = self._signal_and_variance(tau)
        mean = self.embedding[token] * signal
        return (mean @ mean + len(mean) * (variance - 1 - variance.log())) / 2


class ReproductionTwin(Twin):
    """The state tells of the start letter b only through its own coordinate, by a ratio to the stationary law."""

    def __init__(self, given: Parameters, digits: int) -> None:
        self.density, self.letters, self.digits = Density(given.psi, given.pi), given.letters, digits
        self.psi, self.alpha = self.density.psi, self.density.alpha.tolist()
        self._divergence_of = cached_by_precision(self._divergence, 1024)

    @abstractmethod
    def _divergence(self, a: float, tau: float) -> arb:
        """The prior KL of a letter with α = a."""

    def _prior_kl(self, token: int, tau: float) -> arb:
        return self._divergence_of(self.alpha[token], tau)

    def _mixture(self, tau: float) -> Mixture:
        return Mixture(float(read_times(tau, float(self.psi))), self.psi)


class MoranTwin(ReproductionTwin):
    """p(n | b) = DirichletMultinomial(n; α) · H(n_b)."""

    def __init__(self, given: Parameters, digits: int) -> None:
        super().__init__(given, digits)
        self.copies = given.copies
        self._ratio = cached_by_precision(lambda n, a, tau: self._mixture(tau).of_count(n, self.copies, arb(a)), 2**18)

    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        counts = read_counts(state, self.letters, self.copies)
        return np.array([self._ratio(n, a, tau) for n, a in zip(counts, self.alpha, strict=True)], object)

    def _loss_rate(self, posterior: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb:
        """One of letter i came from j. With no evidence, the rate times the ratio would be n_i (α_j + n_j)/2."""
        counts = state.tolist()

        def change(letter: int, by: int) -> arb:
            n, a = counts[letter], self.alpha[letter]
            return self._ratio(n + by, a, tau) / self._ratio(n, a, tau)

        def jumps() -> Iterator[tuple[arb, arb, arb]]:
            for i in np.flatnonzero(state).tolist():
                down = change(i, -1)
                for j in (*range(i), *range(i + 1, self.letters)):
                    up = change(j, 1)
                    true = down if token == i else up if token == j else arb(1)
                    predicted = 1 + posterior[i] * (down - 1) + posterior[j] * (up - 1)
                    yield (arb(self.alpha[j]) + counts[j]) * counts[i] / 2, true, predicted

        return jump_loss(jumps())

    def _divergence(self, a: float, tau: float) -> arb:
        own, rest, copies, mixture = arb(a), self.psi - a, self.copies, self._mixture(tau)

        def log_ways(base: arb, n: arb) -> arb:
            """log((base)_n / n!)"""
            return (base + n).lgamma() - base.lgamma() - (n + 1).lgamma()

        def term(n: arb) -> arb:
            stationary = (log_ways(own, n) + log_ways(rest, copies - n) - log_ways(self.psi, arb(copies))).exp()
            ratio = mixture.of_count(n, copies, own)
            return stationary * ratio * ratio.log()

        return smooth_sum(term, copies)


class WrightFisherTwin(ReproductionTwin):
    """p(x | b) = Dirichlet(x; α) · G(x_b)."""

    def __init__(self, given: Parameters, digits: int) -> None:
        super().__init__(given, digits)
        self._evidence = cached_by_precision(lambda x, a, tau: self._mixture(tau).from_vertex(arb(x), arb(a)), 2**18)

    def _values_and_slopes(self, state: np.ndarray, tau: float) -> np.ndarray:
        x = simplex_points("state", state, self.letters).tolist()
        return np.array([self._evidence(each, a, tau) for each, a in zip(x, self.alpha, strict=True)], object).T

    def _likelihoods(self, state: np.ndarray, tau: float) -> np.ndarray:
        return self._values_and_slopes(state, tau)[0]

    def _loss_rate(self, posterior: np.ndarray, token: int, state: np.ndarray, tau: float) -> arb:
        """Half the variance, under the frequencies x, of the score's error (e_b − posterior) G′/G."""
        x, (values, slopes) = to_balls(state.astype(float)), self._values_and_slopes(state, tau)
        error = _residual(posterior, token) * slopes / values
        error = error - x @ error
        return x @ (error * error) / 2

    def _divergence(self, a: float, tau: float) -> arb:
        """∫ Beta(x; a, ψ − a) G log G dx, in the logit of x, with a sinh substitution for tails as long as 1/α."""
        own, rest, mixture = arb(a), self.psi - a, self._mixture(tau)
        shares = [float(own / self.psi), float(rest / self.psi)]
        means, (variance,) = central_moments([(2, 0)], [1, 0], tau, psi=float(self.psi), pi=shares)
        centre, width = math.log(means[0] / means[1]), min(math.sqrt(variance) / math.prod(means), 1)
        log_beta = own.lgamma() + rest.lgamma() - self.psi.lgamma()

        def integrand(u: arb) -> arb:
            logit = centre + width * u.sinh()
            log_x, log_others = _log_expit(logit), _log_expit(-logit)
            ratio = mixture.from_vertex(log_x.exp() if log_x > -1e6 else arb(0), own)[0]
            return (own * log_x + rest * log_others - log_beta).exp() * ratio * log(ratio) * width * u.cosh()

        negligible = rounding() * min(a, float(rest), 1)
        return trapezoid(lambda u: integrand(arb(u)) + integrand(arb(-u)), rounding() * 2**32, negligible)


TWINS: dict[str, Callable[[Parameters, int], Twin]] = {
    "Discrete": DiscreteTwin,
    "MutationOnly": MutationOnlyTwin,
    "Gaussian": GaussianTwin,
    "Moran": MoranTwin,
    "WrightFisher": WrightFisherTwin,
}


def _residual(posterior: np.ndarray, token: int) -> np.ndarray:
    """e_b − posterior, with no cancellation where the posterior is sure of b."""
    residual = -posterior
    residual[token] = np.delete(posterior, token).sum()
    return residual


def _shares(posterior: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """A letter that cannot give the state has no posterior either, and counts for 0."""
    return np.array(
        [p if p.is_zero() else p / probability for p, probability in zip(posterior, probabilities, strict=True)], object
    )


def _over_largest(likelihoods: np.ndarray) -> np.ndarray:
    largest = max(likelihood.mid() for likelihood in likelihoods)
    return likelihoods if largest.is_zero() else likelihoods / largest


def _log_expit(t: arb) -> arb:
    return t - t.exp().log1p() if t < 0 else -(-t).exp().log1p()
