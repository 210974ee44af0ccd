"""The one search of the catalogue: a mistake is named only if right code with that mistake fits all that was seen."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wfverify.checks.diagnosis.mistakes import Inputs, Mistake, catalogue
from wfverify.checks.measurements import Measurement

Change = Callable[[Any], Any]
"""From a method's inputs to those that a mistake turns them into."""

# In chi-square: a mistake must improve the fit by the first, a fitted one by the second, and two within the third tie.
CLEAR_GAIN, CLEAR_FITTED_GAIN, _TIE = 25, 400, 12
_MOST_NAMED = 3


def unchanged(inputs: Any) -> Any:
    return inputs


def fit(measurements: Iterable[Measurement], level: float) -> bool:
    """Whether each passes at this significance level."""
    return not any(each.tested(level).failed.any() for each in measurements)


class Evidence(ABC):
    """What a failing method returned, as the search sees it. Draws, values and reverse steps each have their own."""

    worst: Inputs
    """The inputs at which it is most clearly wrong. Sizes are fitted there."""
    several_times: bool = True
    exact: bool = False
    """Values are compared, and not draws."""
    subtle: bool = True
    """It can tell subtle mistakes apart."""
    stated: float = math.inf
    """The misfit of right code."""
    residuals: Callable[[Any], np.ndarray] | None = None
    """Of the worst inputs, changed: how far right code on them is from what was seen. With none, a guess stands."""

    @abstractmethod
    def misfit(self, change: Change) -> float:
        """Infinite if right code on the changed inputs does not fit. Else a chi-square, or 0 for an exact match."""

    def speedup(self) -> float | None:
        """Roughly how many times too fast time seems to pass at the worst inputs. With None, no size is fitted."""
        return None


@np.errstate(all="ignore")  # A mistake may leave no possible letter, and NaN fits nothing.
def best_mistakes(evidence: Evidence) -> str:
    """The mistake that fits best, with any that fit as well. Empty if none fits, or too many."""
    mistakes = list(catalogue(evidence.worst, evidence.several_times, evidence.exact, evidence.speedup()))
    mistakes = [mistake for mistake in mistakes if evidence.subtle or not mistake.subtle]

    def misfit(mistake: Mistake, size: float) -> float:
        try:
            return evidence.misfit(lambda inputs: mistake.apply(inputs, size))
        except ValueError:  # The mistake leads out of the range in which the truth is known.
            return math.inf

    usual = [(misfit(mistake, size), mistake, size) for mistake in mistakes for size in mistake.sizes]
    usual = [found for found in usual if found[0] < evidence.stated - CLEAR_GAIN]
    scores = {mistake.named(size): score for score, mistake, size in sorted(usual, key=lambda found: -found[0])}
    gain = CLEAR_GAIN if usual else CLEAR_FITTED_GAIN
    # A size that is fitted is the less telling, and it cannot improve on an exact match.
    handicap = _TIE / 2 if all(mistake.rare for _, mistake, _ in usual) else 2 * _TIE
    sizes, named = dict[object, float](), [mistake.name for _, mistake, _ in usual]
    for mistake in mistakes if evidence.stated > gain and 0 not in scores.values() else ():
        if mistake.guess is None or mistake.name in named:
            continue
        if (family := mistake.family or id(mistake)) not in sizes:
            sizes[family] = _fitted_size(evidence, mistake, mistake.guess)
        if (score := misfit(mistake, size := sizes[family])) < evidence.stated - gain:
            scores[mistake.named(size if evidence.exact else float(f"{size:.3g}"))] = score + handicap
            named.append(mistake.name)
    least = min(scores.values(), default=math.inf)
    return one_of(name for name in sorted(scores, key=scores.__getitem__) if scores[name] <= least + _TIE)


def speedup_by_bisection(too_early: Callable[[float], bool], tau: float, rounds: int) -> float:
    """The time at which `too_early` turns false, over τ."""
    low, high = max(tau / 30, 1e-6), tau * 3000
    for _ in range(rounds):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if too_early(middle) else (low, middle)
    return middle / tau


def one_of(causes: Iterable[str]) -> str:
    """Nothing, if so many fit that the evidence cannot have told them apart."""
    found = list(causes)
    return ", or ".join(found) if len(found) <= _MOST_NAMED else ""


def _fitted_size(evidence: Evidence, mistake: Mistake, guess: float) -> float:
    if not (residuals := evidence.residuals):
        return guess
    factors = 1 / 20, 1e4 if evidence.exact else 20
    return fitted(lambda size: residuals(mistake.apply(evidence.worst, size)), [guess], factors, evidence.exact)[0]


def fitted(
    residuals: Callable[..., np.ndarray], guesses: Sequence[float], factors: tuple[float, float], exact: bool = False
) -> list[float]:
    """The positive sizes, each within these factors of its guess, that minimise the residuals: by least squares."""
    from scipy.optimize import least_squares  # Slow to import, and code that passes never needs it.

    def sizes(logs: np.ndarray) -> list[float]:
        return (np.exp(logs - 1) * guesses).tolist()  # Steps are relative, so the logarithms start at 1.

    options: dict[str, Any] = {"diff_step": 1e-3, "xtol": 1e-4, "ftol": 1e-3, "gtol": 1e-12, "max_nfev": 10}
    if exact:
        options = {"xtol": 1e-10, "gtol": 1e-14, "max_nfev": 15}
    solve = partial(least_squares, bounds=1 + np.log(factors), x_scale=1.0, **options)
    try:
        return sizes(solve(lambda logs: residuals(*sizes(logs)), np.ones(len(guesses))).x)
    except ValueError:  # It has left the range in which the truth is known.
        return list(guesses)
