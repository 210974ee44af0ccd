"""Categorical draws, each from a law of its own, tested together through their randomised ranks.

A draw's rank is the probability of the outcomes before it, plus a uniform share of its own. If each law is the true
one given all earlier draws, the ranks are independent and uniform (Rosenblatt's transform), so counts of them are
exactly binomial. The outcomes may be in any order that was fixed before the draw.
"""

from typing import Any

import numpy as np

from wfverify.checks.measurements import Counts

LEVELS = np.array([0.001, 0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99, 0.999])


def ranks_by_probability(laws: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With the likeliest outcome first. `laws` has shape (..., outcomes), and `drawn` (...)."""
    own = np.take_along_axis(laws, drawn[..., None], axis=-1)
    return (laws * (laws > own)).sum(axis=-1) + rng.random(drawn.shape) * (laws * (laws == own)).sum(axis=-1)


def event_ranks(happened: np.ndarray, chance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For two outcomes, with the event first."""
    uniform = rng.random(happened.shape)
    return np.where(happened, uniform * chance, chance + uniform * (1 - chance))


def uniformity(groups: dict[str, np.ndarray], clause: str, **labels: Any) -> Counts:
    """Tests each group of ranks at each of `LEVELS`. The size of a group must not depend on its ranks.

    `clause` has a place for the group's name and one for the level, as in "{} ranked under {:g}".
    """
    names = list(groups)
    under = [np.searchsorted(np.sort(ranks, axis=None), LEVELS) for ranks in groups.values()]
    sizes = [[ranks.size] for ranks in groups.values()]
    return Counts(under, sizes, LEVELS, name=lambda group, level: clause.format(names[group], LEVELS[level]), **labels)


def agreement(ranks: np.ndarray, pairs: list[str], **labels: Any) -> Counts:
    """Tests that neighbours along each axis fall in the same half half the time. `pairs` names those of each axis.

    The agreements along a line of fair coins are themselves independent fair coins.
    """
    changes = [np.diff(ranks < 0.5, axis=axis) for axis in range(ranks.ndim)]
    same, names = [each.size - each.sum() for each in changes], [f"{pair} fell alike" for pair in pairs]
    return Counts(same, [each.size for each in changes], 0.5, name=names, **labels)
