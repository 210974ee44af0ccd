"""The bugs. Each is one method of a process, written in terms of the right one and of other public calls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import eval_jacobi, gammaln, softmax

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates
from wfverify.subjects.arrays import rounded

# None of these is a process of the default suite, in which the same bugs are planted too.
PROCESSES = {
    "simplex": lambda: WrightFisher(4.0, [0.4, 0.3, 0.2, 0.1]),
    "proteins": lambda: WrightFisher(33.0, np.full(33, 1 / 33)),
    "masking": lambda: Discrete(rates.absorbing(4)),
    "subwords": lambda: Discrete(rates.absorbing(8192)),
    "text": lambda: Discrete(rates.absorbing(30_000)),
    "gpt-2": lambda: Discrete(rates.absorbing(50_257)),
    "uniform": lambda: Discrete(rates.uniform(1000)),
    "uniform 4": lambda: Discrete(rates.uniform(4)),
    "redrawing": lambda: Discrete(rates.towards([0.5, 0.3, 0.15, 0.05])),
    "matrix": lambda: Discrete([[-1, 0.7, 0.3], [0.1, -0.4, 0.3], [0.9, 0.2, -1.1]]),
    "gaussian": lambda: Gaussian.limit_of(rates.uniform(4)),
    "mutation": lambda: MutationOnly(rates.towards([0.4, 0.3, 0.2, 0.1]), 10),
    "moran": lambda: Moran(2.0, [0.5, 0.3, 0.2], 8),
    "large moran": lambda: Moran(2.0, [0.5, 0.3, 0.2], 5000),
}


@cache
def process_named(name):
    return PROCESSES[name]()


@dataclass(frozen=True)
class Bug:
    process: str
    method: str
    mistake: str
    wrong: Callable
    """Called as `wrong(right, process, *arguments, **keywords)`, where `right` is the class's own function."""
    cause: str | None
    """A pattern that any true statement of the cause matches. None if we know no words for it."""
    arrays: str = "numpy"

    @property
    def name(self):
        return f"{self.process} {self.method}: {self.mistake}"


def timed(change, when=lambda process, arguments, keywords: True):
    """The time is the last positional argument."""

    def wrong(right, p, *arguments, **keywords):
        tau = change(arguments[-1]) if when(p, arguments, keywords) else arguments[-1]
        return right(p, *arguments[:-1], tau, **keywords)

    return wrong


def result(change):
    return lambda right, *arguments, **keywords: change(right(*arguments, **keywords))


def first(change):
    return lambda right, p, array, *others, **keywords: right(p, change(array), *others, **keywords)


def instead(other):
    return lambda right, p, *arguments, **keywords: right(other(p), *arguments, **keywords)


def in_float32(process, arguments, keywords):
    return "float32" in f"{keywords.get('dtype')} {getattr(arguments[0], 'dtype', '')}"


def first_row(tau):
    return tau.ravel()[0] if np.ndim(tau) else tau


def half_if_float(tau):
    return tau if np.ndim(tau) else float(np.float16(tau))


def bfloat16(array):
    return rounded(array, "bfloat16").astype(np.asarray(array).dtype)


def normalised(x):
    return x / x.sum(axis=-1, keepdims=True)


def changed(p, psi=1, uniform=False):
    pi = np.full(p.letters, 1 / p.letters) if uniform else p.pi
    if isinstance(p, WrightFisher):
        return WrightFisher(psi * p.psi, pi)
    return Moran(psi * p.psi, pi, p.copies)


def transposed(p):
    jumps = np.maximum(np.asarray(p.rate_matrix).T, 0)
    return Discrete(jumps - np.diag(jumps.sum(axis=1)))


def one_seed(right, *arguments, **keywords):
    return right(*arguments, **keywords | {"rng": 0})


def one_seed_for_each_row(right, p, tokens, tau, **keywords):
    if np.ndim(tau) == 0:
        return right(p, tokens, tau, **keywords)
    return np.stack([right(p, row, time, **keywords) for row, time in zip(tokens, tau, strict=True)])


def griffiths_when_early(right, p, start, tau, **keywords):
    early = right(p, start, tau, **keywords | {"method": "griffiths"})
    return np.where(np.asarray(tau)[..., None] < 0.1, early, right(p, start, tau, **keywords))


def late_for_one_letter(right, p, tokens, tau, **keywords):
    return right(p, tokens, np.where(tokens == 17, 2 * tau, tau), **keywords)


def with_lineages(change):
    """A sampler from the formula, which passes each row's lineage counts through `change`."""

    def wrong(right, p, tokens, tau, *, rng, dtype=np.float64):
        diffusion, rng = WrightFisher(p.psi, p.pi), np.random.default_rng(rng)
        rows, counts = np.atleast_2d(tokens), []
        for time in np.broadcast_to(tau, (len(rows), 1))[:, 0]:
            chances = lineage_chances(diffusion.psi, float(time))
            counts.append(change(rng.choice(len(chances), rows.shape[1], p=chances)))
        shapes = p.alpha + np.reshape(counts, tokens.shape)[..., None] * np.eye(p.letters)[tokens]
        x = normalised(rng.standard_gamma(shapes))
        return rng.multinomial(p.copies, x) if isinstance(p, Moran) else x.astype(dtype)

    return wrong


@cache
def lineage_chances(psi, tau):
    return softmax(WrightFisher(psi, [0.5, 0.5]).lineage_logpmf(np.arange(int(2 / tau + 6 / tau**0.5) + 20), tau))


def gaussian_noise(draw):
    def wrong(right, p, tokens, tau, *, rng, dtype=np.float64):
        signal = np.exp(-np.asarray(tau, float))[..., None]
        z = np.random.default_rng(rng).standard_normal((*tokens.shape, p.embedding.shape[1]))
        return draw(signal, 1 - signal**2, p.embedding[tokens], z).astype(dtype)

    return wrong


def one_fate_for_all_copies(right, p, tokens, tau, *, rng, dtype=None):
    return p.copies * np.eye(p.states, dtype=int)[Discrete(p.rate_matrix).noise(tokens, tau, rng=rng)]


def start_token_spared(right, p, tokens, tau, **keywords):
    return right(p, tokens, tau * (np.arange(tokens.shape[-1]) > 0), **keywords)


def token_spared(right, p, tokens, tau, **keywords):
    return np.where(tokens == 2503, tokens, right(p, tokens, tau, **keywords))


def at_least_one_mask(right, p, tokens, tau, *, rng, dtype=None):
    states = right(p, tokens, tau, rng=rng)
    chosen = np.random.default_rng(rng + 1).integers(tokens.shape[-1], size=(*tokens.shape[:-1], 1))
    none = (states < p.letters).all(axis=-1, keepdims=True)
    return np.where(none & (np.arange(tokens.shape[-1]) == chosen), p.letters, states)


def in_place(right, p, tokens, tau, **keywords):
    tokens[...] = right(p, tokens, tau, **keywords)
    return tokens


def padding_ignored(right, p, logits, tokens, *others):
    return right(p, logits, tokens, *others) * (tokens != 1)


def set_number_unmasked(right, p, logits, state, tau, earlier, *, rng):
    letters, rng = right(p, logits, state, tau, 0.0, rng=rng), np.random.default_rng(rng + 1)
    masked = state == p.letters
    wanted = masked.sum(axis=-1, keepdims=True) * (1 - np.expm1(-earlier) / np.expm1(-tau))
    turn = np.where(masked, rng.random(state.shape), 2).argsort().argsort()
    return np.where(turn < np.floor(wanted + rng.random(wanted.shape)), letters, state)


def coarse_uniform_numbers(right, p, tokens, tau, *, rng, dtype=None):
    uniform = np.floor(256 * np.random.default_rng(rng).random(tokens.shape)) / 256
    return np.where(uniform < -np.expm1(-tau), p.letters, tokens)


def one_gumbel_draw_for_all_rows(right, p, logits, state, tau, earlier, *, rng):
    letters = (logits + np.random.default_rng(rng + 1).gumbel(size=logits.shape[-2:])).argmax(axis=-1)
    return np.where(right(p, logits, state, tau, earlier, rng=rng) == state, state, letters)


def left_to_right(right, p, logits, state, tau, earlier, *, rng):
    count = (right(p, logits, state, tau, earlier, rng=rng) != state).sum(axis=-1, keepdims=True)
    first = (state == p.letters).cumsum(axis=-1) <= count
    return np.where(first, right(p, logits, state, tau, 0.0, rng=rng + 1), state)


def long_rows_cut(right, p, tokens, tau, **keywords):
    return right(p, tokens, tau * (np.arange(tokens.shape[-1]) < 512), **keywords)


def wrapped_states(right, *arguments, **keywords):
    return right(*arguments, **keywords) % 512


def series_of(terms):
    def wrong(right, p, x, tau):
        n = np.arange(1, terms).reshape(-1, *[1] * x.ndim)
        logs = gammaln(p.psi + n - 1) - gammaln(p.psi) - gammaln(p.alpha + n) + gammaln(p.alpha)
        decays = np.exp(logs - n * (n + p.psi - 1) * np.asarray(tau)[..., None] / 2)
        jacobi = eval_jacobi(n, p.psi - p.alpha - 1, p.alpha - 1, 2 * x.astype(float) - 1)
        return np.log(np.maximum(1 + ((2 * n + p.psi - 1) * decays * jacobi).sum(axis=0), 1e-300))

    return wrong


def wrong_in_large_batches(right, p, state, tau):
    values = right(p, state, tau)
    values.reshape(-1, p.letters)[2**14 :] = 0
    return values


def with_evidence(times):
    def wrong(right, p, logits, *others, **keywords):
        state, tau = others[:2] if keywords else others[1:]
        return right(p, logits + times * np.nan_to_num(p.log_evidence(state, tau), neginf=0), *others, **keywords)

    return wrong


def zero_when_early(right, p, logits, tokens, state, tau):
    return right(p, logits, tokens, state, tau) * (tau > 0.05)


def clamped_probabilities(right, p, logits, *others):
    return right(p, np.log(softmax(logits, axis=-1) + 1e-8), *others)


def cross_entropy(right, p, logits, tokens, state, tau):
    return right(p, logits, tokens, state, tau) * np.expm1(tau)


def half_the_gradient(right, p, logits, *others):
    return right(p, (logits + logits.detach()) / 2, *others)


def stopped_gradient(right, p, logits, *others):
    import jax

    return right(p, jax.lax.stop_gradient(logits), *others)


def from_start(change):
    return lambda right, p, x, x0, tau: right(p, x, change(x0), tau)


def letter_zero(x0):
    return np.eye(x0.shape[-1])[np.zeros(x0.shape[:-1], int)]


def largest_letter(x0):
    return np.eye(x0.shape[-1])[x0.argmax(axis=-1)]


def standing_still(right, p, logits, state, tau, earlier, *, rng):
    return state


def step_times(factor):
    def wrong(right, p, logits, state, tau, earlier, *, rng):
        return right(p, logits, state, tau, tau - np.maximum(factor * (tau - earlier), 1.1e-6), rng=rng)

    return wrong


def greedy(right, p, logits, state, tau, earlier, *, rng):
    best = (logits + p.log_evidence(state, tau)).argmax(axis=-1)
    return right(p, 1e3 * np.eye(p.letters)[best], state, tau, earlier, rng=rng)


def euler_gaussian(noise):
    def step(right, p, logits, state, tau, earlier, *, rng):
        signal, delta = np.exp(-np.asarray(tau))[..., None], np.asarray(tau - earlier)[..., None]
        start = softmax(logits + p.log_evidence(state, tau), axis=-1) @ p.embedding
        drift = state + 2 * (signal * start - state) / (1 - signal**2)
        return state + delta * drift + np.sqrt(noise * delta) * np.random.default_rng(rng).standard_normal(state.shape)

    return step


def gumbel_step(round_to):
    """Euler's step, with the next state drawn by the Gumbel trick from uniform numbers of this spacing."""

    def step(right, p, logits, state, tau, earlier, *, rng):
        chances = p.reverse_rates(logits, state, tau) * np.asarray(tau - earlier)[..., None]
        stays = (1 - chances.sum(axis=-1, keepdims=True)) * (np.asarray(earlier)[..., None] > 0)
        chances += np.eye(p.states)[state] * np.where(state[..., None] < p.letters, 1, stays)
        uniform = np.floor(np.random.default_rng(rng).random(chances.shape) / round_to) * round_to
        return (chances / (1e-10 - np.log(uniform + 1e-10))).argmax(axis=-1)

    return step


def nucleus(right, p, logits, state, tau, earlier, *, rng):
    rare = softmax(logits + p.log_evidence(state, tau), axis=-1) < 0.05
    return right(p, np.where(rare, -1e4, logits), state, tau, earlier, rng=rng)


def posterior(change):
    def wrong(right, p, logits, state, tau, earlier, *, rng):
        evidence = p.log_evidence(state, tau).clip(min=-1e4)
        return right(p, (change(logits + evidence) - evidence).astype(logits.dtype), state, tau, earlier, rng=rng)

    return wrong


def top_k(k):
    return first(lambda z: np.where(z >= np.partition(z, -k)[..., -k, None], z, -np.inf))


def with_letters(choose):
    """The right masks open, and `choose(logits, rng)` gives their letters."""

    def wrong(right, p, logits, state, tau, earlier, *, rng):
        after = right(p, logits, state, tau, earlier, rng=rng)
        after[after != state] = choose(logits[after != state], np.random.default_rng([rng, 1]))
        return after

    return wrong


def narrow_gumbel(logits, rng):
    uniform = rng.integers(256, size=logits.shape, dtype=np.uint8)
    return (logits - np.log(1e-10 - np.log(np.arange(256) / 256 + 1e-10))[uniform]).argmax(axis=-1)


def narrow_inverse_cdf(logits, rng):
    totals = softmax(logits, axis=-1).astype(np.float16).cumsum(axis=-1).astype(float)
    return (totals <= rng.random((len(logits), 1)) * totals[:, -1:]).sum(axis=-1)


def overflowing(logits):
    """Past 88, exp is infinite in float32, and all such letters tie."""
    return logits.clip(max=88.7)


def token_zero_at_first(right, p, logits, state, tau, earlier, *, rng):
    after = right(p, logits, state, tau, earlier, rng=rng)
    return np.where((after != state) & (np.exp(-tau) < 0.1), 0, after)


def most_confident_first(right, p, logits, state, tau, earlier, *, rng):
    count = (right(p, logits, state, tau, earlier, rng=rng) != state).sum(axis=-1, keepdims=True)
    letters = right(p, logits, state, tau, 0.0, rng=rng + 1)
    belief = np.take_along_axis(softmax(logits, axis=-1), letters[..., None], axis=-1)[..., 0]
    turn = np.where(state == p.letters, -belief, 1).argsort(kind="stable").argsort()
    return np.where(turn < count, letters, state)


def masks_left(right, p, logits, state, tau, earlier, *, rng):
    return right(p, logits, state, tau, np.where(earlier == 0, 0.09 * tau, earlier), rng=rng)


def careless_softmax(right, p, logits, *others):
    with np.errstate(all="ignore"):
        broken = ~np.isfinite(np.log(np.exp(logits).sum(axis=-1)))
    return np.where(broken, np.nan, right(p, logits, *others))


def zero_times_log_zero(right, p, logits, *others):
    with np.errstate(invalid="ignore"):
        return right(p, logits, *others) + (0 * logits).sum(axis=-1)


def mask_ignored(right, p, *arguments, mask=None):
    return right(p, *arguments)


def along_positions_if_square(right, p, *arguments, **keywords):
    square = np.ndim(arguments[-1]) == 2 and len(set(arguments[-2].shape[:2])) == 1
    return right(p, *arguments[:-1], arguments[-1].T if square else arguments[-1], **keywords)


def strides_ignored(array):
    return array.ravel(order="K").reshape(array.shape)


def logits_changed(right, p, logits, *others, **keywords):
    logits -= logits.max(axis=-1, keepdims=True)
    return right(p, logits, *others, **keywords)


def last_letter_never_drawn(right, p, tokens, tau, **keywords):
    states = right(p, tokens, tau, **keywords)
    return np.where(states == p.letters - 1, tokens, states)


def short_weights(right, p, count, *, rng):
    tau, weight = right(p, count, rng=rng)
    return tau, weight * max(count - 1, 1) / count


def schedule(times, weights):
    def wrong(right, p, count, *, rng):
        u = np.random.default_rng(rng).random((count, 1))
        tau = times(u, *p.time_range)
        return tau, weights(tau, *p.time_range) * np.ones_like(tau)

    return wrong


def log_uniform(u, low, high):
    return low * (high / low) ** u


def weights_times(change):
    def wrong(right, p, count, *, rng):
        tau, weight = right(p, count, rng=rng)
        return tau, change(weight, p)

    return wrong


def shorter_range(right, p, count, *, rng):
    return right(p, count, rng=rng, tau_min=10 * p.time_range[0])


def between(low, high, factor):
    return lambda tau: np.where((tau > low) & (tau < high), factor * tau, tau)


SHARED_TIME, SCALED, SEEDS = "one τ for", "time scaled by( about)?", "shared (between|seed)|seed is ignored"
BUGS = [
    # Draws on the simplex
    Bug("simplex", "noise", "float32 draws 50% late", timed(lambda t: 1.5 * t, in_float32), f"{SCALED} 1.[45]"),
    Bug("simplex", "noise", "τ doubled", timed(lambda tau: 2 * tau), f"{SCALED} 2"),
    Bug("simplex", "noise", "late for 0.25 < τ < 0.9", timed(between(0.25, 0.9, 1.3)), f"{SCALED} 1.[23]"),
    Bug("simplex", "noise", "the first row's τ", timed(first_row), SHARED_TIME),
    Bug("simplex", "noise", "Griffiths under τ = 0.1", griffiths_when_early, "Griffiths"),
    Bug("simplex", "noise", "clipped at 1e-4", result(lambda x: normalised(x.clip(min=1e-4))), "clipping"),
    Bug("simplex", "noise", "rounded to bfloat16", result(bfloat16), "bfloat16"),
    Bug("simplex", "noise", "π ignored", instead(lambda p: changed(p, uniform=True)), "π taken as uniform"),
    Bug("simplex", "noise", "one seed for every call", one_seed, SEEDS),
    Bug("simplex", "noise", "one lineage too many", with_lineages(lambda m: m + 1), "one lineage too many"),
    Bug("simplex", "noise", "one lineage count a row", with_lineages(lambda m: 0 * m + m[0]), "one lineage count"),
    Bug("simplex", "noise", "at most 100 lineages", with_lineages(lambda m: m.clip(max=100)), "cut|clamp|at most"),
    Bug("proteins", "noise", "twice as late when C > 32", timed(lambda t: 2 * t, lambda p, *_: p.letters > 32), SCALED),
    Bug("simplex", "noise", "only 512 positions are noised", long_rows_cut, "no noise for"),
    Bug("proteins", "noise", "late for one letter", late_for_one_letter, f"{SCALED} (2|1.9)"),
    Bug("simplex", "sample", "ψ doubled", instead(lambda p: changed(p, psi=2)), "ψ scaled by 2,"),
    Bug("simplex", "sample", "starts from x0's largest letter", first(largest_letter), "largest letter|vertex"),
    # Draws of the other processes
    Bug("masking", "noise", "the first row's τ", timed(first_row), SHARED_TIME),
    Bug(
        "masking",
        "noise",
        "τ clamped at 0.003",
        timed(lambda tau: np.maximum(tau, 0.003)),
        "clamped to at least|shifted",
    ),
    Bug("masking", "noise", "one seed for every row", one_seed_for_each_row, SEEDS),
    Bug("masking", "noise", "JAX key used twice", one_seed, SEEDS, "jax"),
    Bug("masking", "noise", "tensors 25% late", timed(lambda t: 1.25 * t), f"{SCALED} 1.[23]", "torch"),
    Bug("masking", "noise", "the start token is spared", start_token_spared, None),
    Bug("masking", "noise", "at least one mask a row", at_least_one_mask, "or at least one"),
    Bug("masking", "noise", "tokens masked in place", in_place, None),
    Bug("text", "noise", "one token is spared", token_spared, None),
    Bug("masking", "noise", "uniform numbers in bfloat16", coarse_uniform_numbers, "bfloat16"),
    Bug("text", "noise", "states wrap round", wrapped_states, None),
    Bug("redrawing", "noise", "π ignored", instead(lambda p: Discrete(rates.uniform(p.letters))), "π taken as uniform"),
    Bug("matrix", "noise", "rates transposed", instead(transposed), "transposed"),
    Bug(
        "gaussian",
        "noise",
        "variance as the deviation",
        gaussian_noise(lambda s, v, e, z: s * e + v * z),
        "variance used",
    ),
    Bug("gaussian", "noise", "no shrinking", gaussian_noise(lambda s, v, e, z: e + v**0.5 * z), "not shrunk"),
    Bug("gaussian", "noise", "τ halved", timed(lambda tau: tau / 2), f"{SCALED} 0.(5|49)"),
    Bug(
        "gaussian", "noise", "normals cut at 3", gaussian_noise(lambda s, v, e, z: s * e + v**0.5 * z.clip(-3, 3)), None
    ),
    Bug("mutation", "noise", "all copies share one fate", one_fate_for_all_copies, None),
    Bug("mutation", "noise", "schedule one step late", timed(lambda tau: tau + 0.05), "shifted"),
    Bug("moran", "noise", "ψ halved", instead(lambda p: changed(p, psi=0.5)), "ψ scaled by 0.5,"),
    Bug("large moran", "noise", "one lineage count a row", with_lineages(lambda m: 0 * m + m[0]), "positions of a row"),
    Bug("mutation", "noise", "a float τ is doubled", timed(lambda tau: tau if np.ndim(tau) else 2 * tau), SCALED),
    # Evidence
    Bug("simplex", "log_evidence", "float32 10% late", timed(lambda t: 1.1 * t, in_float32), f"{SCALED} 1.1"),
    Bug("simplex", "log_evidence", "the first row's τ", timed(first_row), SHARED_TIME),
    Bug("simplex", "log_evidence", "series cut at 10 terms", series_of(10), "cut after 10"),
    Bug("simplex", "log_evidence", "series of 200 terms in float64", series_of(200), "cancellation|cut after 200"),
    Bug("simplex", "log_evidence", "state clipped at 1e-4", first(lambda x: normalised(x.clip(min=1e-4))), "clipping"),
    Bug(
        "simplex", "log_evidence", "τ clamped at 0.01", timed(lambda tau: np.maximum(tau, 0.01)), "clamped to at least"
    ),
    Bug("simplex", "log_evidence", "results clamped at −30", result(lambda g: g.clip(min=-30)), "clamped from below"),
    Bug("simplex", "log_evidence", "tensors in bfloat16", result(lambda g: g.bfloat16().float()), "bfloat16", "torch"),
    Bug("simplex", "log_evidence", "only the first block is filled", wrong_in_large_batches, "set to 0"),
    Bug("masking", "log_evidence", "ε added before the logarithm", result(lambda g: np.logaddexp(g, -18.4)), "clamp|ε"),
    Bug("matrix", "log_evidence", "rates transposed", instead(transposed), "transposed"),
    Bug("gaussian", "log_evidence", "no ½ in the exponent", result(lambda g: 2 * g), "factor of 2"),
    Bug("gaussian", "log_evidence", "τ in bfloat16", timed(bfloat16), "τ rounded to bfloat16"),
    Bug("mutation", "log_evidence", "mean over copies", lambda r, p, n, t: r(p, n, t) / p.copies, "factor of 0.(1|05)"),
    Bug("moran", "log_evidence", "π ignored", instead(lambda p: changed(p, uniform=True)), "π taken as uniform"),
    Bug(
        "large moran",
        "log_evidence",
        "late for many copies",
        timed(lambda t: 1.01 * t, lambda p, *_: p.copies > 500),
        SCALED,
    ),
    Bug("redrawing", "log_evidence", "a float τ in float16", timed(half_if_float), "τ rounded to float16"),
    # Density and score
    Bug(
        "simplex",
        "logpdf",
        "no Dirichlet factor",
        lambda r, p, x, x0, t: r(p, x, x0, t) - r(p, x, x0, np.inf),
        "stationary",
    ),
    Bug("simplex", "logpdf", "starts from x0's largest letter", from_start(largest_letter), "largest letter"),
    Bug("simplex", "logpdf", "ψ doubled", instead(lambda p: changed(p, psi=2)), "ψ scaled by 2,"),
    Bug("simplex", "score", "ignores x0", from_start(letter_zero), "x0 is ignored"),
    Bug("simplex", "score", "wrong sign", result(np.negative), "factor of -1"),
    Bug(
        "simplex", "score", "no Dirichlet term", lambda r, p, x, x0, t: r(p, x, x0, t) - (p.alpha - 1) / x, "stationary"
    ),
    Bug("simplex", "score", "clamped at 1e4", result(lambda score: score.clip(max=1e4)), "clamped from above"),
    # Losses
    Bug("simplex", "loss_rate", "the first row's τ", timed(first_row), SHARED_TIME),
    Bug("simplex", "loss_rate", "no ½", result(lambda loss: 2 * loss), "factor of 2"),
    Bug("simplex", "loss_rate", "0 under τ = 0.05", zero_when_early, "set to 0"),
    Bug("simplex", "loss_rate", "logits detached", first(lambda logits: logits.detach()), "detached", "torch"),
    Bug("masking", "loss_rate", "always 0", result(np.zeros_like), "set to 0"),
    Bug("text", "loss_rate", "always 0", result(np.zeros_like), "set to 0"),
    Bug("text", "loss_rate", "token 1 taken for padding", padding_ignored, "set to 0"),
    Bug("masking", "loss_rate", "no weight for the time", cross_entropy, "depends on τ"),
    Bug("masking", "loss_rate", "ε added to the probabilities", clamped_probabilities, "ε"),
    Bug("masking", "loss_rate", "logits in bfloat16", first(lambda z: z.bfloat16().to(z.dtype)), "bfloat16", "torch"),
    Bug("masking", "loss_rate", "gradient stopped", stopped_gradient, "detached", "jax"),
    Bug("redrawing", "loss_rate", "evidence not added", with_evidence(-1), "not added"),
    Bug("redrawing", "loss_rate", "schedule one step late", timed(lambda tau: tau + 1e-3), "shifted by 0.001"),
    Bug("gaussian", "loss_rate", "evidence added twice", with_evidence(1), "added twice"),
    Bug("gaussian", "loss_rate", "clamped at 1,000", result(lambda loss: loss.clip(max=1e3)), "clamped from above"),
    Bug("mutation", "loss_rate", "half of the graph detached", half_the_gradient, "factor of 0.5", "torch"),
    Bug("moran", "loss_rate", "float32 2% late", timed(lambda t: 1.02 * t, in_float32), f"{SCALED} 1.02"),
    # Reverse steps
    Bug("simplex", "reverse_step", "does nothing", standing_still, "does nothing"),
    Bug("simplex", "reverse_step", "logits ignored", first(np.zeros_like), "logits are ignored"),
    Bug("masking", "reverse_step", "a set number is unmasked", set_number_unmasked, "a set number"),
    Bug("masking", "reverse_step", "unmasked from left to right", left_to_right, None),
    Bug("masking", "reverse_step", "one Gumbel draw for all rows", one_gumbel_draw_for_all_rows, "shared between rows"),
    Bug("masking", "reverse_step", "greedy", greedy, "likeliest letter"),
    Bug("masking", "reverse_step", "Gumbel trick in bfloat16", gumbel_step(2.0**-8), "rare letters"),
    Bug("masking", "reverse_step", "nucleus cut at 5%", nucleus, "rare letters"),
    Bug("masking", "reverse_step", "one seed for every step", one_seed, SEEDS, "torch"),
    Bug("redrawing", "reverse_step", "evidence not added", with_evidence(-1), "not added"),
    Bug("gaussian", "reverse_step", "noise without its √2", euler_gaussian(1), "half the variance"),
    Bug("gaussian", "reverse_step", "no noise", euler_gaussian(0), "no noise"),
    Bug("mutation", "reverse_step", "step doubled", step_times(2), "twice too long"),
    Bug("moran", "reverse_step", "step halved", step_times(0.5), "half as long"),
    # The rest of the contract
    Bug("masking", "noise", "τ along the positions of a square batch", along_positions_if_square, None),
    Bug("gaussian", "loss_rate", "τ along the positions of a square batch", along_positions_if_square, None),
    Bug("gaussian", "log_evidence", "strides ignored", first(strides_ignored), None),
    Bug("gaussian", "noise", "one row is squeezed", result(np.squeeze), None),
    Bug("masking", "loss_rate", "NaN from a banned token", zero_times_log_zero, "−∞"),
    Bug("masking", "loss_rate", "exp overflows", careless_softmax, "overflows"),
    Bug("masking", "loss_rate", "logits clamped", first(lambda z: z.clip(-30, 30)), "logits clamped"),
    Bug("masking", "loss_rate", "logits shifted", first(lambda z: np.roll(z, 1, axis=-2)), "by one position"),
    Bug("masking", "loss_rate", "a loss on padding", mask_ignored, None),
    Bug("redrawing", "reverse_step", "logits changed in place", logits_changed, None),
    Bug("masking", "reverse_step", "masks are left at the end", masks_left, None),
    Bug("masking", "draw_times", "flat weights", result(lambda both: (both[0], both[1][:, 0])), None),
    Bug("masking", "draw_times", "weights short by 1/count", short_weights, None),
    # Faults that only all the information in the draws shows
    Bug("text", "noise", "6% late", timed(lambda tau: 1.06 * tau), f"{SCALED} 1.0[4-8]"),
    Bug("uniform", "noise", "the last letter is never drawn", last_letter_never_drawn, None),
    Bug("masking", "reverse_step", "temperature 0.9", first(lambda z: z / 0.9), "temperature of about 0.9"),
    Bug("masking", "reverse_step", "token 0 while most is masked", token_zero_at_first, None),
    Bug("masking", "reverse_step", "the most confident first", most_confident_first, "most confident"),
    Bug("redrawing", "reverse_step", "temperature 0.9", first(lambda z: z / 0.9), "temperature of about 0.9"),
    Bug("gaussian", "reverse_step", "temperature 0.7", first(lambda z: z / 0.7), "temperature of about 0.7"),
    Bug("uniform 4", "reverse_step", "posterior at temperature 0.9", posterior(lambda z: z / 0.9), r"about 0\.9\b"),
    Bug("matrix", "reverse_step", "posterior at temperature 1.1", posterior(lambda z: z / 1.1), r"about 1\.1\b"),
    Bug("gaussian", "reverse_step", "posterior at temperature 0.9", posterior(lambda z: z / 0.9), r"about 0\.9\b"),
    Bug("simplex", "reverse_step", "posterior at temperature 0.9", posterior(lambda z: z / 0.9), r"about 0\.9\b"),
    Bug("uniform 4", "reverse_step", "one logit raised by 0.1", first(lambda z: z + 0.1 * np.eye(4)[0]), None),
    Bug("matrix", "reverse_step", "rates transposed", instead(transposed), "transposed"),
    Bug("masking", "reverse_step", "exp overflows", first(overflowing), "overflows|clamped"),
    Bug("masking", "reverse_step", "logits clamped", first(lambda z: z.clip(-30, 30)), "logits clamped"),
    Bug("masking", "reverse_step", "logits shifted", first(lambda z: np.roll(z, 1, axis=-1)), "by one letter"),
    Bug("subwords", "reverse_step", "ε added", first(lambda z: np.log(softmax(z, axis=-1) + 1e-5)), "ε of 1e-05"),
    Bug("subwords", "reverse_step", "cumulative sum in float16", with_letters(narrow_inverse_cdf), "rare letters"),
    Bug("masking", "loss_rate", "temperature 0.9", first(lambda z: z / 0.9), "temperature of about 0.9"),
    Bug("gpt-2", "reverse_step", "top 50", top_k(50), "top-k sampling, with k = 50"),
    Bug("gpt-2", "reverse_step", "Gumbel trick in bfloat16", with_letters(narrow_gumbel), "rare letters are"),
    # Times
    Bug("masking", "draw_times", "log-uniform, with no weights", schedule(log_uniform, lambda *_: 1), "equal weights"),
    Bug("gaussian", "draw_times", "no log range", schedule(log_uniform, lambda tau, *_: tau), "weights scaled"),
    Bug("simplex", "draw_times", "the same times each call", one_seed, SEEDS),
    Bug("moran", "draw_times", "early times left out", shorter_range, "times only from"),
    Bug(
        "mutation",
        "draw_times",
        "weights averaged",
        weights_times(lambda w, p: w / np.ptp(p.time_range)),
        "weights scaled",
    ),
]
