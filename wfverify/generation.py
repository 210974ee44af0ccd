"""Sequences from a predictor, by reverse steps from the prior or from a given state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import draws
from wfverify.backends.device import Device
from wfverify.backends.placement import locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.predictor import (
    Extras,
    NoisyBatch,
    Predictor,
    PredictorLike,
    as_predictor,
    cut_extras,
    input_type,
    read_extras,
)
from wfverify.processes.observation import read_mask
from wfverify.processes.protocol import Process
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array

STEPS = 200
BATCH_NUMBERS = 2**24
PADDING = -1


def generate(
    process: Process,
    predictor: PredictorLike,
    shape: tuple[int, int] | None = None,
    *,
    steps: int | None = None,
    rng: Rng = None,
    like: Numbers | None = None,
    dtype: Any = None,
    guide: PredictorLike | None = None,
    tau_min: float | None = None,
    tau_max: float | None = None,
    times: ArrayLike | None = None,
    start: Numbers | None = None,
    fixed: Numbers | None = None,
    mask: Numbers | None = None,
    extras: Extras | None = None,
    batch: int | None = None,
    return_states: bool = False,
) -> SameKind:
    """Draw sequences: take reverse steps from the prior, then draw letters from the last posterior.

    Parameters
    ----------
    process : Process
    predictor : callable or Predictor
        As for `negative_elbo`.
    shape : (sequences, length), optional
        By default that of `start`, `fixed` or `mask`.
    steps : int, optional
        200 by default. They are short where the loss is large. Under masking, a row with no more unknown letters
        than this opens them one at a time, which is exact.
    rng : Generator, seed or None
    like : array, optional
        The predictor's input and the result have the kind and device of this, or of `start`, `fixed` or `mask`.
    dtype : float32 or float64, optional
        Of the predictor's input: by default float32 for PyTorch and JAX, else float64.
    guide : callable or Predictor, optional
        From the evidence, shape (sequences, length, C), to the gradient in it of a classifier's log-probability.
        Wrapped in a `Predictor`, it gets what that takes, and the `extras`.
    tau_min, tau_max : float, optional
        The last and the first time. By default `process.time_range`.
    times : falling 1-d array, optional
        Your own grid, in place of `steps`, `tau_min` and `tau_max`. It may end in 0.
    start : array, optional
        The state at the first time, which `tau_max` or `times` must then give.
    fixed : integer array, shape (sequences, length), optional
        Letters to keep. Negative entries are free, and are drawn given the others.
    mask : boolean or 0/1 array, shape (sequences, length), optional
        False at padding, which carries no evidence and is -1 in the result.
    extras : dict of arrays, optional
        Each has one row a sequence. They are cut with the rows, and passed to the predictor as keywords.
    batch : int, optional
        The most sequences that are generated at once, in order. The default has about 2**24 logits, or one sequence.
    return_states : bool
        Also return the times and the state at each.

    Returns
    -------
    tokens : integer array, shape (sequences, length)
    times : NumPy array, shape (T,)
        Only with `return_states`.
    states : array, shape (T, sequences, length, ...)
        Only with `return_states`. A fixed letter has its clean state throughout.

    Examples
    --------
    >>> from wfverify import Discrete, MarkovChain, rates
    >>> cycle = MarkovChain([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    >>> generate(Discrete(rates.absorbing(3)), cycle.predict, fixed=[[-1, -1, 0, -1]], rng=0).tolist()
    [[1, 2, 0, 1]]
    """
    if start is not None and times is None and tau_max is None:
        raise ValueError("start needs the time of that state: pass tau_max or times")
    if times is not None and (steps, tau_min, tau_max) != (None, None, None):
        raise ValueError("times replaces steps, tau_min and tau_max: pass one or the others")
    if times is None:
        steps = inputs.whole_number("steps", STEPS if steps is None else steps, 1, 10**7)
        grid = _default_grid(process, steps, tau_min, tau_max)
    else:
        grid, steps = _read_grid(times), 0
    predictor = as_predictor(predictor, process)
    guide = guide if guide is None or isinstance(guide, Predictor) else _plain_guide(guide)
    with locate(like, start, fixed, mask) as device:
        start, fixed, mask = (None if each is None else device.take(each) for each in (start, fixed, mask))
        sequences, length = shape = _read_shape(shape, start, fixed, mask)
        mask = None if mask is None else read_mask(device, mask, shape)
        own, fixed = fixed, None if fixed is None else _read_fixed(device, fixed, mask, process.letters)
        if fixed is not None and predictor.mask_id is not None and (fixed == predictor.mask_id).any():
            raise ValueError(f"fixed holds mask_id={predictor.mask_id}: mark the letters to draw with -1")
        extras = read_extras(extras, sequences)
        if batch is None:
            batch = max(BATCH_NUMBERS // max(length * process.letters, 1), 1)
        batch = inputs.whole_number("batch", batch, 1, 2**31)
        dtype, rng = input_type(device, dtype), inputs.host_generator(device, rng)
        walk = _Walk(device, process, predictor, guide, grid, steps, dtype, rng, return_states)
        if fixed is not None:
            with device.no_gradient():
                walk.check_sees(fixed)

        tokens, paths = device.xp.empty(shape, np.int64), []
        for rows in (slice(first, first + batch) for first in range(0, sequences, batch)):
            given = (None if each is None else each[rows] for each in (start, fixed, mask, own))
            paths.append(walk.fill(tokens[rows], *given, extras=cut_extras(extras, rows)))
        if not return_states:
            return device.give(tokens)
        states = device.xp.concatenate([device.xp.stack(path) for path in paths], axis=1)
        return device.give(tokens), grid, device.give(states)  # type: ignore[return-value]  # A union would burden all.


@dataclass(frozen=True)
class _Walk:
    """Down a grid of times, one batch after another."""

    device: Device
    process: Process
    predictor: Predictor
    guide: Predictor | None
    grid: np.ndarray
    most_exact: int
    """Under masking, a row with up to so many unknown letters leaves the grid for their true times."""
    dtype: np.dtype
    rng: np.random.Generator
    keeps_states: bool

    def fill(
        self,
        tokens: Array,
        start: Array | None,
        fixed: Array | None,
        mask: Array | None,
        own: Array | None,
        *,
        extras: Extras,
    ) -> list[Array]:
        """Write the letters into `tokens`, and return the state at each time if those are kept."""
        device, process, times = self.device, self.process, self.grid[self.grid > 0].tolist()
        if start is None:
            state = process.sample_prior(tokens.shape, times[0], rng=self.rng, dtype=np.float64, like=tokens)
        else:
            state = start.astype(np.float64 if process.continuous or start.dtype.kind == "f" else np.int64)
        first = NoisyBatch(device, process, state, np.full((len(tokens), 1), times[0]), self.dtype, mask, fixed, own)
        tokens[:], states = (self._unmask if process.masking_rate else self._step_down)(first, times, extras)
        device.holds(tokens >= 0)  # Under `no_wait`, bad input at any step has led to a letter of −1.
        if self.grid[-1] == 0 and self.keeps_states:
            letters = tokens if mask is None else tokens * mask
            states.append(first.moved(device.take(process.noise(letters, 0.0)), 0.0).shown("state"))
        if fixed is not None:
            tokens[:] = device.xp.where(fixed >= 0, fixed, tokens)
        if mask is not None:
            tokens[~mask] = PADDING
        return states

    def _step_down(self, noisy: NoisyBatch, times: list[float], extras: Extras) -> tuple[Array, list[Array]]:
        """The letters and the states, by a reverse step to each time and a draw from the last posterior."""
        device, state, mask, states = self.device, noisy.state, noisy.mask, []
        for tau, earlier in zip(times, [*times[1:], None], strict=True):
            if mask is not None:  # As in training, where padding is noised as letter 0.
                zeros = device.xp.zeros(mask.shape, np.int64)[~mask]
                state[~mask] = device.take(self.process.noise(zeros, tau, rng=self.rng))
            noisy = noisy.moved(state, tau)
            if self.keeps_states:
                states.append(noisy.shown("state"))
            with device.no_gradient():
                logits = noisy.logits(self.predictor, noisy.ask(self.predictor, extras))
            guidance = self._guidance(noisy, extras)
            if earlier is not None:
                state = noisy.seen.reverse_step(logits, earlier, rng=self.rng, guidance=guidance)
        return draws.categorical(device, inputs.seed_key(self.rng), noisy.seen.posterior(logits, guidance)), states

    def _unmask(self, first: NoisyBatch, times: list[float], extras: Extras) -> tuple[Array, list[Array]]:
        """The same under masking. When a mask opens does not depend on the letters, so those times are drawn first.

        Each call of the predictor then takes every row to its own next opening, and only those logits are read.
        """
        device, xp, rate, hidden = self.device, self.device.xp, self.process.masking_rate, self.process.letters
        letters = inputs.letters(device, first.state, hidden + 1, "start", ~first.ignored)
        if self.predictor.mask_id is not None:
            letters[(letters == self.predictor.mask_id) & ~first.ignored] = hidden
        unknown = device.host(letters == hidden)
        opens = -np.log1p(self.rng.random(unknown.shape) * np.expm1(-rate * times[0])) / rate
        padding = np.zeros_like(unknown) if first.mask is None else ~device.host(first.mask)

        def batch(masked: np.ndarray, tau: Any) -> NoisyBatch:
            """Padding is letter 0, noised as in training."""
            masked = device.take(masked | (padding & (opens <= tau)))
            return first.moved(xp.where(masked, hidden, xp.maximum(letters, 0)), tau)

        # On the grid, a mask is drawn at the last time before it opens, together with the others of that step.
        on_grid = np.take(times[::-1], np.searchsorted(times[::-1], opens), mode="clip")
        asked = np.where(unknown.sum(axis=1, keepdims=True) <= self.most_exact, opens, on_grid)
        waiting = unknown.copy()
        while waiting.any():
            tau = asked.max(axis=1, keepdims=True, where=waiting, initial=0)
            noisy, at = batch(waiting, np.maximum(tau, times[-1])), np.nonzero(waiting & (asked == tau))
            with device.no_gradient():
                logits = noisy.logits(self.predictor, noisy.ask(self.predictor, extras), at)
            where, guidance, waiting[at] = tuple(map(device.take, at)), self._guidance(noisy, extras), False
            options: dict[str, Any] = {"rng": self.rng, "guidance": None if guidance is None else guidance[where]}
            # A step to time 0, from any time, opens them all.
            letters[where] = self.process.reverse_step(logits, letters[where], 1 / rate, 0.0, **options)
        return letters, [batch(unknown & (opens <= tau), tau).shown("state") for tau in times if self.keeps_states]

    def _guidance(self, noisy: NoisyBatch, extras: Extras) -> Array | None:
        return None if self.guide is None else noisy.read(noisy.ask(self.guide, extras, name="guide"), 0)

    def check_sees(self, fixed: Array) -> None:
        """Only under masking do the state and one τ show that a letter is known for sure."""
        takes = set(self.predictor.takes)
        if "state" not in takes or takes & {"features", "evidence", "tau_by_position"} or not (fixed >= 0).any():
            return
        clean = self.process.noise(fixed[fixed >= 0][:1], 0.0)
        if self.process.observe(clean, float(self.grid[0])).features().max() < 1:
            raise ValueError(
                f"under {self.process} the state does not show which letters are fixed, so they would be taken for "
                'noisy ones: have the predictor take "features", "evidence" or "tau_by_position"'
            )


def _plain_guide(guide: Callable[..., Array]) -> Predictor:
    """A bare function gets the evidence, and no extras."""
    return Predictor(lambda evidence, /, **_extras: guide(evidence), takes=("evidence",))


def _default_grid(process: Process, steps: int, tau_min: float | None, tau_max: float | None) -> np.ndarray:
    wanted, _ = process._time_law(tau_min, tau_max).quantile(np.linspace(1, 0, steps + 1))
    if tau_max is not None:
        wanted[0] = tau_max
    return np.unique(wanted)[::-1]


def _read_grid(times: ArrayLike) -> np.ndarray:
    grid = inputs.host_floats("times", times)
    if grid.ndim != 1 or not grid.size or not (0 < grid[0] < np.inf and grid[-1] >= 0 and (np.diff(grid) < 0).all()):
        shown = np.array2string(grid, threshold=8, separator=", ")
        raise ValueError(f"times must fall from a finite first time, and be positive but for a last 0; got {shown}")
    return grid


def _read_shape(shape: Any, start: Array | None, fixed: Array | None, mask: Array | None) -> tuple[int, int]:
    given = {"shape": None if shape is None else inputs.common_shape(shape)}
    given |= {name: each.shape for name, each in (("fixed", fixed), ("mask", mask)) if each is not None}
    given["start"] = None if start is None else start.shape[:2]
    found = {name: each for name, each in given.items() if each is not None}
    if not found:
        raise ValueError("generate needs a shape, or else start, fixed or mask")
    first = next(iter(found.values()))
    if len(first) != 2 or set(found.values()) != {first}:
        listed = " and ".join(f"{name} {each}" for name, each in found.items())
        raise ValueError(f"generate needs one shape (sequences, length); got {listed}")
    return first[0], first[1]


def _read_fixed(device: Device, fixed: Array, mask: Array | None, letters: int) -> Array:
    if fixed.dtype.kind not in "iu":
        raise ValueError(f"fixed must be integers, negative where a letter is free; got dtype {fixed.dtype}")
    kept = fixed >= 0 if mask is None else (fixed >= 0) & mask
    return device.xp.where(kept, inputs.letters(device, device.xp.where(kept, fixed, 0), letters, "fixed"), -1)
