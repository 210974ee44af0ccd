"""A population that mutates and reproduces. It tends to simplex diffusion as it grows."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import draws
from wfverify.backends.device import Device
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.losses import moran_counts
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array
from wfverify.processes.shared.jumps import JumpObservation, JumpProcess, all_of_one, check_pairs, read_counts
from wfverify.processes.simplex import bridge, density, prior
from wfverify.processes.simplex.entropy import conditional_entropy
from wfverify.processes.wright_fisher import WrightFisher

MOST_COPIES = 10**6


class Moran(JumpProcess):
    """A population in which one individual turns from letter j to i at the rate `n_j (n_i + psi pi_i) / 2`.

    The state counts the individuals of each letter. All start as the token.

    Parameters
    ----------
    psi, pi
        As for `WrightFisher`.
    copies : int
        The number of individuals, up to 1e6.

    Examples
    --------
    >>> int(Moran(2.0, [0.5, 0.5], copies=100).noise(0, 0.3, rng=0).sum())
    100
    """

    shortest_time = SHORTEST_TIME
    observable_at_zero = False

    def __init__(self, psi: float, pi: ArrayLike, copies: int) -> None:
        self.limit = WrightFisher(psi, pi)
        self.given = self.limit.given | {"copies": copies}
        self.psi, self.pi, self.alpha = self.limit.psi, self.limit.pi, self.limit.alpha
        self.letters, self.state_axes = self.limit.letters, self.limit.state_axes
        self.copies = inputs.whole_number("copies", copies, 1, MOST_COPIES)

    def __repr__(self) -> str:
        return f"Moran(psi={self.psi:g}, {self.letters} letters, copies={self.copies})"

    @property
    def rarity(self) -> float:
        return self.limit.rarity if self.copies > 1 else 1.0

    def check_forgets(self) -> None:
        self.limit.check_forgets()

    @cached_property
    def time_range(self) -> tuple[float, float]:
        tau_min, tau_max = self.limit.time_range
        # The start letter is uncertain once half of the individuals have changed, each with a probability of order ψτ.
        few = 0.5 / (self.psi + 4) * 4e-3 ** (1 / np.ceil(self.copies / 2))
        return max(min(tau_min, float(few)), SHORTEST_TIME), tau_max

    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        rng = inputs.generator(rng)
        frequencies = self.limit._noise(device, tokens, tau, rng, np.float64)
        return draws.multinomial(device, inputs.seed_key(rng), device.xp.full((), self.copies), frequencies)

    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> "MoranObservation":
        density.require_density(self.limit.model)
        return MoranObservation(
            self, device, read_counts(device, state, tau, self.copies), tau, inputs.float_type(dtype)
        )

    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        rng = inputs.generator(rng)
        frequencies = self.limit._sample_prior(device, shape, tau, rng, np.dtype(np.float64))
        return draws.multinomial(device, inputs.seed_key(rng), self.copies, frequencies)

    def _prior_kl(self, tau: float) -> np.ndarray:
        return prior.prior_kl(self.limit.model, tau, partial(prior.count_grid, self.copies))

    def _conditional_entropy(self, taus: np.ndarray) -> np.ndarray:
        return conditional_entropy(self.psi, self.alpha, self.copies, taus)

    def _blank_state(self) -> np.ndarray:
        return all_of_one(self.letters, self.copies)


class MoranObservation(JumpObservation):
    wide = True

    def __init__(self, process: Moran, device: Device, counts: Array, tau: Array, dtype: Any) -> None:
        super().__init__(device, process.letters, counts.shape[:-1], counts, tau, dtype)
        self.process = process
        self._arguments = (device, process.psi, process.alpha, counts, process.copies, tau)
        # With the share of each letter's likelihood that it gains with one individual more.
        self.logs, self.gained = density.count_evidence(*self._arguments)

    @cached_property
    def lost(self) -> Array:
        """The share that it loses with one fewer."""
        return density.count_loss(*self._arguments)

    def _log_evidence(self, dtype: np.dtype) -> Array:
        return self.logs.astype(dtype, copy=False)

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        alpha = self.device.resident(self.process.alpha)
        return self._summed_over_pairs(moran_counts, logits, tokens, (alpha,), self.lost, self.gained)

    def _reverse_jumps(self, posterior: Array) -> tuple[Array, Array]:
        xp, counts, alpha = self.device.xp, self.state, self.device.resident(self.process.alpha)
        check_pairs(counts)
        factor = 1 - (posterior * self.lost)[..., :, None] + (posterior * self.gained)[..., None, :]
        rates = counts[..., :, None] * (alpha + counts)[..., None, :] / 2 * factor * (1 - xp.eye(len(alpha)))
        forward = (alpha + xp.maximum(counts - 1, 0))[..., :, None] * (counts + 1)[..., None, :] / 2
        return rates / forward, forward

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        model, copies = self.process.limit.model, self.process.copies
        return bridge.step_counts_back(model, self.device, letter, self.state, self.tau, earlier, rng, copies)
