"""What a predictor is shown of a batch of noisy sequences, and how its answer becomes logits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from wfverify.backends.device import Device
from wfverify.backends.libraries import owner_of
from wfverify.backends.rows import float_type, widened
from wfverify.processes.discrete import Discrete
from wfverify.processes.protocol import Process
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array
from wfverify.processes.shared.observed import Observed

Input = Literal["features", "evidence", "state", "tau", "tau_by_position", "mask"]
Output = Literal["logits", "posterior_logits", "posterior"]
Extras = Mapping[str, Any]

# Wide enough for probabilities in bfloat16. Logits that are taken for probabilities miss it by far.
POSTERIOR_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Predictor:
    """A network, with what it takes and returns. A bare function `f` stands for `Predictor(f)`.

    Parameters
    ----------
    function : callable
        Called with one positional argument for each name in `takes`, and with any `extras` as keywords.
        It returns an array, or an object whose `.logits` is one.
    takes : sequence of str
        - "features": `softmax(evidence)`, shape (sequences, length, C).
        - "evidence": of that shape, with 0 as each position's largest.
        - "state": as the process's `noise` returns it. At padding, `Discrete` shows your own token if it is a state.
        - "tau": shape (sequences, 1).
        - "tau_by_position": shape (sequences, length). It is τ_min where a letter is given or fixed.
        - "mask": boolean, shape (sequences, length); False at padding.
    returns : str
        What the result is. Its shape is (sequences, length, C); a further column for a mask state is dropped.

        - "logits": the posterior is `softmax(logits + evidence)`.
        - "posterior_logits": their softmax is the posterior, among the letters that the state allows.
        - "posterior": probabilities.
    mask_id : int, optional
        Under masking, the network's own id for the mask, from 0 to C. The state shows it in place of C. As a letter
        it has probability 0, so it is never generated, and it is refused in the tokens.
    repeat_rows : bool
        True if the function learns of its rows only through its arguments. A call may then hold several copies of
        the same sequences, with their `extras`, so that a few sequences fill a batch.

    Examples
    --------
    >>> import numpy as np
    >>> from wfverify import Discrete, negative_elbo, rates
    >>> def network(x_t, t):
    ...     return np.zeros((*x_t.shape, 5))
    >>> flat = Predictor(network, takes=("state", "tau"), returns="posterior_logits")
    >>> round(negative_elbo(Discrete(rates.absorbing(4)), flat, np.zeros((64, 64), int), rng=0).mean, 1)
    1.4
    """

    function: Callable[..., Array]
    takes: Sequence[Input] = ("features",)
    returns: Output = "logits"
    mask_id: int | None = None
    repeat_rows: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"a predictor must be callable; got {self.function!r:.80}")
        if isinstance(self.takes, str) or not self.takes or not set(self.takes) <= set(get_args(Input)):
            raise ValueError(f"takes must be a tuple of names among {get_args(Input)}; got {self.takes!r}")
        if self.returns not in get_args(Output):
            raise ValueError(f"returns must be one of {get_args(Output)}; got {self.returns!r}")
        if self.mask_id is not None and "state" not in self.takes:
            raise ValueError(f'mask_id is shown in the state, so takes must name "state"; got {self.takes!r}')


PredictorLike = Predictor | Callable[..., Array]


def as_predictor(predictor: PredictorLike, process: Process) -> Predictor:
    if not isinstance(predictor, Predictor):
        return Predictor(predictor)
    if predictor.mask_id is not None:
        if not process.masking_rate:
            raise ValueError(f"mask_id needs the masking process, Discrete(rates.absorbing(C)); got {process}")
        inputs.whole_number("mask_id", predictor.mask_id, 0, process.letters)
    return predictor


def input_type(device: Device, dtype: Any) -> np.dtype:
    return inputs.float_type(device.usual_float if dtype is None else dtype)


def read_extras(extras: Extras | None, sequences: int) -> Extras:
    if not isinstance(extras, Mapping | None):
        raise ValueError(f"extras must map keywords to arrays; got {type(extras).__name__}")
    for name, value in (extras or {}).items():
        shape = (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))
        if shape[:1] != (sequences,):
            raise ValueError(f"extras[{name!r}] must have a row for each of {sequences} sequences; got shape {shape}")
    return extras or {}


def cut_extras(extras: Extras, rows: slice) -> Extras:
    return {name: value[rows] for name, value in extras.items()}


def _repeat_extras(extras: Extras, rows: int) -> Extras:
    def repeated(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return value * (rows // len(value))
        return value if len(value) == rows else value[np.arange(rows) % len(value)]

    return {name: repeated(value) for name, value in extras.items()}


@dataclass(frozen=True)
class NoisyBatch:
    """Noisy sequences as the device's own arrays.

    The state and the evidence are float64 until a predictor is shown them: at small τ, float32 cannot tell close
    letters apart.
    """

    device: Device
    process: Process
    state: Array
    tau: np.ndarray
    """Shape (rows, 1)."""
    dtype: np.dtype
    """Of the floats that a predictor is shown."""
    mask: Array | None = None
    fixed: Array | None = None
    """Letters that are known for sure, and -1 elsewhere."""
    tokens: Array | None = None
    """The caller's own, which `Discrete` shows at padding."""

    @cached_property
    def seen(self) -> Observed:
        return self.process.observe(self.state, self.tau, dtype=np.float64)

    @cached_property
    def ignored(self) -> Array:
        """The positions at which an answer plays no part. Attention may well give NaN there."""
        ignored = self.device.xp.zeros(self.state.shape[:2], bool) if self.mask is None else ~self.mask
        return ignored if self.fixed is None else ignored | (self.fixed >= 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.state.shape[:2], self.process.letters)

    def moved(self, state: Array, tau: Any) -> "NoisyBatch":
        """The same sequences in another state, at one time or at one for each row."""
        return replace(self, state=state, tau=np.full(self.tau.shape, tau))

    def shown(self, name: Input, mask_id: int | None = None) -> Array:
        """A new array, since a predictor may write to its input."""
        device, xp = self.device, self.device.xp
        match name:
            case "features":
                return self._with_fixed(self.seen.features(self.mask).astype(self.dtype), 0, 1)
            case "evidence":
                evidence = self.seen.evidence - self.seen.evidence.max(axis=-1, keepdims=True)
                evidence[self.ignored] = 0
                return self._with_fixed(evidence.astype(self.dtype, copy=False), -np.inf, 0)
            case "state":
                state = self.state.astype(self.dtype if self.state.dtype.kind == "f" else self.state.dtype)
                if self.fixed is not None:
                    state[self.fixed >= 0] = device.take(self.process.noise(self.fixed[self.fixed >= 0], 0.0))
                if isinstance(self.process, Discrete) and self.mask is not None and self.tokens is not None:
                    own = self.tokens.astype(np.int64)
                    state = xp.where(~self.mask & (own >= 0) & (own < self.process.states), own, state)
                return state if mask_id is None else xp.where(state == self.process.letters, mask_id, state)
            case "tau":
                return device.take(self.tau).astype(self.dtype)
            case "tau_by_position":
                tau = xp.repeat(self.shown("tau"), self.shape[1], axis=1)
                if self.fixed is not None:
                    tau[self.fixed >= 0] = self.process.time_range[0]
                return tau
            case "mask":
                return xp.ones(self.shape[:2], bool) if self.mask is None else self.mask.copy()

    def _with_fixed(self, values: Array, others: float, own: float) -> Array:
        if self.fixed is not None:
            rows, positions = self.device.xp.nonzero(self.fixed >= 0)
            values[rows, positions] = others
            values[rows, positions, self.fixed[rows, positions]] = own
        return values

    def ask(self, predictor: Predictor, extras: Extras, size: int | None = None, name: str = "predictor") -> Array:
        """Its answers to calls of `size` rows, in their own precision and width. bfloat16 comes as its bits.

        The result may be the predictor's own memory. Read it through `read` or `logits`.
        """
        device, (rows, length, letters), answers = self.device, self.shape, []
        with device.no_gradient():  # A guide needs gradients, but not those of a learned embedding.
            arguments, size = [self.shown(each, predictor.mask_id) for each in predictor.takes], size or rows
        for first in range(0, rows, size):
            count = min(size, rows - first)
            given = (device.give(each[first : first + size]) for each in arguments)
            answer = predictor.function(*given, **_repeat_extras(extras, count))
            answer = getattr(answer, "logits", answer)
            allowed = [(count, length, width) for width in (letters, getattr(self.process, "states", letters))]
            if tuple(getattr(answer, "shape", ())) not in allowed:
                raise ValueError(
                    f"the {name} must return an array of shape {allowed[0]}; got "
                    f"{getattr(answer, 'shape', type(answer).__name__)}. What belongs to each sequence goes in extras="
                )
            bits = owner_of(answer).bfloat16_bits(answer)
            answer = device.take(answer if bits is None else bits)
            if size >= rows:
                return answer
            answers.append(answer.copy())  # The next call may overwrite it.
        return device.xp.concatenate(answers)

    def read(self, answers: Array, hidden: float) -> Array:
        """A float64 copy at every position, with `hidden` at those that are ignored."""
        values = widened(answers[..., : self.process.letters]).astype(np.float64, order="C")
        values[self.ignored] = hidden
        return values

    def logits(self, predictor: Predictor, answers: Array, at: tuple[np.ndarray, ...] | None = None) -> Array:
        """The logits to which the evidence is added, whatever the predictor returns.

        Under masking, `at` gives the rows and positions of some masks. Only those are copied, and float32 stays so.
        """
        xp, letters = self.device.xp, self.process.letters
        if at is None:
            logits = self.read(answers, 1 / letters)
        else:
            logits = widened(answers[self.device.take(at[0]), self.device.take(at[1]), :letters])
            logits = logits.astype(float_type(logits), copy=False)
        if predictor.returns == "posterior":
            good = (logits.min(axis=-1) >= 0) & (abs(logits.sum(axis=-1) - 1) <= POSTERIOR_SUM_TOLERANCE)
            if not good.all():
                rule = 'be non-negative and sum to 1 (for logits, say returns="posterior_logits")'
                raise inputs.refuse("the predictor's posterior", rule, logits, good)
            with np.errstate(divide="ignore"):
                xp.log(logits, out=logits)
        if predictor.returns != "logits" and at is None:  # A mask's evidence is the same for every letter.
            evidence = self.device.take(self.seen.evidence)
            logits -= xp.where(evidence > -np.inf, evidence, 0)
        if predictor.mask_id is not None:
            logits[..., predictor.mask_id : predictor.mask_id + 1] = -np.inf  # No column, if the id is C.
        return logits
