"""Monte Carlo estimates of the negative ELBO, with standard errors that come from pairs of passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wfverify.backends.device import Device, waiting
from wfverify.backends.placement import locate
from wfverify.elbo_noise import Baseline, Noise, draw_noise, stratify
from wfverify.hints import Numbers, Rng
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
from wfverify.processes.shared.times import TimeLaw

STRATA = 32
"""Sequences are grouped so that half of the passes give a group at least this many times, which are evenly spread."""
# By default there are enough passes for this many degrees of freedom in the variance, and this many noisy letters.
FREEDOM, LETTERS = 48, 2**16
# Each pass may cost a call of the predictor, so very few tokens stop short of LETTERS.
MOST_PASSES = 2**11
# An estimate must expect to meet this many of a process's rare losses. By default it stops at MOST_LETTERS.
RARE_LOSSES, MOST_LETTERS = 200, 2**26
# One row's own interval covers too seldom with fewer noisy letters than RARE_LOSSES or, under masking, than this.
ROW_MASKING_LETTERS = 32
BATCH_NUMBERS = 2**18
# Masking holds no copies of the logits, so repeated rows may fill a batch with this many logits or positions.
FILLED_NUMBERS, FILLED_POSITIONS = 2**25, 2**11
CACHED_NUMBERS = 2**19
"""The CPU scores so many of the masks' logits at once, which stay in its cache."""
RESOLUTION = 1e-6
"""No standard error is a smaller share of its mean. Float32, and letters that outlast τ_max, leave such errors."""


@dataclass(frozen=True)
class Estimate:
    """In nats a letter. `stderr` is the Monte Carlo error for the given tokens."""

    mean: float
    stderr: float
    reconstruction: float
    """The term at τ_min. This and the next two add up to `mean`."""
    diffusion: float
    prior: float
    tau_min: float
    tau_max: float
    draws: int
    """Noisy letters that were scored."""
    freedom: float
    """Degrees of freedom of `stderr`, for Student's t."""
    per_sequence: np.ndarray = field(compare=False, repr=False)
    """Each row's own nats a letter, shape (sequences,). It is NaN for a row with no letter to score."""
    per_sequence_stderr: np.ndarray = field(compare=False, repr=False)
    """It is infinite for a row with too few passes or noisy letters for an honest one. Raise `passes` for those."""
    per_sequence_freedom: np.ndarray = field(compare=False, repr=False)
    """Its degrees of freedom, at most half of the passes."""


@dataclass(frozen=True)
class PairedEstimates:
    """Two predictors, scored on the same noisy states."""

    first: Estimate
    second: Estimate
    gap: Estimate
    """First minus second. Its error is far smaller than theirs when the predictors are alike."""


def negative_elbo(
    process: Process,
    predictor: PredictorLike,
    tokens: Numbers,
    *,
    rng: Rng = None,
    mask: Numbers | None = None,
    given: Numbers | None = None,
    extras: Extras | None = None,
    passes: int | None = None,
    batch: int | None = None,
    tau_min: float | None = None,
    tau_max: float | None = None,
    dtype: Any = None,
) -> Estimate:
    """An upper bound on the negative log-likelihood of `tokens`, in nats a letter.

    Parameters
    ----------
    process : Process
        It must forget its start.
    predictor : callable or Predictor
        From `softmax(evidence)`, shape (sequences, length, C), to logits of that shape; `Predictor` describes any
        other form. It gets consecutive rows in the order of `tokens`, and of their kind and device. No row comes
        twice in a call, unless it says `repeat_rows`.
    tokens : integer array, shape (sequences, length)
    rng : Generator, seed or None
    mask : boolean or 0/1 array, shape (sequences, length), optional
        Positions where it is False carry no evidence and no loss, and may hold any integer.
    given : boolean or 0/1 array, shape (sequences, length), optional
        True at letters that the predictor sees clean and that are not scored, such as a prompt. The bound is then on
        the likelihood of the others given these.
    extras : dict of arrays, optional
        Each has one row a sequence. They are cut with the rows, and passed to the predictor as keywords.
    passes : int, optional
        Each sequence is noised at least this many times, 2 or more. The count is rounded up to be even, and to make
        64 noisy sequences in all. The default makes about 1,600.
    batch : int, optional
        The most sequences in one call of the predictor. The default has about 2**18 logits, or one sequence.
        Under masking and with `repeat_rows`, it also reaches 2,048 positions or 2**25 logits.
    tau_min, tau_max : float, optional
        Replace `process.time_range`. A shorter range gives a looser bound.
    dtype : float32 or float64, optional
        Of the predictor's input: by default float32 for PyTorch and JAX, else float64. The rest is float64, but
        for the softmax of narrower logits under masking, which is float32.

    Returns
    -------
    Estimate
        With `mean`, `stderr`, `per_sequence`, and the terms `reconstruction`, `diffusion` and `prior`.

    Examples
    --------
    >>> from wfverify import Discrete, MarkovChain, rates
    >>> source = MarkovChain([[0.9, 0.1], [0.2, 0.8]])
    >>> tokens = source.sample((64, 20), rng=0)
    >>> found = negative_elbo(Discrete(rates.uniform(2)), source.predict, tokens, rng=0)
    >>> abs(found.mean - source.negative_log_likelihood(tokens)) < 4 * found.stderr
    True
    """
    law = process._time_law(tau_min, tau_max)
    with waiting(True), locate(tokens, mask, given) as device, device.no_gradient():
        data = _Data(device, process, [predictor], tokens, mask, given, extras, dtype)
        return _score(data, law, inputs.host_generator(device, rng), passes, batch)[0]


def compare_predictors(
    process: Process,
    predictor: PredictorLike,
    baseline: PredictorLike,
    tokens: Numbers,
    *,
    rng: Rng = None,
    mask: Numbers | None = None,
    given: Numbers | None = None,
    extras: Extras | None = None,
    passes: int | None = None,
    batch: int | None = None,
    tau_min: float | None = None,
    tau_max: float | None = None,
    dtype: Any = None,
) -> PairedEstimates:
    """`negative_elbo` of two predictors on the same noisy states, and their difference.

    Parameters
    ----------
    predictor, baseline : callable or Predictor
        Both are given the `extras`.
    process, tokens, rng, mask, given, extras, passes, batch, tau_min, tau_max, dtype
        As for `negative_elbo`.

    Returns
    -------
    PairedEstimates
        The estimates `first`, `second` and `gap`.

    Examples
    --------
    >>> from wfverify import Discrete, MarkovChain, rates
    >>> source = MarkovChain([[0.9, 0.1], [0.2, 0.8]])
    >>> tokens = source.sample((64, 20), rng=0)
    >>> gap = compare_predictors(Discrete(rates.uniform(2)), np.zeros_like, source.predict, tokens, rng=0).gap
    >>> gap.mean > 10 * gap.stderr
    True
    """
    law = process._time_law(tau_min, tau_max)
    with waiting(True), locate(tokens, mask, given) as device, device.no_gradient():
        data = _Data(device, process, [predictor, baseline], tokens, mask, given, extras, dtype)
        return PairedEstimates(*_score(data, law, inputs.host_generator(device, rng), passes, batch))


def _score(
    data: "_Data", law: TimeLaw, rng: np.random.Generator, passes: int | None, batch: int | None
) -> list[Estimate]:
    """An estimate for each predictor and, if there are two, one of their difference."""
    process, predictors, (sequences, length) = data.process, data.predictors, data.tokens.shape
    usual = max(BATCH_NUMBERS // (length * process.letters), 1)
    if batch is None:
        fills = process.masking_rate and all(each.repeat_rows for each in predictors)
        batch = max(usual, min(FILLED_NUMBERS // process.letters, FILLED_POSITIONS) // length if fills else 1)
    batch = inputs.whole_number("batch", batch, 1, 2**31)
    letters, priors = data.count(batch, law.tau_max)
    passes = _count_passes(process, passes, sequences, int(letters.sum()))
    groups = np.arange(sequences) * max(sequences // math.ceil(2 * STRATA / passes), 1) // sequences

    # Several passes are noised together, since small calls of the process would cost more than their work.
    copies = [max(batch // sequences, 1) if each.repeat_rows else 1 for each in predictors]
    together = max(usual // (sequences * max(copies)), 1) * max(copies) if sequences <= batch else 1
    baselines = [Baseline(data.tokens.shape, passes) for _ in predictors]
    sums = [_Sums(groups) for _ in range(2 * len(predictors) - 1)]
    for first in range(0, passes, 2 * together):
        shares = stratify(range(first, min(first + 2 * together, passes)), passes, groups, rng)
        totals = np.zeros((len(predictors), *shares.shape, 2))
        for some in (slice(start, start + together) for start in range(0, len(shares), together)):
            for rows in (slice(start, start + batch) for start in range(0, sequences, batch)):
                totals[:, some, rows] = data.totals(rows, shares[some, rows], copies, baselines, law, rng)
        with np.errstate(invalid="ignore"):  # A loss may be infinite.
            for each, values in zip(sums, [*totals, *(totals[:1] - totals[1:])], strict=True):
                each.add(values)
    least = ROW_MASKING_LETTERS if process.masking_rate else RARE_LOSSES * process.rarity
    too_few = (passes * letters < least) | (passes == 2 and not process.masking_rate)
    return [each.estimate(letters, priors * (index < 2), too_few, law) for index, each in enumerate(sums)]


def _count_passes(process: Process, passes: int | None, sequences: int, letters: int) -> int:
    """A sample that has not met the rare losses would understate both the mean and its error."""
    rare_letters = RARE_LOSSES * (process.rarity - 1)
    if passes is None:
        wanted = max(min(LETTERS, MOST_PASSES * letters), min(5 * rare_letters, MOST_LETTERS))
        passes = max(1 + math.ceil(FREEDOM * STRATA / sequences), math.ceil(wanted / letters))
    passes = max(inputs.whole_number("passes", passes, 2, 10**8), math.ceil(2 * STRATA / sequences))
    if passes < (least := math.ceil(rare_letters / letters)):
        raise ValueError(
            f"the loss of {process} comes from one noisy letter in {process.rarity:.3g}, so an honest estimate "
            f"on these tokens needs passes={least} or more; a larger psi * pi would need fewer"
        )
    return passes + passes % 2


class _Sums:
    """Running sums over the passes.

    Given all that came before it, each pass of a pair has the same mean. So the square of their difference is an
    unbiased estimate of the pair's variance, and the pairs are uncorrelated. That holds for a sequence and for a group.
    """

    def __init__(self, groups: np.ndarray) -> None:
        self.starts, self.passes = np.flatnonzero(np.diff(groups, prepend=-1)), 0
        self.terms = np.zeros((len(groups), 2))
        self.own, self.whole = np.zeros((2, len(groups))), np.zeros(2)  # The differences' second and fourth powers.

    def add(self, totals: np.ndarray) -> None:
        """`totals` has shape (passes, sequences, 2): the reconstruction and the integral."""
        differences = (totals[::2] - totals[1::2]).sum(axis=-1)
        own, whole = differences**2, np.add.reduceat(differences, self.starts, axis=1) ** 2
        self.passes += len(totals)
        self.terms += totals.sum(axis=0)
        self.own += own.sum(axis=0), (own**2).sum(axis=0)
        self.whole += whole.sum(), (whole**2).sum()

    def estimate(self, letters: np.ndarray, priors: np.ndarray, too_few: np.ndarray, law: TimeLaw) -> Estimate:
        def summary(total: Any, powers: np.ndarray, count: Any) -> tuple[Any, Any, Any]:
            """The mean, its error, and Welch and Satterthwaite's degrees of freedom."""
            stderr = np.maximum(np.sqrt(powers[0]) / self.passes, RESOLUTION * abs(total)) / count
            return total / count, stderr, np.where(powers[1] > 0, powers[0] ** 2 / powers[1], 1)

        with np.errstate(invalid="ignore", divide="ignore"):
            terms, count = np.c_[self.terms / self.passes, priors], int(letters.sum())
            mean, stderr, freedom = map(float, summary(terms.sum(), self.whole, count))
            means, stderrs, freedoms = summary(terms.sum(axis=1), self.own, letters)
        reconstruction, diffusion, prior = (terms.sum(axis=0) / count).tolist()
        return Estimate(
            mean=mean,
            stderr=stderr,
            reconstruction=reconstruction,
            diffusion=diffusion,
            prior=prior,
            tau_min=law.tau_min,
            tau_max=law.tau_max,
            draws=self.passes * count,
            freedom=freedom,
            per_sequence=means,
            per_sequence_stderr=np.where(too_few, np.inf, stderrs),
            per_sequence_freedom=freedoms,
        )


class _Data:
    """The caller's tokens, left in their own integer type and read a batch at a time."""

    def __init__(
        self,
        device: Device,
        process: Process,
        predictors: Sequence[PredictorLike],
        tokens: Array,
        mask: Array | None,
        given: Array | None,
        extras: Extras | None,
        dtype: Any,
    ) -> None:
        self.device, self.process, self.tokens, self.dtype = (
            device,
            process,
            device.take(tokens),
            input_type(device, dtype),
        )
        self.predictors = [as_predictor(each, process) for each in predictors]
        if self.tokens.ndim != 2:
            raise ValueError(f"tokens must have shape (sequences, length); got {self.tokens.shape}")
        self.mask = None if mask is None else read_mask(device, mask, self.tokens.shape)
        self.given = None if given is None else read_mask(device, given, self.tokens.shape, "given")
        self.extras = read_extras(extras, len(self.tokens))
        scored: Any = True if self.mask is None else self.mask
        if not (self.tokens.size and np.any(scored if self.given is None else scored & ~self.given)):
            raise ValueError("tokens hold no letter to score")

    def _rows(self, rows: slice, copies: int = 1) -> tuple[Array, Array, Array | None, Array | None]:
        """The caller's tokens, those with 0 at padding, the mask, and the given letters with −1 elsewhere."""
        xp = self.device.xp
        own, mask, given = (
            None if each is None else xp.tile(each[rows], (copies, 1)) for each in (self.tokens, self.mask, self.given)
        )
        given = given if mask is None or given is None else given & mask
        tokens = inputs.letters(self.device, own, self.process.letters, mask=mask)
        return own, tokens, mask, None if given is None else xp.where(given, tokens, -1)

    def _scored(self, tokens: Array, mask: Array | None, fixed: Array | None) -> np.ndarray:
        scored = np.ones(tokens.shape, bool) if mask is None else self.device.host(mask)
        return scored if fixed is None else scored & self.device.host(fixed < 0)

    def count(self, batch: int, tau_max: float) -> tuple[np.ndarray, np.ndarray]:
        """For each sequence, the letters to score and their KL to the prior. This validates all the tokens."""
        letters, priors = np.zeros((2, len(self.tokens)))
        divergences = self.process.prior_kl(np.arange(self.process.letters), tau_max)
        for rows in (slice(start, start + batch) for start in range(0, len(self.tokens), batch)):
            _, tokens, mask, fixed = self._rows(rows)
            for mask_id in {each.mask_id for each in self.predictors} - {None}:
                if ((tokens == mask_id) & (True if mask is None else mask)).any():
                    raise ValueError(f"tokens hold mask_id={mask_id}, which is no letter: pass the clean sequences")
            scored = self._scored(tokens, mask, fixed)
            letters[rows], priors[rows] = scored.sum(axis=1), divergences[self.device.host(tokens)].sum(1, where=scored)
        return letters, priors

    def totals(
        self,
        rows: slice,
        shares: np.ndarray,
        copies: Sequence[int],
        baselines: Sequence[Baseline],
        law: TimeLaw,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """For shares of shape (passes, rows), the reconstruction and the integral: shape (predictors, passes, rows, 2).

        A predictor's call holds at most its number of `copies` of the rows.
        """
        (passes, size), extras = shares.shape, cut_extras(self.extras, rows)
        own, tokens, mask, fixed = self._rows(rows, passes)
        scored = self._scored(tokens, mask, fixed)
        noise = draw_noise(self.device, self.process, tokens, scored, shares.ravel(), law, rng)
        noisy = NoisyBatch(self.device, self.process, noise.state, noise.tau, self.dtype, mask, fixed, own)
        totals = np.zeros((len(self.predictors), passes * size, 2))
        for predictor, most, baseline, out in zip(self.predictors, copies, baselines, totals, strict=True):
            losses = self._losses(noisy, noise, predictor, noisy.ask(predictor, extras, most * size), tokens)
            losses[~scored] = 0
            if np.isnan(losses).any():
                bad = np.argwhere(np.isnan(losses))[0, 0]
                raise ValueError(
                    f"the predictor's logits make the loss NaN, at tau = {noise.tau[bad, 0]:g} in sequence "
                    f"{rows.start + bad % size}"
                )
            out[np.arange(len(out)), 1 - noise.at_end] = noise.weight * losses.sum(axis=1)
            out[:, 1] -= baseline.correction(rows, passes, noise, losses)
        return totals.reshape(-1, passes, size, 2)

    def _losses(
        self, noisy: NoisyBatch, noise: Noise, predictor: Predictor, answers: Array, tokens: Array
    ) -> np.ndarray:
        """At each position, the reconstruction in a row that is at τ_min, and else the loss rate."""
        device, process, losses = self.device, self.process, np.zeros(tokens.shape)
        logits = None if process.masking_rate else noisy.logits(predictor, answers)
        for term, wanted in (("reconstruction", noise.at_end), ("loss_rate", ~noise.at_end)):
            if logits is None:  # Only masks have a loss.
                rows, positions = np.nonzero(noise.changed & wanted[:, None])
                step = max(losses.size if device.is_gpu else CACHED_NUMBERS // process.letters, 1)
                for start in range(0, len(rows), step):
                    at = rows[start : start + step], positions[start : start + step]
                    where = tuple(map(device.take, at))
                    loss = getattr(process.observe(noise.state[where], noise.tau[at[0], 0]), term)
                    losses[at] = device.host(loss(noisy.logits(predictor, answers, at), tokens[where]))
            elif wanted.any():
                losses[wanted] = device.host(getattr(noisy.seen, term)(logits, tokens))[wanted]
        return losses
