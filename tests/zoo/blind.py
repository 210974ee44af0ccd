"""Subjects written without sight of the checks: a few right implementations, and bugs that each change one piece."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import torch
from scipy.linalg import expm
from scipy.special import gammaln, kl_div, softmax, xlogy

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates

# One-way flow around a cycle, so that the matrix is not reversible.
CYCLE = np.array([[-1.3, 1.0, 0.2, 0.1], [0.1, -0.9, 0.6, 0.2], [0.3, 0.1, -1.6, 1.2], [0.7, 0.2, 0.1, -1.0]])
EMBEDDING = np.random.default_rng(5).normal(size=(12, 6))

PROCESSES = {
    "masking": lambda: Discrete(rates.absorbing(27)),
    "masking 8192": lambda: Discrete(rates.absorbing(8192)),
    "masking 30522": lambda: Discrete(rates.absorbing(30_522)),
    "uniform": lambda: Discrete(rates.uniform(27)),
    "uniform 1000": lambda: Discrete(rates.uniform(1000)),
    "cycle": lambda: Discrete(CYCLE),
    "gaussian": lambda: Gaussian(EMBEDDING),
    "simplex": lambda: WrightFisher(4.0, [0.1, 0.2, 0.3, 0.4]),
    "sparse simplex": lambda: WrightFisher(0.02, [0.25] * 4),
    "moran": lambda: Moran(3.0, [0.2, 0.3, 0.5], copies=8),
    "copies": lambda: MutationOnly(CYCLE, copies=12),
    "masked copies": lambda: MutationOnly(rates.absorbing(4), copies=5),
}


@dataclass(frozen=True)
class Entry:
    """A subject, where it is tried, and its true fault. `report` names the public thread that suggested it."""

    subject: type
    process: str
    methods: tuple[str, ...]
    fault: str = ""
    report: str = ""


RIGHT, WRONG = {}, {}


def right(process, *methods):
    def add(subject):
        RIGHT[subject.__name__] = Entry(subject, process, methods)
        return subject

    return add


def wrong(process, method, fault, report=""):
    def add(subject):
        WRONG[subject.__name__] = Entry(subject, process, (method,), fault, report)
        return subject

    return add


class Subject:
    arrays = "numpy"

    def __init__(self, process):
        self.process = process
        self.letters = process.letters


def column(tau):
    """A float64 time that broadcasts over letters."""
    return np.asarray(tau, dtype=float)[..., None]


def double(values):
    return torch.as_tensor(values, dtype=torch.float64)


def choose(weights, generator):
    total = np.cumsum(weights, -1)
    return (total <= generator.random((*total.shape[:-1], 1)) * total[..., -1:]).sum(-1)


def pick(values, index):
    return np.take_along_axis(values, index[..., None], -1)


# Masking


@right("masking", "noise", "loss_rate", "reverse_step")
class TorchMasking(Subject):
    """Gumbel sampling in float64."""

    arrays = "torch"

    def noise(self, tokens, tau, rng):
        hidden = self.hidden(tokens.shape, -torch.expm1(-double(tau)), torch.Generator().manual_seed(rng))
        return tokens.masked_fill(hidden, self.letters)

    def hidden(self, shape, chance, generator):
        return torch.rand(shape, generator=generator, dtype=torch.float64) < chance

    def loss_rate(self, logits, tokens, state, tau):
        return torch.where(state == self.letters, self.surprise(logits, tokens), 0) * self.weight(double(tau))

    def surprise(self, logits, tokens):
        return -logits.log_softmax(-1).gather(-1, tokens[..., None])[..., 0]

    def weight(self, tau):
        return 1 / tau.expm1()

    def reverse_step(self, logits, state, tau, earlier, rng):
        generator = torch.Generator().manual_seed(rng)
        chance = 1 - torch.expm1(-double(earlier)) / torch.expm1(-double(tau))
        shown = self.shown(state == self.letters, chance, generator)
        result = state.clone()
        result[shown] = self.letter(logits[shown].double(), generator).to(state.dtype)
        return result

    def shown(self, masked, chance, generator):
        return masked & (torch.rand(masked.shape, generator=generator, dtype=torch.float64) < chance)

    def letter(self, logits, generator):
        uniform = torch.rand(logits.shape, generator=generator, dtype=torch.float64)
        return (logits - (-uniform.log()).log()).argmax(-1)


@right("masking", "noise", "loss_rate", "draw_times")
class LogLinearMasking(Subject):
    """All in float32, with padding, and stratified times that are uniform in the masked share."""

    arrays = "torch"
    time_range = (-np.log1p(-1e-3), -np.log(1e-3))

    def noise(self, tokens, tau, rng, mask=None):
        chance = -torch.expm1(-torch.as_tensor(tau, dtype=torch.float32))
        hidden = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(rng)) < chance
        return tokens.masked_fill(hidden if mask is None else hidden & mask, self.letters)

    def loss_rate(self, logits, tokens, state, tau, mask=None):
        scored = state == self.letters if mask is None else (state == self.letters) & mask
        labels = tokens.masked_fill(~scored, -100).long()
        surprise = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
        return surprise.view(tokens.shape) / torch.as_tensor(tau, dtype=logits.dtype).expm1()

    def draw_times(self, count, rng):
        offset = torch.rand(count, 1, generator=torch.Generator().manual_seed(rng))
        share = 1e-3 + 0.998 * (torch.arange(count)[:, None] + offset) / count
        return -torch.log1p(-share), 0.998 / (1 - share)


@right("masking", "noise", "loss_rate", "reverse_step")
class JaxMasking(Subject):
    arrays = "jax"

    def noise(self, tokens, tau, rng):
        return jnp.where(
            jax.random.bernoulli(jax.random.key(rng), -jnp.expm1(-tau), tokens.shape), self.letters, tokens
        )

    def loss_rate(self, logits, tokens, state, tau):
        surprise = -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[..., None], -1)[..., 0]
        return jnp.where(state == self.letters, surprise, 0) / jnp.expm1(tau)

    def reverse_step(self, logits, state, tau, earlier, rng):
        when, which = self.keys(rng)
        stays = jax.random.uniform(when, state.shape) < jnp.expm1(-earlier) / jnp.expm1(-tau)
        return jnp.where((state == self.letters) & ~stays, self.letter(which, logits), state)

    def keys(self, seed):
        return jax.random.split(jax.random.key(seed))

    def letter(self, key, logits):
        return jax.random.categorical(key, logits)


@right("masking 30522", "loss_rate", "reverse_step")
class TextMasking(TorchMasking):
    """Sampling by the inverse distribution function."""

    def letter(self, logits, generator):
        total = logits.softmax(-1).cumsum(-1)
        uniform = torch.rand(len(logits), 1, generator=generator, dtype=torch.float64)
        return torch.searchsorted(total, uniform * total[:, -1:], right=True)[:, 0]


@right("masking", "reverse_step")
class EulerMasking(Subject):
    """A first-order step, which shows all that is left when it reaches 0."""

    def reverse_step(self, logits, state, tau, earlier, rng):
        generator = np.random.default_rng(rng)
        chance = np.where(earlier == 0, 1, (tau - earlier) / np.expm1(tau))
        shown = (state == self.letters) & (generator.random(state.shape) < chance)
        return np.where(shown, choose(softmax(logits.astype(float), -1), generator), state)


@wrong("masking", "noise", "a row with no mask is given one")
class AtLeastOneMask(TorchMasking):
    def hidden(self, shape, chance, generator):
        uniform = torch.rand(shape, generator=generator, dtype=torch.float64)
        return (uniform < chance) | (uniform == uniform.amin(-1, keepdim=True))


@wrong("masking", "noise", "the uniform numbers are drawn in bfloat16")
class CoarseMaskDraws(TorchMasking):
    def hidden(self, shape, chance, generator):
        return torch.rand(shape, generator=generator, dtype=torch.bfloat16).double() < chance


@wrong("masking", "noise", "the chances to keep and to mask are swapped", "dome272/MaskGIT-pytorch#16")
class KeepsWhatItShouldMask(TorchMasking):
    def hidden(self, shape, chance, generator):
        return ~super().hidden(shape, chance, generator)


@wrong("masking", "loss_rate", "the weight is 1/t for the masked share t, without dt/dτ")
class WeightPerShare(TorchMasking):
    def weight(self, tau):
        return -1 / torch.expm1(-tau)


@wrong("masking 30522", "loss_rate", "letter 0 is taken for padding and has no loss")
class IgnoresLetterZero(TorchMasking):
    def surprise(self, logits, tokens):
        flat = torch.nn.functional.cross_entropy(
            logits.flatten(0, -2), tokens.flatten(), ignore_index=0, reduction="none"
        )
        return flat.view(tokens.shape)


@wrong("masking", "loss_rate", "the logits are shifted by one position, as for the next token")
class NextTokenShift(TorchMasking):
    def surprise(self, logits, tokens):
        return super().surprise(torch.cat([logits[..., :1, :], logits[..., :-1, :]], -2), tokens)


@wrong("masking", "reverse_step", "the mask keeps a logit of 0, so it can be drawn as a letter")
class PredictsTheMask(TorchMasking):
    def letter(self, logits, generator):
        return super().letter(torch.nn.functional.pad(logits, (0, 1)), generator)


@wrong("masking", "reverse_step", "the step to 0 takes the likeliest letter", "billy-enrizky/openbrowser-ai#48")
class GreedyLastStep(TorchMasking):
    def reverse_step(self, logits, state, tau, earlier, rng):
        last = (double(earlier) == 0) & (state == self.letters)
        return torch.where(last, logits.argmax(-1), super().reverse_step(logits, state, tau, earlier, rng))


@wrong("masking 8192", "reverse_step", "nucleus (top-p) truncation at 0.95")
class Nucleus(TextMasking):
    def letter(self, logits, generator):
        ordered, order = logits.sort(-1, descending=True)
        chances = ordered.softmax(-1)
        rank = super().letter(ordered.masked_fill(chances.cumsum(-1) - chances > 0.95, -torch.inf), generator)
        return order.gather(-1, rank[:, None])[:, 0]


@wrong("masking", "reverse_step", "each row shows a set number of letters", "DreamLM/Dream#52")
class SetNumberShown(TorchMasking):
    def shown(self, masked, chance, generator):
        rank = torch.rand(masked.shape, generator=generator).masked_fill(~masked, 2).argsort(-1).argsort(-1)
        return masked & (rank < (masked.sum(-1, keepdim=True) * chance).round())


@wrong("masking", "reverse_step", "log(p / (1 - p)) is sampled as if it were log p", "probml/JSL#57")
class LogOddsAsLogits(JaxMasking):
    def letter(self, key, logits):
        return jax.random.categorical(key, jax.scipy.special.logit(jax.nn.softmax(logits)))


@wrong("masking", "reverse_step", "one key decides whether to unmask and which letter", "p-doom/jasmine#214")
class OneKeyTwice(JaxMasking):
    def keys(self, seed):
        return jax.random.key(seed), jax.random.key(seed)

    def letter(self, key, logits):
        total = jax.nn.softmax(logits).cumsum(-1)
        return (total < jax.random.uniform(key, logits.shape[:-1])[..., None] * total[..., -1:]).sum(-1)


@wrong("masking 30522", "noise", "the mask's index is the last letter's")
class MaskIsLastLetter(TorchMasking):
    def noise(self, tokens, tau, rng):
        return super().noise(tokens, tau, rng).clamp(max=self.letters - 1)


# Uniform and general rates


@right("uniform 1000", "noise", "log_evidence", "loss_rate")
class TorchUniform(Subject):
    """Closed forms, with the loss as a score entropy."""

    arrays = "torch"

    def noise(self, tokens, tau, rng):
        generator = torch.Generator().manual_seed(rng)
        kept = torch.rand(tokens.shape, generator=generator, dtype=torch.float64) < torch.exp(-double(tau))
        return torch.where(kept, tokens, self.fresh(tokens, generator))

    def fresh(self, tokens, generator):
        return torch.randint(self.letters, tokens.shape, generator=generator)

    def spread(self, start, tau):
        tau = double(tau)[..., None]
        return torch.exp(-tau) * start - torch.expm1(-tau) / self.letters

    def one_hot(self, tokens):
        return torch.nn.functional.one_hot(tokens.long(), self.letters)

    def log_evidence(self, state, tau):
        return self.spread(self.one_hot(state), tau).log()

    def ratios(self, law, state):
        return law / law.gather(-1, state[..., None])

    def model_ratios(self, logits, state, tau):
        return self.ratios(self.spread(logits.double().softmax(-1), tau), state)

    def loss_rate(self, logits, tokens, state, tau):
        true = self.ratios(self.spread(self.one_hot(tokens), tau), state)
        terms = self.divergence(true, self.model_ratios(logits, state, tau))
        return (terms * (1 - self.one_hot(state))).mean(-1)

    def divergence(self, true, model):
        return true * (true / model).log() - true + model


@right("cycle", "noise", "log_evidence", "loss_rate", "reverse_step")
class MatrixChain(Subject):
    """Matrix exponentials, and the exact posterior step."""

    def __init__(self, process):
        super().__init__(process)
        self.rates = np.asarray(process.rate_matrix)

    def transitions(self, tau, shape):
        times, index = np.unique(np.asarray(tau, dtype=float), return_inverse=True)
        matrices = np.maximum(expm(times[:, None, None] * self.rates), 0)
        return matrices, np.broadcast_to(index.reshape(np.shape(tau)), shape)

    def leaving(self, tokens, tau):
        matrices, index = self.transitions(tau, tokens.shape)
        return matrices[index, tokens]

    def arriving(self, state, tau):
        matrices, index = self.transitions(tau, state.shape)
        return matrices[index, :, state]

    def evolve(self, law, tau):
        matrices, index = self.transitions(tau, law.shape[:-1])
        return np.einsum("...i,...ij->...j", law, matrices[index])

    def noise(self, tokens, tau, rng):
        return choose(self.leaving(tokens, tau), np.random.default_rng(rng))

    def log_evidence(self, state, tau):
        return np.log(self.arriving(state, tau))

    def inflow(self, state):
        return np.maximum(self.rates.T[state], 0)

    def loss_rate(self, logits, tokens, state, tau):
        true, model = self.leaving(tokens, tau), self.evolve(softmax(logits.astype(float), -1), tau)
        return (self.inflow(state) * kl_div(true / pick(true, state), model / pick(model, state))).sum(-1)

    def reverse_step(self, logits, state, tau, earlier, rng):
        before = self.evolve(softmax(logits.astype(float), -1), earlier)
        return choose(before * self.arriving(state, column(tau)[..., 0] - earlier), np.random.default_rng(rng))


@right("uniform", "reverse_step")
class UniformLeap(Subject):
    """At most one jump, with the rates held at the step's start."""

    def reverse_step(self, logits, state, tau, earlier, rng):
        generator = np.random.default_rng(rng)
        law = np.exp(-column(tau)) * softmax(logits.astype(float), -1) - np.expm1(-column(tau)) / self.letters
        rate = law / pick(law, state) / self.letters * (np.arange(self.letters) != state[..., None])
        jumps = generator.exponential(size=state.shape) < rate.sum(-1) * (tau - earlier)
        return np.where(jumps, choose(rate, generator), state)


@wrong("uniform", "noise", "a fresh letter is never the old one")
class AlwaysAnotherLetter(TorchUniform):
    def fresh(self, tokens, generator):
        return (tokens + torch.randint(1, self.letters, tokens.shape, generator=generator)) % self.letters


@wrong("uniform 1000", "noise", "all rows share the fresh letters")
class FreshLettersShared(TorchUniform):
    def fresh(self, tokens, generator):
        return torch.randint(self.letters, tokens.shape[-1:], generator=generator)


@wrong("uniform", "loss_rate", "the term r log r - r, which has no gradient, is dropped")
class NoConstantTerm(TorchUniform):
    def divergence(self, true, model):
        return model - true * model.log()


@wrong("uniform", "loss_rate", "the ratios' denominator is detached, so the gradient is wrong")
class DetachedDenominator(TorchUniform):
    def ratios(self, law, state):
        return law / law.gather(-1, state[..., None]).detach()


@wrong("uniform 1000", "log_evidence", "probabilities are clamped at 1e-6 before the logarithm")
class ClampedEvidence(TorchUniform):
    def log_evidence(self, state, tau):
        return self.spread(self.one_hot(state), tau).clamp(min=1e-6).log()


@wrong("cycle", "loss_rate", "rates out of the state weigh the terms", "louaaron/Score-Entropy-Discrete-Diffusion#18")
class OutflowWeights(MatrixChain):
    def inflow(self, state):
        return np.maximum(self.rates[state], 0)


@wrong(
    "cycle", "log_evidence", "a row of the transition matrix is read for a column", "ehoogeboom/multinomial_diffusion#6"
)
class RowForColumn(MatrixChain):
    def log_evidence(self, state, tau):
        return np.log(self.leaving(state, tau))


@wrong("cycle", "reverse_step", "the evidence counts twice", "ehoogeboom/multinomial_diffusion#9")
class EvidenceTwice(MatrixChain):
    def reverse_step(self, logits, state, tau, earlier, rng):
        return super().reverse_step(logits + self.log_evidence(state, tau), state, tau, earlier, rng)


# Gaussian


@right("gaussian", "noise", "log_evidence", "loss_rate", "reverse_step")
class JaxGaussian(Subject):
    """DDPM's posterior step, towards a drawn letter."""

    arrays = "jax"

    def scales(self, tau):
        tau = jnp.asarray(tau)[..., None]
        return jnp.exp(-tau), -jnp.expm1(-2 * tau)

    def normal(self, key, shape):
        return jax.random.normal(key, shape)

    def noise(self, tokens, tau, rng):
        signal, variance = self.scales(tau)
        clean = jnp.asarray(EMBEDDING)[tokens]
        return signal * clean + jnp.sqrt(variance) * self.normal(jax.random.key(rng), clean.shape)

    def log_evidence(self, state, tau):
        signal, variance = self.scales(tau)
        return signal * (state @ EMBEDDING.T - signal * (EMBEDDING**2).sum(-1) / 2) / variance

    def weight(self, signal, variance):
        return signal**2 / variance**2

    def loss_rate(self, logits, tokens, state, tau):
        error = jnp.asarray(EMBEDDING)[tokens] - jax.nn.softmax(logits + self.log_evidence(state, tau)) @ EMBEDDING
        return (self.weight(*self.scales(tau)) * error**2).sum(-1)

    def reverse_step(self, logits, state, tau, earlier, rng):
        which, where = jax.random.split(jax.random.key(rng))
        clean = jnp.asarray(EMBEDDING)[jax.random.categorical(which, logits + self.log_evidence(state, tau))]
        mean, variance = self.bridge(clean, state, tau, earlier)
        return mean + jnp.sqrt(variance) * jax.random.normal(where, state.shape)

    def bridge(self, clean, state, tau, earlier):
        (signal, before), (decay, beta), (_, now) = self.scales(earlier), self.scales(tau - earlier), self.scales(tau)
        return (signal * beta * clean + decay * before * state) / now, beta * before / now


@right("gaussian", "noise", "reverse_step")
class EulerMaruyama(Subject):
    """The reverse SDE to first order, with float32 noise."""

    arrays = "torch"

    def noise(self, tokens, tau, rng):
        tau = torch.as_tensor(tau, dtype=torch.float32)[..., None]
        clean = torch.tensor(EMBEDDING, dtype=torch.float32)[tokens]
        normal = torch.randn(clean.shape, generator=torch.Generator().manual_seed(rng))
        return torch.exp(-tau) * clean + torch.sqrt(-torch.expm1(-2 * tau)) * normal

    def reverse_step(self, logits, state, tau, earlier, rng):
        tau, earlier, x = double(tau)[..., None], double(earlier)[..., None], state.double()
        signal, variance, embedding = torch.exp(-tau), -torch.expm1(-2 * tau), double(EMBEDDING)
        distance = (x[..., None, :] - signal[..., None] * embedding).square().sum(-1)
        score = (signal * ((logits - distance / (2 * variance)).softmax(-1) @ embedding) - x) / variance
        normal = torch.randn(x.shape, generator=torch.Generator().manual_seed(rng))
        return (x + (tau - earlier) * (x + 2 * score) + (2 * (tau - earlier)).sqrt() * normal).to(state.dtype)


@wrong("gaussian", "noise", "the noise is uniform on (0, 1), not normal", "acids-ircam/diffusion_models#8")
class RandForRandn(JaxGaussian):
    def normal(self, key, shape):
        return jax.random.uniform(key, shape)


@wrong("gaussian", "noise", "offset noise of scale 0.1 is shared along a row")
class OffsetNoise(JaxGaussian):
    def normal(self, key, shape):
        own, shared = jax.random.split(key)
        return jax.random.normal(own, shape) + 0.1 * jax.random.normal(shared, (*shape[:-2], 1, shape[-1]))


@wrong("gaussian", "reverse_step", "the clean point is clipped to [-1, 1]")
class ClippedSample(JaxGaussian):
    def bridge(self, clean, state, tau, earlier):
        return super().bridge(clean.clip(-1, 1), state, tau, earlier)


@wrong("gaussian", "reverse_step", "it takes one training step, whatever was asked", "huggingface/diffusers#2076")
class OneTrainingStep(JaxGaussian):
    def bridge(self, clean, state, tau, earlier):
        return super().bridge(clean, state, tau, jnp.maximum(tau - 0.005, 0))


@wrong(
    "gaussian", "reverse_step", "the noise has the variance of the whole time, not the step's", "jsboige/CoursIA#16158"
)
class WholeVariance(JaxGaussian):
    def bridge(self, clean, state, tau, earlier):
        (signal, before), (now_signal, now) = self.scales(earlier), self.scales(tau)
        direction = (state - now_signal * clean) / jnp.sqrt(now)
        return signal * clean + jnp.sqrt((before - now).clip(0)) * direction, now


@wrong("gaussian", "log_evidence", "the embeddings' squared norms are dropped")
class DotProductOnly(JaxGaussian):
    def log_evidence(self, state, tau):
        signal, variance = self.scales(tau)
        return signal * (state @ EMBEDDING.T) / variance


@wrong("gaussian", "loss_rate", "the weight is the signal-to-noise ratio, not its slope", "huggingface/diffusers#1733")
class SnrWeight(JaxGaussian):
    def weight(self, signal, variance):
        return signal**2 / variance


# The simplex

TERMS = 130


@cache
def series(psi):
    """The coefficients of the alternating series for the number of lineages."""
    with mpmath.workdps(90):
        psi, factorial = mpmath.mpf(psi), mpmath.factorial
        return [
            [
                (-1) ** (k - m) * (2 * k + psi - 1) * mpmath.rf(psi + m, k - 1) / (factorial(m) * factorial(k - m))
                for k in range(m, TERMS + 40)
            ]
            for m in range(TERMS)
        ]


@cache
def log_lineage_law(psi, tau):
    with mpmath.workdps(90):
        decay = [mpmath.exp(-k * (k + mpmath.mpf(psi) - 1) * tau / 2) for k in range(TERMS + 40)]
        return np.array([float(mpmath.log(abs(mpmath.fdot(row, decay[m:])))) for m, row in enumerate(series(psi))])


@right("simplex", "noise", "log_evidence", "loss_rate")
class SeriesSimplex(Subject):
    """The mixture over lineages, from a series in high precision."""

    terms = TERMS

    def __init__(self, process):
        super().__init__(process)
        self.psi, self.alpha = float(process.psi), np.asarray(process.alpha)
        self.time_range = (0.06, process.time_range[1])

    def log_law(self, tau):
        times, index = np.unique(np.asarray(tau, dtype=float), return_inverse=True)
        return np.array([log_lineage_law(self.psi, float(t)) for t in times])[index.reshape(np.shape(tau))]

    def lineages(self, tau, shape, generator):
        return choose(np.broadcast_to(np.exp(self.log_law(tau)), (*shape, TERMS)), generator)

    def dirichlet(self, alpha, generator):
        return softmax(np.log(generator.gamma(alpha + 1)) - generator.exponential(size=alpha.shape) / alpha, -1)

    def noise(self, tokens, tau, rng):
        generator = np.random.default_rng(rng)
        lineages = self.lineages(tau, tokens.shape, generator)
        return self.dirichlet(self.alpha + lineages[..., None] * np.eye(self.letters)[tokens], generator)

    def evidence_and_mean(self, state, tau):
        m, alpha = np.arange(self.terms), self.alpha[:, None]
        terms = gammaln(self.psi + m) - gammaln(alpha + m) + gammaln(alpha) + self.log_law(tau)[..., None, : self.terms]
        x = np.maximum(state.astype(float), 1e-200)
        total, slope = np.zeros_like(x), np.zeros_like(x)
        for coefficient in np.moveaxis(np.exp(terms), -1, 0)[::-1]:  # Horner's rule, with the derivative
            slope *= x
            slope += total
            total *= x
            total += coefficient
        return np.log(total), x * slope / total

    def log_evidence(self, state, tau):
        return self.evidence_and_mean(state, tau)[0]

    def loss_rate(self, logits, tokens, state, tau):
        evidence, mean = self.evidence_and_mean(state, tau)
        gap = (np.eye(self.letters)[tokens] - softmax(logits + evidence, -1)) * mean
        return self.squared_norm(gap, np.maximum(state.astype(float), 1e-200)) / 2

    def squared_norm(self, gap, x):
        return (gap**2 / x).sum(-1) - gap.sum(-1) ** 2


@right("simplex", "reverse_step")
class ResamplingStep(SeriesSimplex):
    """A first-order step that stays in the simplex: one generation of 2/step individuals."""

    pull = 2

    def reverse_step(self, logits, state, tau, earlier, rng):
        generator = np.random.default_rng(rng)
        evidence, mean = self.evidence_and_mean(state, tau)
        posterior, x = softmax(logits + evidence, -1), state.astype(float)
        size = (2 / (column(tau) - column(earlier))[..., 0] + generator.random(x.shape[:-1])).astype(int)
        parents = generator.multinomial(size, x / x.sum(-1, keepdims=True))
        moved = self.dirichlet(self.alpha + parents + self.pull * posterior * mean, generator)
        return np.where(column(earlier) == 0, np.eye(self.letters)[choose(posterior, generator)], moved)


@wrong("sparse simplex", "noise", "float32 gamma draws underflow, and are clamped", "pytorch/pytorch#76030")
class GammaUnderflow(SeriesSimplex):
    def dirichlet(self, alpha, generator):
        gamma = np.maximum(generator.gamma(alpha), np.finfo(np.float32).tiny)
        return gamma / gamma.sum(-1, keepdims=True)


@wrong("simplex", "noise", "the number of lineages is set to its mean")
class MeanLineages(SeriesSimplex):
    def lineages(self, tau, shape, generator):
        return np.broadcast_to(np.exp(self.log_law(tau)) @ np.arange(TERMS), shape)


@wrong("simplex", "log_evidence", "the series is cut at 40 terms")
class ShortSeries(SeriesSimplex):
    terms = 40


@wrong("simplex", "loss_rate", "the diffusion matrix keeps only its diagonal, x(1 - x)")
class DiagonalDiffusion(SeriesSimplex):
    def squared_norm(self, gap, x):
        return (gap**2 * (1 - x) / x).sum(-1)


@wrong("simplex", "reverse_step", "the score is halved, as in the probability flow, but the noise is kept")
class HalfScore(ResamplingStep):
    pull = 1


# Counts


@right("moran", "noise")
class MoranEvents(Subject):
    """One birth or mutation at a time, at the constant total rate copies (copies + psi) / 2."""

    def noise(self, tokens, tau, rng):
        generator, copies, eye = np.random.default_rng(rng), self.process.copies, np.eye(self.letters, dtype=int)
        counts = copies * eye[tokens]
        events = generator.poisson(np.broadcast_to(tau, tokens.shape) * copies * (copies + self.process.psi) / 2)
        for event in range(events.max()):
            now = counts[events > event]
            born, dead = choose(now + self.process.alpha, generator), choose(now, generator)
            counts[events > event] = now + eye[born] - eye[dead]
        return counts


@right("copies", "noise", "log_evidence", "loss_rate")
class IndependentCopies(MatrixChain):
    def noise(self, tokens, tau, rng):
        law = self.leaving(tokens, tau)
        return np.random.default_rng(rng).multinomial(self.process.copies, law / law.sum(-1, keepdims=True))

    def matrices(self, state, tau):
        matrices, index = self.transitions(tau, state.shape[:-1])
        return matrices[index][..., : self.letters, :]

    def log_evidence(self, state, tau):
        return xlogy(state[..., None, :], self.matrices(state, tau)).sum(-1)

    def movers(self, state):
        return state

    def loss_rate(self, logits, tokens, state, tau):
        matrices, true = self.matrices(state, tau), self.leaving(tokens, tau)
        posterior = softmax(logits + self.log_evidence(state, tau), -1)
        model = np.einsum("...c,...ci,...cj->...ij", posterior, matrices, 1 / matrices)
        terms = kl_div(true[..., :, None] / true[..., None, :], model)
        return (self.movers(state)[..., None, :] * np.maximum(self.rates, 0) * terms).sum((-2, -1))


@wrong("moran", "noise", "the individuals are drawn independently from the mean, with no reproduction")
class NoReproduction(Subject):
    def noise(self, tokens, tau, rng):
        kept = np.exp(-self.process.psi * column(tau) / 2)
        mean = kept * np.eye(self.letters)[tokens] + (1 - kept) * self.process.pi
        return np.random.default_rng(rng).multinomial(self.process.copies, mean)


@wrong("masked copies", "log_evidence", "0 times log 0 gives NaN")
class ZeroTimesLogZero(IndependentCopies):
    def log_evidence(self, state, tau):
        return (state[..., None, :] * np.log(self.matrices(state, tau))).sum(-1)


@wrong("copies", "loss_rate", "a state's rate is not multiplied by its count")
class CountsAsPresence(IndependentCopies):
    def movers(self, state):
        return state > 0


# Times


@right("gaussian", "draw_times")
class LogUniformTimes(Subject):
    """One random shift of an even grid in log τ."""

    def uniform(self, count, generator):
        return (np.arange(count)[:, None] / count + generator.random()) % 1

    def draw_times(self, count, rng):
        low, high = self.process.time_range
        tau = low * (high / low) ** self.uniform(count, np.random.default_rng(rng))
        return tau, tau * np.log(high / low)


@wrong("masking", "draw_times", "the grid has no random shift", "ZHZisZZ/dllm#110")
class FixedGrid(LogUniformTimes):
    def uniform(self, count, generator):
        return (np.arange(count)[:, None] + 0.5) / count


@wrong(
    "gaussian",
    "draw_times",
    "the weights are a draw of their own, not a function of the times",
    "huggingface/diffusers#8534",
)
class UnrelatedWeights(LogUniformTimes):
    def draw_times(self, count, rng):
        tau, weight = super().draw_times(count, rng)
        return tau, np.random.default_rng(rng + 1).permutation(weight)


@wrong("uniform", "draw_times", "the weights are normalised within the batch, which biases small batches")
class SelfNormalised(LogUniformTimes):
    def uniform(self, count, generator):
        return generator.random((count, 1))

    def draw_times(self, count, rng):
        tau, weight = super().draw_times(count, rng)
        return tau, weight / weight.mean() * np.ptp(self.process.time_range)


@wrong("gaussian", "draw_times", "logit-normal times keep the weights of uniform ones", "huggingface/diffusers#9056")
class LogitNormalTimes(LogUniformTimes):
    def uniform(self, count, generator):
        return 1 / (1 + np.exp(generator.normal(size=(count, 1))))
