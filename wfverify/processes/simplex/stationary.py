"""Exact draws from Wright's stationary law under selection: Dirichlet(α) weighted by e^{2A}, where A is the potential.

They are drawn by rejection. The proposal is a scaled Dirichlet, with the density Dirichlet(α) × (1 + λ·x/b)^{−ψ}. If
2A ≤ top − λ·x, the target over the proposal is at most e^{−u}(1 + u/b)^ψ with u = λ·x, which peaks at u = ψ − b. The b
that makes that peak lowest solves Σ α/(b + λ) = 1.
"""

import numpy as np
from scipy import optimize, special

from wfverify.backends import draws
from wfverify.backends.device import HOST
from wfverify.processes.shared import inputs
from wfverify.processes.simplex import neutral
from wfverify.processes.simplex.neutral import NeutralModel
from wfverify.tables.lineage_law import Floats

MOST_CELLS = 1 << 19  # In one batch of proposals.
PILOT_DRAWS = 4096
TANGENT_ITERATIONS = 200


class Stationary:
    """The stationary law of a diffusion with ψ > 0, under the selection σ or S."""

    def __init__(self, model: NeutralModel, selection: Floats) -> None:
        # A letter that mutation never makes is lost in the end, so the law lives on the face of the others.
        self.model, self.present = model, model.alpha > 0
        self.alpha = model.alpha[self.present]
        self.selection = selection[np.ix_(*[self.present] * selection.ndim)]
        slopes = 2 * self.selection if selection.ndim == 1 else self._linear_bound()
        self.top = slopes.max()
        self.penalties, self.offset = self._proposal(slopes)
        self.batch = max(MOST_CELLS // model.letters, 1)
        # A fixed seed, so that whether a call is refused never depends on its generator.
        self.acceptance = max(np.exp(self._propose(PILOT_DRAWS, np.random.default_rng(0))[1]).mean(), 1e-300)

    def _proposal(self, slopes: Floats) -> tuple[Floats, float]:
        """λ and b, for the bound 2A ≤ slopes·x."""
        penalties = slopes.max() - slopes
        lowest, highest = np.log(self.alpha[slopes.argmax()]) - 1, np.log(self.model.psi) + 1
        root = optimize.brentq(lambda log_b: (self.alpha / (np.exp(log_b) + penalties)).sum() - 1, lowest, highest)
        return penalties, float(np.exp(root))

    def _linear_bound(self) -> Floats:
        """Slopes with xᵀSx ≤ slopes·x all over the simplex.

        S is split into a convex part, which lies under its values at the vertices, and a concave part, which lies
        under any tangent. The tangent's point only decides the speed, and is moved towards the proposal's centre.
        """
        centred = self.selection - self.selection.mean(axis=0)
        values, vectors = np.linalg.eigh(centred - centred.mean(axis=1, keepdims=True))
        convex = vectors * np.maximum(values, 0) @ vectors.T
        concave, point = self.selection - convex, self.alpha / self.alpha.sum()
        for iteration in range(TANGENT_ITERATIONS):
            gradient = concave @ point
            slopes = convex.diagonal() + 2 * gradient - point @ gradient
            penalties, offset = self._proposal(slopes)
            point = point + (self.alpha / (offset + penalties) - point) / (iteration + 2)
            point /= point.sum()
        return slopes

    def _propose(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The logarithms of proposed points, and of the probabilities of accepting them."""
        psi, offset = self.model.psi, self.offset
        no_lineages = np.zeros((min(count, self.batch), self.model.letters), np.int64)
        logs = neutral.dirichlet(self.model, HOST, no_lineages, rng, np.dtype(np.float64), log=True)[:, self.present]
        logs = special.log_softmax(logs - np.log(offset + self.penalties), axis=-1)
        x = np.exp(logs)
        twice_potential = 2 * x @ self.selection if self.selection.ndim == 1 else (x @ self.selection * x).sum(axis=-1)
        return logs, twice_potential - self.top + psi * np.log((offset + x @ self.penalties) / psi) + psi - offset

    def draw_logs(self, count: int, rng: np.random.Generator) -> Floats:
        """The logarithms of `count` independent points, on the host."""
        out, done = np.full((count, self.model.letters), -np.inf), 0
        while done < count:
            logs, log_acceptance = self._propose(int((count - done + 8) / self.acceptance), rng)
            uniforms = draws.uniform(HOST, inputs.seed_key(rng), log_acceptance.shape)
            accepted = logs[np.log(uniforms) < log_acceptance][: count - done]
            out[done : done + len(accepted), self.present] = accepted
            done += len(accepted)
        return out
