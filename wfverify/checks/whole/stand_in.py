"""The stand-in for a user's network: the exact predictor of a known source, which records all that it is shown."""

import inspect
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import numpy as np
from scipy.special import softmax

from wfverify.checks.whole.source import NEVER, Source
from wfverify.predictor import Output
from wfverify.processes.protocol import Process
from wfverify.reference.parameters import Parameters
from wfverify.subjects.arrays import installed, to_host
from wfverify.subjects.functions import FunctionError, FunctionRaised, name_of, real_numbers

Record = TypeVar("Record")
Library = Literal["torch", "jax", "numpy"]
LOSS_LENGTH, SAMPLER_LENGTH = 8, 16
"""Of the rows, by default."""
NARROW = 8
"""So many letters stand for a large vocabulary, where the user's code takes narrow logits."""
NO_GRADIENT = "the loss has no gradient in the model's logits, so it cannot train the model"
_KEYWORDS = (
    ("input_ids", "x", "x_t", "xt", "tokens", "state"),
    ("t", "time", "timestep", "timesteps", "sigma", "tau"),
    ("attention_mask", "mask"),
)
_OFFSET = 2.0  # Logits are not normalised, so code that takes them for log-probabilities is wrong.
_SURE = 30.0
_LIBRARY_FILE = re.compile(r"[/\\](torch|jax|numpy|wfverify)[/\\]")


@dataclass(frozen=True)
class Setup:
    """What the user declared. The arguments are those of `testing.assert_training` and `assert_generation`."""

    function: Callable[..., Any]
    process: Process
    mask_id: int | None = None
    arrays: Library = "torch"
    schedule: Callable[[np.ndarray], Any] | None = None
    returns: Output = "posterior_logits"
    length: int = LOSS_LENGTH
    carry_over: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function) or not (self.schedule is None or callable(self.schedule)):
            raise ValueError("the function to check must be callable, and so must a schedule")
        if self.arrays not in get_args(Library) or not installed(self.arrays):
            usable = ", ".join(filter(installed, get_args(Library)))
            raise ValueError(f"arrays must name an installed library ({usable}), got {self.arrays!r}")
        if self.returns not in get_args(Output):
            raise ValueError(f"returns must be one of {get_args(Output)}, got {self.returns!r}")
        if self.length not in range(8, 1025):
            raise ValueError(f"length must be a whole number from 8 to 1,024, got {self.length!r}")
        if not self.masking and (self.mask_id is not None or self.carry_over):
            raise ValueError(f"mask_id and carry_over apply only to masking, and not to {self.process}")
        if self.mask not in range(self.given.letters + 1):
            raise ValueError(f"mask_id must be from 0 to {self.given.letters}, the vocabulary's size, got {self.mask}")

    @cached_property
    def given(self) -> Parameters:
        return Parameters.of(self.process)

    @cached_property
    def masking(self) -> bool:
        given = self.given
        rates = given.arrivals if given.kind == "Discrete" else None
        return rates is not None and given.states == given.letters + 1 and not rates[:-1].any()

    @property
    def mask(self) -> int:
        return self.given.letters if self.mask_id is None else self.mask_id

    @cached_property
    def source(self) -> Source:
        """Over the whole vocabulary."""
        ids = np.arange(self.given.letters)
        return Source(ids[ids != self.mask], len(ids) + (self.masking and self.mask == len(ids)))

    @cached_property
    def parameters(self) -> set[str]:
        return set(inspect.signature(self.function).parameters)

    def tau(self, t: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return to_host(self.schedule(t)).astype(float) if self.schedule else t

    def masked_share(self, tau: np.ndarray) -> np.ndarray:
        assert self.given.arrivals is not None
        return -np.expm1(-self.given.arrivals[-1] * tau)


@dataclass
class Call:
    """One call of the model. Each array opens with the axes (rows, length)."""

    state: np.ndarray
    """Under masking, tokens."""
    tau: np.ndarray
    """NaN if it was told no time."""
    attended: np.ndarray
    laws: np.ndarray
    """Of each position's class: under masking given the other positions, and otherwise given all."""
    by_features: bool
    gradient: np.ndarray | None = None
    """Of the user's result, in the answer."""


@dataclass
class StandIn:
    setup: Setup
    source: Source
    rng: np.random.Generator
    calls: list[Call] = field(default_factory=list)
    """Those of the last run."""
    prompt: np.ndarray | None = None
    """Positions that a trained network knows to be clean. Only a mask shows that by itself."""
    answer: np.ndarray | None = None
    """If set, the stand-in is sure of these tokens in every row, whatever it is shown."""

    @cached_property
    def _runner(self) -> Any:
        if self.setup.arrays == "numpy":
            return self._run_in_numpy
        return import_module(f"wfverify.checks.whole.in_{self.setup.arrays}").Runner(self).run

    def _run_in_numpy(self, arguments: tuple[Any, ...], keywords: dict[str, Any], differentiate: bool) -> np.ndarray:
        arguments, keywords = deepcopy((arguments, keywords))  # The user's function may write to them.
        return numbers(self.setup.function(lambda *a, **k: self.predict(self.read(a, k)), *arguments, **keywords))

    def run(self, *arguments: Any, differentiate: bool = False, **offered: Any) -> np.ndarray:
        """The result of the user's function, which gets those of the `offered` keywords that it names."""
        self.calls, setup, seed = [], self.setup, int(self.rng.integers(2**31))
        offered |= {"seed": seed, "rng": np.random.default_rng(seed)}
        if setup.arrays == "jax":
            offered |= dict.fromkeys(("key", "rng"), import_module("jax").random.key(seed))
        keywords = {name: value for name, value in offered.items() if name in setup.parameters}
        try:
            result = self._runner(arguments, keywords, differentiate)
        except FunctionError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [each for each in frames if not _LIBRARY_FILE.search(each.filename)][-1:] or frames[-1:]
            where = f"{Path(last[0].filename).name}:{last[0].lineno}"
            message = f"{name_of(setup.function)} raised {type(error).__name__} at {where}: {error}"
            raise FunctionRaised(message) from error
        if not self.calls:
            raise FunctionError(f"{name_of(setup.function)} never called the model that it was given")
        return result

    def narrowed(self, works: Callable[["StandIn"], bool]) -> "StandIn":
        """The narrowest stand-in with which the user's function `works`, or else this one.

        Logits over a large vocabulary are dear. Narrow ones leave the mask's out, or reach just as far as it.
        """
        for width in (NARROW + 1, self.setup.mask + 1) if self.setup.masking else ():
            if NARROW < width < self.source.width / 2:
                with suppress(FunctionError):
                    if works(model := StandIn(self.setup, Source(self.source.letters[:NARROW], width), self.rng)):
                        return model
        return self

    def shown(self, name: str) -> np.ndarray:
        """That field of the last run's calls, with their rows joined."""
        return np.concatenate([getattr(call, name) for call in self.calls])

    def read(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The state, time and attention mask among the arguments of a call. The last two may be None."""
        state, t, attended = (next((keywords[name] for name in names if name in keywords), None) for names in _KEYWORDS)
        state, *others = arguments if state is None else (state, *arguments)
        for other in (other for other in others if other is not None):
            shape, floats = tuple(np.shape(other)), "float" in str(getattr(other, "dtype", "float"))
            if shape == tuple(state.shape[:2]) and (not floats or t is not None or self._times_are_unused):
                attended = other if attended is None else attended
            elif t is None:
                t = other
        return state, t, attended

    @property
    def _times_are_unused(self) -> bool:
        return self.setup.masking and not self.setup.schedule

    def takes_features(self, state: Any, t: Any) -> bool:
        """Whether it is called as a wfverify predictor is, with `softmax(evidence)` alone."""
        return t is None and state.shape[2:] == (self.setup.given.letters,) and "float" in str(state.dtype)

    def width(self, state: Any, t: Any) -> int:
        return self.setup.given.letters if self.takes_features(state, t) else self.source.width

    def predict(self, shown: tuple[Any, ...], host: Callable[[Any], np.ndarray] = np.asarray) -> np.ndarray:
        """From what `read` found, records the call and gives the answer in float32."""
        state, (t, attended) = host(shown[0]), (None if each is None else host(each) for each in shown[1:])
        setup, source, shape = self.setup, self.source, state.shape[:2]
        tau = np.full(shape, np.nan)
        if t is not None and not self._times_are_unused:
            tau = setup.tau(np.broadcast_to(t.reshape(len(t) if t.ndim else 1, -1).astype(float), shape))
        attended = np.ones(shape) if attended is None else attended
        if attended.ndim > 2:  # A mask for each query, of which the first is never padding.
            attended = attended.reshape(len(attended), -1, shape[1])[:, 0]
        attended = np.broadcast_to(attended == 0 if attended.min() < 0 else attended != 0, shape)

        width, by_features, evidence = self.width(state, t), self.takes_features(state, t), None
        if by_features:  # Features hide padding by being uniform.
            attended = np.ptp(state, axis=-1) > 0
        if setup.masking:
            if by_features:
                state = np.where(state.max(axis=-1) > 0.9, state.argmax(axis=-1), setup.mask)
            if state.ndim != 2 or state.dtype.kind not in "iu":
                raise FunctionError(f"the model takes tokens of shape (rows, length), not {state.dtype} {state.shape}")
            visible = source.holds(state)
            local = np.where(visible[..., None], source.shares[np.where(visible, state, 0)] > 0, 1.0)
        else:
            evidence = self._evidence(state, None if t is None else tau)
            local = softmax(evidence, axis=-1) @ source.shares
        local[~attended] = 1
        laws = softmax(source.chain.predict(local), axis=-1)
        logits = source.logits(laws)

        if evidence is not None:
            laws = laws * local / (laws * local).sum(axis=-1, keepdims=True)
            if setup.returns != "logits":
                logits += (evidence - evidence.max(axis=-1, keepdims=True)).clip(min=NEVER)
        if self.answer is not None:
            sure = np.where(self.answer[:, None] == np.arange(source.width), 0, -_SURE)
            logits[:] = np.where(source.share > 0, sure, NEVER)
        if setup.carry_over:
            logits[visible] = NEVER
            logits[*np.nonzero(visible), state[visible]] = 0
        self.calls.append(Call(state.copy(), tau, attended, laws, by_features))
        logits += _OFFSET
        return (softmax(logits, axis=-1) if setup.returns == "posterior" else logits)[..., :width]

    def _evidence(self, state: np.ndarray, tau: np.ndarray | None) -> np.ndarray:
        """From the fast code, since the truths take one τ at a time. Wrong evidence could only raise the ELBO."""
        if self.takes_features(state, tau):
            return np.log(state.astype(float).clip(min=1e-300))
        if tau is None:
            raise FunctionError(f"under {self.setup.process} the model needs the time: call it as model(state, t)")
        if not (tau >= 0).all():
            raise FunctionError(f"the model was told τ = {tau.min():g}; schedule= must map your t to τ")
        shortest, longest = self.setup.process.time_range
        tau = tau.clip(1e-6, 10 * longest)
        if self.prompt is not None:
            tau = np.where(np.resize(self.prompt, tau.shape), shortest, tau)
        tau = tau[:, :1] if (tau == tau[:, :1]).all() else tau
        return self.setup.process.observe(state, tau, dtype=np.float64).evidence


def numbers(result: Any) -> np.ndarray:
    """What the user's function returned, on the host."""
    if (array := real_numbers(result)) is None:
        raise FunctionError(f"the function returned {result!r:.60}, not a number or an array of numbers")
    return array


def concatenated(parts: list[Record]) -> Record:
    """Of dataclasses of one type, whose fields are all arrays: each field joined along its first axis."""
    return type(parts[0])(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seeds the global generators that a user's code may draw from, and restores them afterwards."""
    seed = int(rng.integers(2**31))
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed + 1)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed + 2)
        yield
