"""Integration over the simplex of two or three letters, in coordinates where any of its densities is a smooth hump."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_expit

from wfverify import reference


@dataclass(frozen=True)
class Sticks:
    """Stick-breaking: coordinate i is the log odds of letter i against all later ones, less `centre`, over `width`."""

    centre: np.ndarray
    width: np.ndarray

    @classmethod
    def around(cls, psi: float, pi: list[float], x0: list[float], tau: float) -> Self:
        """Centred on the law's mean, and scaled by the delta method to its standard deviation."""
        means, variances = reference.central_moments(2 * np.eye(len(pi), dtype=int), x0, tau, psi=psi, pi=pi)
        mean, deviation = np.array(means), np.sqrt(variances)
        later = np.cumsum(mean[::-1])[::-1][1:]
        return cls(
            np.log(mean[:-1] / later), np.minimum(np.hypot(deviation[:-1] / mean[:-1], deviation[1:] / later), 1)
        )

    def points(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logarithms of the points, and of the volume of the simplex for each unit of coordinates."""
        odds = self.centre + self.width * coordinates
        left = np.cumulative_sum(log_expit(-odds), axis=-1, include_initial=True)
        log_x = np.concatenate([left[..., :-1] + log_expit(odds), left[..., -1:]], axis=-1)
        return log_x, log_x.sum(axis=-1) + np.log(self.width).sum()

    def coordinates(self, xp: Any, x: Any) -> list[Any]:
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = [xp.log(x[:, i] / x[:, i + 1 :].sum(axis=1)) for i in range(len(self.centre))]
        return [(o - float(c)) / float(w) for o, c, w in zip(odds, self.centre, self.width, strict=True)]

    def whole(self, least_alpha: float, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Log points and log weights of the trapezoid rule, with a sinh substitution for tails as long as 1/α."""
        half_width = np.arcsinh((40 / min(least_alpha, 1) + np.abs(self.centre)) / self.width)
        u = grid([np.arange(-end, end, step) for end in half_width])
        log_x, log_volume = self.points(np.sinh(u))
        return log_x, log_volume + np.log(step * np.cosh(u)).sum(axis=-1)


def grid(axes: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
