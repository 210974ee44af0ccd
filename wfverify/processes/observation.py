"""A noisy state together with its evidence: everything that a loss or a reverse step starts from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from wfverify.backends import draws, rows
from wfverify.backends.device import Device, RowFilter
from wfverify.backends.libraries import PLAIN, owner_of
from wfverify.backends.placement import locate
from wfverify.kernels.validation import finish_loss
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, divide, pick, total

NO_POSTERIOR = "logits hold NaN or +inf, or they and the state together rule out every letter"


class Observation(ABC):
    """A process's own part is the methods that start with an underscore, which see only NumPy or CuPy arrays.

    The others take and give the caller's arrays, with no gradient. `shared.observed` adds gradients and tracing.
    """

    wide: bool = False
    """The loss needs float64 whatever the logits' precision."""
    rules_out: ClassVar[bool] = False
    """The evidence may be −∞."""
    reads_bfloat16: ClassVar[bool] = False
    """The loss takes bfloat16 logits as they are. See `rows.float_type`."""

    def __init__(
        self, device: Device, letters: int, shape: tuple[int, ...], state: Array, tau: Array, dtype: Any
    ) -> None:
        """`shape` is that of the positions, and `dtype` that of the evidence. `tau` may have stayed on the host."""
        self.device, self.letters, self.shape = device, letters, shape
        self.state, self.tau, self.dtype = state, tau, np.dtype(dtype)
        self.mask: Array | None = None
        self._known: dict[np.dtype, Array] = {}

    @abstractmethod
    def _log_evidence(self, dtype: np.dtype) -> Array:
        """`log p(state | letter)`, less a constant that leaves the likely letters' values small."""

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        """The loss and its slope in the logits. Both arguments are contiguous, with the whole leading shape."""
        raise NotImplementedError

    def _filtered_loss(self, logits: Array, tokens: Array, shown: RowFilter) -> tuple[Array, Array]:
        """`_loss_rate`, then `finish_loss`. A process whose own kernels do both writes this instead."""
        device, dtype = self.device, rows.float_type(logits)
        with np.errstate(invalid="ignore"):
            unfinished, slope = (device.take(array, dtype) for array in self._loss_rate(logits, tokens))
        loss = device.xp.empty(tokens.shape, dtype)
        device.run_rows(finish_loss, loss.size, self.letters, (*shown, unfinished, loss, slope), dtype, cost=0)
        return loss, slope

    @abstractmethod
    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        """A draw from the bridge between the letter and the state. `earlier` lies where `tau` does."""

    def _push(self, state: Array, surplus: Array, earlier: Array) -> Array:
        """Move a drawn state by the part of the guidance that is no probability. A process that jumps cannot."""
        return state

    def _features(self, shown: RowFilter) -> Array:
        return rows.softmax(self.device, self._evidence(self.dtype), shown=shown)[0]

    def _validate_reachable(self, device: Device, tokens: Array) -> None:
        """Refuse tokens from which the state cannot have come. They have the whole leading shape."""
        evidence = rows.expand(device, self._evidence(np.float64), (*tokens.shape, self.letters))
        good = pick(device, evidence, tokens) > -np.inf
        if not device.holds(good if self.mask is None else good | ~self.mask):
            raise ValueError("state cannot come from tokens in the time tau: pass the tokens that were noised")

    def _reconstruction(self, logits: Array, tokens: Array, shown: RowFilter) -> tuple[Array, Array]:
        evidence = self._evidence(rows.float_type(logits))
        slope, logs = rows.softmax(self.device, logits, evidence, tokens, excess=True, shown=shown)
        return 0 - logs, slope  # Never a negative zero.

    def _evidence(self, dtype: Any) -> Array:
        dtype = np.dtype(dtype)
        if dtype not in self._known:
            self._known[dtype] = self._log_evidence(dtype)
        return self._known[dtype]

    def evidence(self) -> Array:
        with self._beside() as device:
            return device.give(self._evidence(self.dtype), self.mask)

    def features(self, shown: Array | None) -> Array:
        with self._beside(shown) as device:
            if shown is not None:
                shown = read_mask(device, shown, self.shape)
            mask = self.mask if shown is None else shown if self.mask is None else shown & self.mask
            return device.give(self._features(device.row_filter(mask)))

    def loss_rate(self, logits: Array, tokens: Array, sloped: bool) -> tuple[Array, ...]:
        return self._score(self._filtered_loss, self.wide, logits, tokens, sloped)

    def reconstruction(self, logits: Array, tokens: Array, sloped: bool) -> tuple[Array, ...]:
        return self._score(self._reconstruction, False, logits, tokens, sloped)

    def posterior(self, logits: Array, guidance: Array | None) -> Array:
        with self._beside(logits) as device:
            return device.give(self._posterior(device, self._read_logits(device, logits), guidance)[0])

    def reverse_step(self, logits: Array, earlier: Array, guidance: Array | None, rng: Any) -> Array:
        with self._beside(logits) as device:
            logits = self._read_logits(device, logits)
            earlier = inputs.times(device, earlier, "earlier", shortest=0.0)
            shape = inputs.common_shape(logits=logits.shape[:-1], state=self.shape, earlier=earlier.shape)
            if not (isinstance(earlier, np.ndarray) and isinstance(self.tau, np.ndarray)):
                earlier, self.tau = device.take(earlier), device.take(self.tau)
            if not device.holds(good := (earlier <= self.tau) & (self.tau < np.inf)):
                raise ValueError("a reverse step needs earlier <= tau, and a finite tau")
            earlier, rng = device.replace_invalid(good, earlier, 0.0), device.seeded(rng)
            return device.give(self._reverse_step(device, shape, logits, earlier, guidance, rng))

    def _reverse_step(
        self, device: Device, shape: tuple[int, ...], logits: Array, earlier: Array, guidance: Array | None, rng: Any
    ) -> Array:
        """Draw a letter from the posterior, and then the bridge to it."""
        (posterior, surplus), rng = self._posterior(device, logits, guidance), inputs.generator(rng)
        letter = draws.categorical(device, inputs.seed_key(rng), rows.expand(device, posterior, (*shape, self.letters)))
        state = self._step_back(letter, earlier, rng)
        return state if surplus is None else self._push(state, surplus, earlier)

    def _score(
        self,
        term: Callable[[Array, Array, RowFilter], tuple[Array, Array]],
        wide: bool,
        logits: Array,
        tokens: Array,
        sloped: bool,
    ) -> tuple[Array, ...]:
        """A term of the loss and, if `sloped`, its slope. They are float32 at least, and 0 at padding."""
        with self._beside(logits, tokens) as device:
            logits, tokens = (
                self._read_logits(device, logits),
                inputs.letters(device, tokens, self.letters, mask=self.mask),
            )
            shape = inputs.common_shape(logits=logits.shape[:-1], tokens=tokens.shape, state=self.shape)
            dtype, working = rows.float_type(logits), np.float64 if wide else None
            logits, tokens = (
                rows.expand(device, logits, (*shape, self.letters), working),
                rows.expand(device, tokens, shape),
            )
            if self.rules_out:
                self._validate_reachable(device, tokens)
            mask = None if self.mask is None else rows.expand(device, self.mask, shape)
            loss, slope = term(logits, tokens, device.row_filter(mask))
            return tuple([device.give(device.take(array, dtype)) for array in ((loss, slope) if sloped else (loss,))])

    def _beside(self, *values: Any) -> Device:
        """The device for a call with further arguments. Bad input to `observe` spoils it, but not the reverse."""
        device = locate(*values, self.state)
        if device.library is PLAIN:
            device.library = self.device.library
        self.device.waits = device.waits  # `no_wait` may have begun or ended since `observe`.
        if self.device.unread is not None:
            device.inherit(self.device.unread)
        return device

    def _posterior(self, device: Device, logits: Array, guidance: Array | None) -> tuple[Array, Array | None]:
        """The guided posterior, and what had to be cut from it to leave probabilities."""
        xp, evidence = device.xp, self._evidence(np.float64)
        shape = (*inputs.common_shape(logits=logits.shape[:-1], state=self.shape), self.letters)
        if self.mask is not None:
            device.fill_rows(evidence, self.mask, 0.0)
        posterior, logs = rows.softmax(device, rows.expand(device, rows.widened(logits), shape, np.float64), evidence)
        good = defined = ~xp.isnan(logs) if self.mask is None else ~(xp.isnan(logs) & self.mask)
        if guidance is not None:
            guidance = device.take(guidance, np.float64)
            if guidance.shape not in (shape, (*self.shape, self.letters)):
                raise ValueError(f"guidance must have the evidence's shape {shape}; got {guidance.shape}")
            good = defined & xp.isfinite(total(guidance))
        if not device.holds(good):
            if defined.all():
                raise ValueError("guidance must be finite")
            raise ValueError(NO_POSTERIOR)
        if self.mask is not None or not device.waits:
            device.fill_rows(posterior, device.take(~xp.isnan(logs)), 1 / self.letters)
        if guidance is None:
            return posterior, None
        guided = posterior + device.replace_invalid(good[..., None], guidance, 0.0)
        # The tiny term is for guidance that would cut every letter.
        allowed = xp.where(posterior > 0, xp.maximum(guided, 0) + 1e-100 * posterior, 0)
        allowed = divide(allowed, total(allowed)[..., None])
        return allowed, guided - allowed

    def _read_logits(self, device: Device, logits: Array) -> Array:
        """As floats or, if the class reads them so, as the bits of bfloat16."""
        if self.reads_bfloat16 and (bits := owner_of(logits).bfloat16_bits(logits)) is not None:
            logits = device.take(bits)
        else:
            logits = inputs.numbers(device, "logits", logits)
            logits = device.take(logits, np.float32 if logits.dtype in (np.float16, np.float32) else np.float64)
        if logits.shape[-1:] != (self.letters,):
            raise ValueError(f"logits must have {self.letters} letters on their last axis; got shape {logits.shape}")
        return logits


def precision(dtype: Any, points: Array) -> np.dtype:
    """The caller's choice, or else that of the points."""
    return inputs.float_type(np.float32 if dtype is None and points.dtype == np.float32 else dtype)


def read_mask(device: Device, mask: Array, shape: tuple[int, ...], name: str = "mask") -> Array:
    read: Array = inputs.mask(device, mask, name)
    if read.shape != tuple(shape):
        raise ValueError(f"{name} must have the shape {tuple(shape)}; got {read.shape}")
    return read
