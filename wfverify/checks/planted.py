"""Faults that a suite plants in the code under test. A check that is run with one passes only if it notices.

Each fault wraps a right object, passes every call on to it, and gets a few calls wrong. Checks take what they test
through `Context.under_test`, and know nothing of the fault.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING
from decimal import Context as Decimals
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from wfverify import Gaussian, checks, rates
from wfverify.backends.placement import locate
from wfverify.checks.context import Context, to_host
from wfverify.checks.judge import noticed
from wfverify.results import Outcome


@dataclass(repr=False, eq=False)
class Planted:
    right: Any
    size: float = 0.0
    wording: ClassVar[str] = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.right, name)

    def __repr__(self) -> str:
        return repr(self.right)

    def observe(self, *arguments: Any, **named: Any) -> Any:
        return replace(self, right=self.right.observe(*arguments, **named))

    @classmethod
    def described(cls, error: float | None, per_size: float = 1.0) -> str:
        """This fault at the size that causes this error, rounded up so that a check's claim to detect it is true."""
        if not (error and 0 < error < math.inf and per_size > 0):
            return "nothing"
        size = Decimals(2, ROUND_CEILING).create_decimal(float(1.001 * error / per_size))
        return cls.wording.format(f"{float(size):g}")


class ScaledLoss(Planted):
    wording = "a loss off by {} of itself"

    def loss_rate(self, *arguments: Any, **named: Any) -> Any:
        return (1 + self.size) * self.right.loss_rate(*arguments, **named)


class NoPriorTerm(Planted):
    def prior_kl(self, *arguments: Any) -> Any:
        return 0 * self.right.prior_kl(*arguments)


class NoReconstructionTerm(Planted):
    def reconstruction(self, logits: Any, tokens: Any) -> Any:
        return 0 * self.right.reconstruction(logits, tokens)


class NoEvidence(Planted):
    """The posterior is the softmax of the logits alone."""

    def loss_rate(self, logits: Any, tokens: Any) -> Any:
        return self.right.loss_rate(self._log_posterior(logits) - self.right.evidence, tokens)

    def reconstruction(self, logits: Any, tokens: Any) -> Any:
        return self.right.reconstruction(self._log_posterior(logits) - self.right.evidence, tokens)

    def _log_posterior(self, logits: Any) -> Any:
        return logits


class SmoothedPosterior(NoEvidence):
    """The exact posterior of equally likely letters, as a network with bounded logits would learn it."""

    wording = "a posterior mixed with a share {} of the uniform law"

    def _log_posterior(self, logits: Any) -> Any:
        exact = self.right.features()
        return locate(exact).xp.log((1 - self.size) * exact + self.size / exact.shape[-1])


class EvidenceTwice(Planted):
    def reverse_step(self, logits: Any, *arguments: Any, **named: Any) -> Any:
        return self.right.reverse_step(logits + self.right.evidence, *arguments, **named)


class StuckPositions(Planted):
    wording = "a share {} of positions that do not move"

    def reverse_step(self, logits: Any, earlier: float, rng: np.random.Generator) -> np.ndarray:
        states = to_host(self.right.reverse_step(logits, earlier, rng=rng)).copy()
        stuck = rng.random(len(states)) < self.size
        states[stuck] = to_host(self.right.state)[stuck]
        return states


class RandomLetters(Planted):
    wording = "a share {} of letters drawn at random"

    def generate(self, process: Any, *arguments: Any, rng: np.random.Generator, **named: Any) -> np.ndarray:
        tokens = to_host(self.right.generate(process, *arguments, rng=rng, **named))
        return np.where(rng.random(tokens.shape) < self.size, rng.integers(process.letters, size=tokens.shape), tokens)


class SmallStandardError(Planted):
    wording = "a standard error too small by {} of itself"

    def negative_elbo(self, *arguments: Any, **named: Any) -> Any:
        estimate = self.right.negative_elbo(*arguments, **named)
        return replace(estimate, stderr=(1 - self.size) * estimate.stderr)


class ScaledEmbedding(Planted):
    wording = "an embedding too large or small by {} of itself"

    def limit_of(self, rate_matrix: np.ndarray) -> Gaussian:
        return Gaussian((1 + self.size) * self.right.limit_of(rate_matrix).embedding)


class SymmetricEigenvectors(Planted):
    def limit_of(self, rate_matrix: np.ndarray) -> Gaussian:
        modes = rates.slow_modes(rate_matrix)
        return Gaussian(modes.embedding * np.sqrt(modes.stationary)[:, None])


class ScaledTime(Planted):
    wording = "a time off by {} of itself, at C = 2"

    def logpdf(self, x: Any, x0: Any, tau: float) -> Any:
        return self.right.logpdf(x, x0, (1 + self.size) * tau)


class NoTimeChange(Planted):
    def __call__(self, times: np.ndarray, letters: int) -> np.ndarray:
        return times


class WrongTimeChange(Planted):
    wording = "a letter's probability off by {}"

    def __call__(self, times: np.ndarray, letters: int) -> np.ndarray:
        matched = self.right(times, letters)
        return matched - np.log1p(-self.size * np.exp(matched[0]) / (1 - 1 / letters))


NAMED: dict[str, Callable[[Any], Planted]] = {
    "doubled loss": partial(ScaledLoss, size=1),
    "no prior term": NoPriorTerm,
    "no reconstruction term": NoReconstructionTerm,
    "no evidence": NoEvidence,
    "evidence twice": EvidenceTwice,
    "standard error halved": partial(SmallStandardError, size=0.5),
    "eigenvectors not divided by √π": SymmetricEigenvectors,
    "no change of time": NoTimeChange,
    "clock off by 1%": partial(ScaledTime, size=0.01),
}
_OF_AN_ELBO = ScaledLoss, "doubled loss", "no prior term", "no reconstruction term", "no evidence", "evidence twice"
FAULTS: dict[str, tuple[Any, ...]] = {
    "elbo_by_quadrature": _OF_AN_ELBO,
    "elbo_of_sequences": _OF_AN_ELBO,
    "elbo_at_text_size": _OF_AN_ELBO,
    "learns_likelihood": _OF_AN_ELBO,
    "stderr_covers": (SmallStandardError, "standard error halved"),
    "gaussian_limit": (ScaledLoss, "doubled loss"),
    "simplex_limit": (ScaledLoss, "doubled loss"),
    "one_copy_is_discrete": (ScaledLoss, "doubled loss"),
    "blosum_embedding": (ScaledEmbedding, "eigenvectors not divided by √π"),
    "embedding_round_trip": (ScaledEmbedding, "eigenvectors not divided by √π"),
    "evidence_is_needed": (SmoothedPosterior, "no evidence"),
    "stopping_early": (ScaledLoss, "no reconstruction term"),
    "reverse_steps": (RandomLetters, "evidence twice"),
    "long_reverse_step": (StuckPositions, "evidence twice"),
    "argmax_differs": (WrongTimeChange, "no change of time"),
    "stick_breaking_differs": (ScaledTime, "clock off by 1%"),
}
"""For each check: the fault that it says it would detect, which a number plants at that size, and its named faults."""


def fault_type(check: str) -> Any:
    """What a suite may give as this check's `fault`."""
    return Literal[FAULTS[check][1:]] | Annotated[float, Field(gt=-1, allow_inf_nan=False)] | None


def run_check(check: str, context: Context, fault: str | float | None = None, **arguments: Any) -> Outcome:
    """Run the check of this name. With a fault planted, it passes just if the check itself fails."""
    if fault is None:
        return checks.load(check)(context, **arguments)
    plant = NAMED[fault] if isinstance(fault, str) else partial(FAULTS[check][0], size=fault)
    outcome = checks.load(check)(replace(context, under_test=plant), **arguments)
    # No planted fault gives NaN, so that means something else is wrong.
    return outcome if outcome.error == math.inf else noticed(fault, outcome)
