"""A noisy state together with its evidence: everything that a loss or a reverse step starts from."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from wfverify.backends import draws, rows
from wfverify.backends.libraries import PLAIN
from wfverify.backends.place import Place, locate
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, divide, fill_rows, total


class Observation(ABC):
    """A process's own part is the methods that start with an underscore, which see only NumPy or CuPy arrays.

    The others take and give the caller's arrays, with no gradient. `shared.observed` adds gradients and tracing.
    """

    wide: bool = False
    """The loss needs float64 whatever the logits' precision."""
    rules_out: ClassVar[bool] = False
    """The evidence may be −∞."""

    def __init__(
        self, place: Place, letters: int, shape: tuple[int, ...], state: Array, tau: Array, dtype: Any
    ) -> None:
        """`shape` is that of the positions, and `dtype` that of the evidence. `tau` may have stayed on the host."""
        self.place, self.letters, self.shape = place, letters, shape
        self.state, self.tau, self.dtype = state, tau, np.dtype(dtype)
        self.mask: Array | None = None
        self._known: dict[np.dtype, Array] = {}

    @abstractmethod
    def _log_evidence(self, dtype: np.dtype) -> Array:
        """`log p(state | letter)`, less a constant that leaves the likely letters' values small."""

    @abstractmethod
    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        """The loss and its slope in the logits. Both arguments are contiguous, with the whole leading shape."""

    @abstractmethod
    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        """A draw from the bridge between the letter and the state. `earlier` lies where `tau` does."""

    def _push(self, state: Array, surplus: Array, earlier: Array) -> Array:
        """Move a drawn state by the part of the guidance that is no probability. A process that jumps cannot."""
        return state

    def _features(self) -> Array:
        return rows.softmax(self.place, self._evidence(self.dtype))[0]

    def _can_come_from(self, tokens: Array) -> Array:
        evidence = self._evidence(np.float64)
        firsts = self.place.xp.arange(0, evidence.size, self.letters).reshape(self.shape)
        return evidence.take(firsts + tokens) > -np.inf

    def _reconstruction(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        slope, logs = rows.softmax(self.place, logits, self._evidence(logits.dtype), tokens, excess=True)
        return 0 - logs, slope  # Never a negative zero.

    def _evidence(self, dtype: Any) -> Array:
        dtype = np.dtype(dtype)
        if dtype not in self._known:
            self._known[dtype] = self._log_evidence(dtype)
            if self.mask is not None:
                fill_rows(self.place, self._known[dtype], ~self.mask, 0.0)
        return self._known[dtype]

    def evidence(self) -> Array:
        with self._beside() as place:
            return place.give(self._evidence(self.dtype))

    def features(self, shown: Array | None) -> Array:
        with self._beside(shown) as place:
            features = self._features()
            for mask in (self.mask, None if shown is None else read_mask(place, shown, self.shape)):
                if mask is not None:
                    fill_rows(place, features, ~mask, 1 / self.letters)
            return place.give(features)

    def score(self, term: str, logits: Array, tokens: Array, sloped: bool) -> tuple[Array, ...]:
        """The "loss_rate" or the "reconstruction" and, if `sloped`, its slope. They are float32 at least."""
        with self._beside(logits, tokens) as place:
            logits, tokens = self._read_logits(place, logits), self._read_tokens(place, tokens)
            shape = inputs.common_shape(logits=logits.shape[:-1], tokens=tokens.shape, state=self.shape)
            dtype = np.float32 if logits.dtype in (np.float16, np.float32) else np.float64
            working = np.float64 if self.wide and term == "loss_rate" else dtype
            logits = rows.spread(place, logits, (*shape, self.letters), working)
            with np.errstate(invalid="ignore"):
                loss, slope = getattr(self, f"_{term}")(logits, rows.spread(place, tokens, shape))
            loss, idle = place.take(loss, dtype), place.xp.isnan(loss)
            if self.mask is not None:
                loss, idle = place.xp.where(self.mask, loss, dtype(0)), idle | ~self.mask
            if not sloped:
                return (place.give(loss),)
            # An undefined loss must not spoil the gradient if the caller goes on to leave it out.
            fill_rows(place, slope, idle, 0.0)
            return place.give(loss), place.library.wrap(slope.astype(dtype, copy=False))

    def posterior(self, logits: Array, guidance: Array | None) -> Array:
        with self._beside(logits) as place:
            return place.give(self._posterior(place, logits, guidance)[0])

    def reverse_step(self, logits: Array, earlier: Array, guidance: Array | None, rng: Any) -> Array:
        with self._beside(logits) as place:
            posterior, surplus = self._posterior(place, logits, guidance)
            earlier = inputs.times(place, earlier, "earlier", shortest=0.0)
            shape = inputs.common_shape(state=posterior.shape[:-1], earlier=earlier.shape)
            if not (isinstance(earlier, np.ndarray) and isinstance(self.tau, np.ndarray)):
                earlier, self.tau = place.take(earlier), place.take(self.tau)
            if not place.holds(good := (earlier <= self.tau) & (self.tau < np.inf)):
                raise ValueError("a reverse step needs earlier <= tau, and a finite tau")
            earlier, rng = place.mend(good, earlier, 0.0), inputs.generator(rng)
            letter = draws.categorical(
                place, inputs.seed_key(rng), rows.spread(place, posterior, (*shape, self.letters))
            )
            state = self._step_back(letter, earlier, rng)
            return place.give(state if surplus is None else self._push(state, surplus, earlier))

    def _beside(self, *values: Any) -> Place:
        place = locate(*values, self.state)
        if place.library is PLAIN:
            place.library = self.place.library
        place.sound = self.place.sound
        return place

    def _posterior(self, place: Place, logits: Array, guidance: Array | None) -> tuple[Array, Array | None]:
        """The guided posterior, and what had to be cut from it to leave probabilities."""
        xp, logits = place.xp, self._read_logits(place, logits)
        shape = (*inputs.common_shape(logits=logits.shape[:-1], state=self.shape), self.letters)
        posterior, logs = rows.softmax(place, rows.spread(place, logits, shape, np.float64), self._evidence(np.float64))
        good = defined = ~xp.isnan(logs) if self.mask is None else ~(xp.isnan(logs) & self.mask)
        if guidance is not None:
            guidance = place.take(guidance, np.float64)
            if guidance.shape not in (shape, (*self.shape, self.letters)):
                raise ValueError(f"guidance must have the evidence's shape {shape}; got {guidance.shape}")
            good = defined & xp.isfinite(total(guidance))
        if not place.holds(good):
            if defined.all():
                raise ValueError("guidance must be finite")
            raise ValueError("logits hold NaN or +inf, or they and the state together rule out every letter")
        if self.mask is not None or not place.waits:
            fill_rows(place, posterior, xp.isnan(logs), 1 / self.letters)
        if guidance is None:
            return posterior, None
        guided = posterior + place.mend(good[..., None], guidance, 0.0)
        # The tiny term is for guidance that would cut every letter.
        allowed = xp.where(posterior > 0, xp.maximum(guided, 0) + 1e-100 * posterior, 0)
        allowed = divide(allowed, total(allowed)[..., None])
        return allowed, guided - allowed

    def _read_logits(self, place: Place, logits: Array) -> Array:
        logits = place.take(inputs.numbers(place, "logits", logits))
        if logits.shape[-1:] != (self.letters,):
            raise ValueError(f"logits must have {self.letters} letters on their last axis; got shape {logits.shape}")
        return logits

    def _read_tokens(self, place: Place, tokens: Array) -> Array:
        if not self.rules_out:
            return inputs.letters(place, tokens, self.letters, mask=self.mask)
        given = inputs.integers(place, tokens, "tokens", self.mask)
        inputs.common_shape(tokens=given.shape, state=self.shape)
        inside = inputs.below(given, self.letters)
        tokens = place.xp.where(inside, given, 0)
        good = inside & self._can_come_from(tokens)
        if not place.holds(good if self.mask is None else good | ~self.mask):  # One wait for both faults.
            inputs.letters(place, given, self.letters)
            raise ValueError("state cannot come from tokens in the time tau: pass the tokens that were noised")
        return tokens


def precision(dtype: Any, points: Array) -> np.dtype:
    """The caller's choice, or else that of the points."""
    return inputs.float_type(np.float32 if dtype is None and points.dtype == np.float32 else dtype)


def read_mask(place: Place, mask: Array, shape: tuple[int, ...]) -> Array:
    read: Array = inputs.mask(place, mask)
    if read.shape != tuple(shape):
        raise ValueError(f"mask must have the shape {tuple(shape)}; got {read.shape}")
    return read
