"""The catalogue of common mistakes, each as a change to what a method was given. Right code on the changed inputs
returns what code with the mistake would. The same catalogue serves draws, values and reverse steps, of any process.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from wfverify.processes.shared.inputs import LARGEST_RATE, SHORTEST_TIME
from wfverify.subjects.arrays import rounded
from wfverify.truth.gaussian import GaussianLaw
from wfverify.truth.laws import Diffusion
from wfverify.truth.mutation import CopiesLaw, GeneralRates, LetterLaw, ParentIndependent
from wfverify.truth.populations import Population
from wfverify.truth.reproduction import SimplexLaw
from wfverify.truth.samples import WholeLaw

_no_array = partial(np.empty, 0)


@dataclass(frozen=True)
class Inputs:
    """What a method was given at one time, and the law that it should follow. Each method has only some of these."""

    method: str
    law: Any
    """That of a process, or that of draws from one start. In the second, `tau` overrides the law's own."""
    tau: float
    _: KW_ONLY
    first_tau: float | None = None
    """The time of the first row of the same batch."""
    tokens: np.ndarray = field(default_factory=_no_array)
    states: np.ndarray = field(default_factory=_no_array)
    logits: np.ndarray = field(default_factory=_no_array)
    starts: np.ndarray = field(default_factory=_no_array)
    last_step: bool = False
    step_factor: float = 1.0
    variance_factor: float = 1.0


@dataclass(frozen=True)
class Mistake:
    name: str | Callable[[float], str]
    """For a mistake that has a size, a function of that. Of mistakes that share one, only the first to fit is named."""
    apply: Callable[[Any, float], Inputs]
    """(inputs, size) -> the inputs as the faulty code treats them."""
    sizes: Sequence[float] = (1.0,)
    """The usual sizes, each of which is tried."""
    guess: float | None = None
    """If any other size is possible too: where the fit begins."""
    family: str = ""
    """The mistakes of a family change the worst inputs alike, so one fit gives the size of all."""
    subtle: bool = False
    """Short reverse steps make too few jumps to tell it from its neighbours."""
    rare: bool = False
    """Even at a usual size, it is no likelier than a mistake whose size is fitted."""

    def named(self, size: float) -> str:
        return self.name(size) if callable(self.name) else self.name


def is_masking(law: Any) -> bool:
    chain = law.chain if isinstance(law, LetterLaw) else None
    return isinstance(chain, ParentIndependent) and not chain.arrivals[: law.letters].any()


def catalogue(worst: Inputs, several_times: bool, exact: bool, speedup: float | None) -> Iterator[Mistake]:
    """The mistakes that apply to such inputs as the `worst`.

    `exact`: values are compared, and not draws, so that rounding can be seen too. `speedup`: roughly how many times too
    fast time seems to pass, or None if no size is to be fitted.
    """
    if worst.method in ("loss_rate", "reverse_step"):
        yield from _of_logits(worst, exact)
    if worst.method == "reverse_step":
        yield from _of_steps(worst.law)
        return
    yield from _of_parameters(worst.law, exact, speedup)
    if isinstance(worst.law, Population):
        yield from _of_populations(worst.law)
    elif worst.tau < math.inf:
        yield from _of_time(worst, several_times, exact, speedup)
    if isinstance(worst.law, Diffusion) and worst.tau < math.inf:
        yield from _of_lineages(worst.law, speedup or 1)
    if exact and worst.law.continuous:
        yield from _of_states(worst)


def _changing(name: str, change: Callable[[Any, float], Any]) -> Callable[[Inputs, float], Inputs]:
    """Sets one of the inputs to `change(inputs, size)`."""
    return lambda inputs, size: replace(inputs, **{name: change(inputs, size)})


def _law(change: Callable[[Any, float], Any]) -> Callable[[Inputs, float], Inputs]:
    return _changing("law", lambda inputs, size: change(inputs.law, size))


def _time(change: Callable[[float, float], float]) -> Callable[[Inputs, float], Inputs]:
    return _changing("tau", lambda inputs, size: max(change(inputs.tau, size), min(inputs.tau, SHORTEST_TIME)))


def _of_time(worst: Inputs, several_times: bool, exact: bool, speedup: float | None) -> Iterator[Mistake]:
    """The size is the factor by which the worst time is off."""
    at, law = worst.tau, worst.law
    fitted: dict[str, Any] = {"guess": speedup, "family": "time"}
    yield Mistake("time scaled by {:.4g}".format, _time(lambda tau, size: size * tau), (2, 0.5), rare=True, **fitted)
    if several_times:  # At one time, these are just a scaling.
        clamped = _time(lambda tau, size: (max if size > 1 else min)(tau, size * at))
        yield Mistake(
            lambda size: f"τ clamped to at {'least' if size > 1 else 'most'} {size * at:.2g}", clamped, (), **fitted
        )
        shifted = _time(lambda tau, size: max(tau + (size - 1) * at, tau / 100))
        name = "time shifted by {:.2g}, as by a schedule that is one step off"
        yield Mistake(lambda size: name.format((size - 1) * at), shifted, (), **fitted)
    if worst.first_tau is not None:
        yield Mistake("one τ for the whole batch, the first row's", _changing("tau", lambda given, _: given.first_tau))
    if exact:
        yield Mistake("τ rounded to bfloat16", _time(lambda tau, _: float(rounded(tau, "bfloat16"))))
        yield Mistake("τ rounded to float16", _time(lambda tau, _: float(rounded(tau, "float16"))))
    elif isinstance(law, CopiesLaw) and isinstance(law.chain, ParentIndependent):
        # A letter is redrawn where a uniform number is under its probability, so coarse numbers change that.
        def redrawn(change: Callable[[float], float]) -> Callable[[Inputs, float], Inputs]:
            rate = law.relaxation_rate
            return _time(lambda tau, _: -math.log(max(1 - change(-math.expm1(-rate * tau)), 1e-300)) / rate)

        def nearest(share: float) -> float:
            """PyTorch rounds its uniform numbers to the nearest, and turns 1 into 0."""
            spacing = 2.0 ** (math.frexp(min(share, 0.999))[1] - 8)
            return (math.ceil(share / spacing) - 0.5) * spacing + 2.0**-9

        for coarse in (lambda share: math.ceil(256 * share) / 256, nearest):
            yield Mistake("uniform numbers drawn in bfloat16", redrawn(coarse), rare=True)
        yield Mistake("the probabilities to keep and to change a letter swapped", redrawn(lambda share: 1 - share))


class _TransposedTransitions(GeneralRates):
    def _matrix(self, tau: float) -> np.ndarray:
        return super()._matrix(tau).T


class _TransposedJumps(GeneralRates):
    def into(self, ends: np.ndarray) -> np.ndarray:
        return np.maximum(self.rates[ends], 0)


class _UniformNoise(GaussianLaw):
    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        signal, variance = self.schedule(tau)
        return signal * self.embedding[tokens] + math.sqrt(variance) * rng.random((len(tokens), *self.shape))


class _WithoutNorms(GaussianLaw):
    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        signal, variance = self.schedule(tau)
        return states @ self.embedding.T * signal / variance


@dataclass(frozen=True, eq=False)
class _Scheduled(GaussianLaw):
    other: Callable[[float, float], tuple[float, float]]

    def schedule(self, tau: float) -> tuple[float, float]:
        return self.other(*super().schedule(tau))


_SCHEDULES = {
    "the variance used as the standard deviation": lambda signal, variance: (signal, variance**2),
    "the standard deviation used as the variance": lambda signal, variance: (signal, variance**0.5),
    "the variance 1 − exp(−τ) in place of 1 − exp(−2τ)": lambda signal, variance: (signal, 1 - signal),
    "an embedding that is not shrunk by exp(−τ)": lambda signal, variance: (1, variance),
}


def _of_parameters(law: Any, exact: bool, speedup: float | None) -> Iterator[Mistake]:
    def instead(other: Any) -> Callable[[Inputs, float], Inputs]:
        return _law(lambda *_: other)

    if isinstance(law, GaussianLaw):
        yield from (Mistake(name, instead(_Scheduled(law.embedding, other))) for name, other in _SCHEDULES.items())
        if exact:
            yield Mistake("the embeddings' squared norms left out", instead(_WithoutNorms(law.embedding)))
        else:
            yield Mistake("uniform noise in place of normal noise", instead(_UniformNoise(law.embedding)))
    elif isinstance(law, CopiesLaw):
        states, chain = law.chain.states, law.chain
        if isinstance(chain, GeneralRates):
            jumps = np.maximum(chain.rates.T, 0)
            transposed = GeneralRates(jumps - np.diag(jumps.sum(axis=1)))
            yield Mistake("the rate matrix transposed", instead(replace(law, chain=transposed)))
            parts = {"the transition matrix": _TransposedTransitions, "the rates of the jumps": _TransposedJumps}
            for name, part in parts.items() if exact else ():
                yield Mistake(f"{name} transposed", instead(replace(law, chain=part(chain.rates))))
        elif states > law.letters and not exact:
            last = ParentIndependent(np.roll(chain.arrivals, -1))
            yield Mistake("the last letter used as the mask", instead(replace(law, chain=last)))
        elif np.ptp(chain.arrivals) and chain.arrivals.all():
            uniform = ParentIndependent(np.full(states, chain.fastest / states))
            yield Mistake("π taken as uniform", instead(replace(law, chain=uniform)))
    else:
        yield from _of_mutation(law, exact, speedup)


def _of_mutation(law: Any, exact: bool, speedup: float | None) -> Iterator[Mistake]:
    """For the laws that have ψ and π."""
    if np.ptp(law.pi):
        uniform = [1 / law.letters] * law.letters
        pi = uniform if isinstance(law, WholeLaw) else np.array(uniform)
        yield Mistake("π taken as uniform", _law(lambda law, _: replace(law, pi=pi)))
    if isinstance(law, WholeLaw):
        yield Mistake("letters in reverse order", _law(lambda law, _: replace(law, x0=law.x0[::-1], pi=law.pi[::-1])))
    if law.psi and not isinstance(law, Population):
        rate = _law(lambda law, size: replace(law, psi=min(size * law.psi, LARGEST_RATE)))
        yield Mistake(
            lambda size: f"ψ scaled by {size:.4g}, to {size * law.psi:.3g}" if size else "no mutation at all",
            rate,
            (2, 0.5) if exact else (2, 0.5, 0),  # With no mutation there is no density.
            guess=speedup if isinstance(law, Diffusion) else None,
        )

        def noisier(inputs: Inputs, size: float) -> Inputs:
            return _time(lambda tau, size: size * tau)(rate(inputs, 1 / size), size)

        yield Mistake("noise of twice the variance (τ doubled and ψ halved)", noisier, (2,))
        yield Mistake("noise of half the variance (τ halved and ψ doubled)", noisier, (0.5,))


@dataclass(frozen=True)
class _Miscounted(Diffusion):
    """The count of surviving lineages is shifted, cut at `size`, or held at its mean."""

    how: Literal["shifted", "capped", "renormalised", "mean"] = "shifted"
    size: float = 0

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        counts, weights = super().weights()
        if self.how == "mean":
            return np.array([round(counts @ weights)]), np.ones(1)
        if self.how == "shifted":
            return np.maximum(counts + int(self.size), 0 if self.psi else 1), weights
        # A size between whole numbers mixes its neighbours, so that it can be fitted.
        low, share = max(math.floor(self.size), 1), self.size % 1
        kept, beyond = counts <= low, weights[counts > low]
        ends = beyond.sum() * np.array([1 - share, share])
        if self.how == "renormalised" and kept.any():
            ends = np.array([0, share * beyond[:1].sum()])
        weights = np.concatenate([weights[kept], ends])
        return np.concatenate([counts[kept], [low, low + 1]]), weights / weights.sum()


def _of_lineages(law: Diffusion, speedup: float) -> Iterator[Mistake]:
    def miscounted(how: Any) -> Callable[[Inputs, float], Inputs]:
        return _law(lambda law, size: _Miscounted(law.psi, law.pi, law.x0, law.tau, how=how, size=size))

    yield Mistake("Griffiths' approximation", _law(lambda law, _: replace(law, lineages="griffiths")))
    yield Mistake("one lineage too many", miscounted("shifted"), (1,), rare=True)
    yield Mistake("one lineage too few", miscounted("shifted"), (-1,), rare=True)
    yield Mistake("the mean number of lineages in place of a random one", miscounted("mean"))
    # A cut leaves about as many lineages as the time that seems to have passed would.
    counts, weights = replace(law, tau=law.tau * max(speedup, 1)).weights()
    name, guess = "a series cut at about {:.0f} lineages".format, max(counts @ weights, 1.5)
    yield from (Mistake(name, miscounted(how), (), guess) for how in ("capped", "renormalised"))


def _of_populations(law: Population) -> Iterator[Mistake]:
    def generations(factor: float, more: int) -> Callable[[Inputs, float], Inputs]:
        return _law(lambda law, _: replace(law, generations=max(int(law.generations * factor) + more, 1)))

    yield Mistake("one generation too many", generations(1, 1))
    yield Mistake("one generation too few", generations(1, -1))
    yield Mistake("twice the generations", generations(2, 0))
    yield Mistake("half the generations", generations(0.5, 0))
    if law.copies > 1 and not law.epochs:
        halved = _law(lambda law, _: replace(law, copies=law.copies // 2))
        yield Mistake("half as many copies (a diploid individual has two)", halved)
    if law.epochs:
        yield Mistake("a size that never changes", _law(lambda law, _: replace(law, epochs=())))
    if law.fitness:
        yield Mistake("no selection", _law(lambda law, _: replace(law, fitness=None)))
    if law.mutation:
        # The third is the probability of a change, taken for that of a redraw.
        sizes = sorted({min(law.mutation * factor, 1) for factor in (0, 0.5, law.letters / (law.letters - 1), 2)})
        changed = _law(lambda law, size: replace(law, mutation=size))
        yield Mistake("a mutation probability of {:.4g}".format, changed, sizes)


def _top_k(logits: np.ndarray, k: float) -> np.ndarray:
    least = np.sort(logits, axis=1)[:, -min(int(k), logits.shape[1]), None]
    return np.where(logits >= least, logits, -np.inf)


def _top_p(logits: np.ndarray, p: float) -> np.ndarray:
    return _top_k(logits, 1 + (np.sort(softmax(logits[0]))[::-1].cumsum() < p).sum())


def _coarse_gumbel(logits: np.ndarray, levels: float) -> np.ndarray:
    """The log law of Gumbel-max sampling from uniform numbers on a grid. Only the likeliest letters can win.

    Of all sums of a logit and a Gumbel value, from the largest down, the first to have been drawn wins. Given that a
    letter's number is at most the kth of the grid, it is the kth with probability 1/k.
    """
    best, k = np.argsort(-logits[0])[: 4 * int(levels)], np.arange(1, levels + 1)
    sums = logits[0, best, None] - np.log(-np.log((k - 1) / levels + 1e-10))
    letter, level = np.divmod(np.argsort(-sums, axis=None), len(k))
    none_larger = np.r_[1, np.cumprod(1 - 1 / k[level])[:-1]]
    return np.log(np.bincount(best[letter], none_larger / k[level], logits.shape[1]))[None]


def _of_logits(worst: Inputs, exact: bool) -> Iterator[Mistake]:
    def evidence(given: Inputs) -> np.ndarray:
        return np.nan_to_num(given.law.log_evidence(given.states, given.tau), neginf=0)

    def logits(change: Callable[[np.ndarray, float], np.ndarray]) -> Callable[[Inputs, float], Inputs]:
        return _changing("logits", lambda given, size: change(given.logits, size))

    def posterior(change: Callable[[np.ndarray, float], np.ndarray]) -> Callable[[Inputs, float], Inputs]:
        def changed(given: Inputs, size: float) -> np.ndarray:
            return change(given.logits + given.law.log_evidence(given.states, given.tau), size) - evidence(given)

        return _changing("logits", changed)

    def shifted(axis: int, logits: np.ndarray, size: float) -> np.ndarray:
        logits = np.roll(logits, int(size), axis)
        if axis == 0:
            logits[min(int(size), 0)] = np.nan  # Code may fill the end that is left open in any way.
        return logits

    with_evidence = _changing("logits", lambda given, times: given.logits + times * evidence(given))
    yield Mistake("the evidence is not added to the logits", with_evidence, (-1,))
    yield Mistake("the evidence is added twice", with_evidence)
    yield Mistake("the logits are ignored", logits(lambda logits, _: np.zeros_like(logits)))
    clamped = logits(lambda logits, size: logits.clip(-size, size))
    yield Mistake("logits clamped to a range", clamped, (5, 10, 15, 20, 30, 50, 80), subtle=True)
    yield Mistake("logits shifted by one letter", logits(partial(shifted, 1)), (1, -1))
    temperatures, guess = [*np.arange(10, 27) / 20, 1.5, 2], 0.9 if exact else None
    # Code may sharpen or cut the network's law, or the posterior. Under masking they are one.
    for of in (logits,) if is_masking(worst.law) else (logits, posterior):
        yield Mistake("a temperature of about {:.2g}".format, of(np.divide), temperatures, guess, subtle=True)
        if not exact:
            sizes = [k for k in (2, 3, 5, 10, 20, 40, 50, 64, 100, 200) if k < worst.law.letters]
            yield Mistake("top-k sampling, with k = {:g}".format, of(_top_k), sizes, subtle=True)
            cut = "rare letters cut by top-p sampling, with p = {:g}".format
            yield Mistake(cut, of(_top_p), (0.8, 0.9, 0.95, 0.99), subtle=True)
    # In draws, a smaller ε looks like any other rare slip.
    epsilons = [10.0**-k for k in range(3, 13) if exact or worst.law.letters > 0.02 * 10**k]
    padded = logits(lambda logits, size: np.log(softmax(logits, axis=1) + size))
    yield Mistake("an ε of {:.0e} added to the probabilities".format, padded, epsilons, subtle=True)
    if exact:
        yield Mistake("logits shifted by one position", logits(partial(shifted, 0)), (1, -1))
        yield from _narrowed("logits", "the logits")
        return
    likeliest = posterior(_top_k)
    at_last = _changing("logits", lambda given, size: (likeliest(given, size) if given.last_step else given).logits)
    yield Mistake("the likeliest letter is taken, and not drawn", likeliest)
    yield Mistake("the last step takes the likeliest letter", at_last, subtle=True)
    coarse = "rare letters are lost to Gumbel noise in bfloat16"
    yield Mistake(coarse, posterior(_coarse_gumbel), (256,), subtle=True)


def _narrowed(name: str, words: str) -> Iterator[Mistake]:
    def narrow(dtype: str, given: Inputs, _: float) -> np.ndarray:
        return rounded(getattr(given, name), dtype)

    for dtype in ("bfloat16", "float16"):
        yield Mistake(f"{words} rounded to {dtype}", _changing(name, partial(narrow, dtype)))


def _of_states(worst: Inputs) -> Iterator[Mistake]:
    def normalised(given: Inputs, floor: float) -> np.ndarray:
        x = given.states.clip(min=floor)
        return x / x.sum(axis=1, keepdims=True)

    yield from _narrowed("states", "the state")
    if isinstance(worst.law, SimplexLaw):
        floors, clipped = [10.0**-k for k in range(2, 9)], lambda given, floor: given.states.clip(min=floor)
        yield Mistake("clipping of the state at {:.0e}".format, _changing("states", clipped), floors)
        yield Mistake("clipping at {:.0e}, and normalising".format, _changing("states", normalised), floors)
    if worst.method in ("logpdf", "score"):
        first = _changing("starts", lambda given, _: given.law.one_hot(0 * given.tokens))
        yield Mistake("x0 is ignored, and taken as letter 0", first)


def _of_steps(law: Any) -> Iterator[Mistake]:
    step, variance = (_changing(name, lambda _, size: size) for name in ("step_factor", "variance_factor"))
    yield Mistake("a step twice too long", step, (2,))
    yield Mistake("a step half as long as it should be", step, (0.5,))
    if isinstance(law, LetterLaw):
        yield from () if is_masking(law) else _of_parameters(law, exact=False, speedup=None)
    else:
        yield Mistake("no noise", variance, (0,))
        yield Mistake("noise of half the variance", variance, (0.5,))
        yield Mistake("noise of twice the variance", variance, (2,))
