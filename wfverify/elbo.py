"""Monte Carlo estimates of the negative ELBO, with standard errors that come from independent repeats."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfverify.backends.place import Place, locate, waiting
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
"""Sequences are noised in groups of at least this many, whose times cover the range evenly."""
END_SHARE = 1 / 8
"""This share of each group is noised to τ_min, for the reconstruction term."""
# By default there are enough passes for this many degrees of freedom in the variance, and this many noisy letters.
FREEDOM, LETTERS = 48, 2**16
# Each copy of the tokens costs a call of the predictor, so very few tokens stop short of LETTERS.
MOST_COPIES = 2**11
# An estimate must expect to meet this many of a process's rare losses. By default it stops at MOST_LETTERS.
RARE_LOSSES, MOST_LETTERS = 200, 2**26
BATCH_NUMBERS = 2**18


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
        other form. It gets consecutive rows in the order of `tokens`, never repeated, and of their kind and device.
    tokens : integer array, shape (sequences, length)
    rng : Generator, seed or None
    mask : boolean or 0/1 array, shape (sequences, length), optional
        Positions where it is False carry no evidence and no loss, and may hold any integer.
    extras : dict of arrays, optional
        Each has one row a sequence. They are cut with the rows, and passed to the predictor as keywords.
    passes : int, optional
        Each sequence is noised at least this many times, 2 or more. The default gives about 48 degrees of freedom.
    batch : int, optional
        The most sequences in one call of the predictor. The default has about 2**18 logits, or one sequence.
    tau_min, tau_max : float, optional
        Replace `process.time_range`. A shorter range gives a looser bound.
    dtype : float32 or float64, optional
        Of the predictor's input: by default float32 for PyTorch and JAX, else float64. The rest is always float64.

    Returns
    -------
    Estimate
        With `mean`, `stderr`, and the terms `reconstruction`, `diffusion` and `prior`.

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
    with waiting(True), locate(tokens, mask) as place, place.no_gradient():
        data = _Data(place, process, tokens, mask, extras, dtype)
        return _score(data, [as_predictor(predictor)], law, inputs.host_generator(place, rng), passes, batch).estimate(
            [1]
        )


def compare_predictors(
    process: Process,
    predictor: PredictorLike,
    baseline: PredictorLike,
    tokens: Numbers,
    *,
    rng: Rng = None,
    mask: Numbers | None = None,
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
    process, tokens, rng, mask, extras, passes, batch, tau_min, tau_max, dtype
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
    with waiting(True), locate(tokens, mask) as place, place.no_gradient():
        data = _Data(place, process, tokens, mask, extras, dtype)
        scores = _score(
            data,
            [as_predictor(predictor), as_predictor(baseline)],
            law,
            inputs.host_generator(place, rng),
            passes,
            batch,
        )
    return PairedEstimates(scores.estimate([1, 0]), scores.estimate([0, 1]), scores.estimate([1, -1]))


@dataclass(frozen=True)
class _Scores:
    sums: np.ndarray
    """Shape (passes, groups, predictors, 2): each group's part of the reconstruction and of the integral."""
    prior: float
    law: TimeLaw
    draws: int

    def estimate(self, signs: Sequence[int]) -> Estimate:
        with np.errstate(invalid="ignore"):
            parts = sum(sign * self.sums[:, :, index] for index, sign in enumerate(signs) if sign)
            variances = np.sum(parts, axis=-1).var(axis=0, ddof=1)
        reconstruction, diffusion = np.mean(parts, axis=0).sum(axis=0)
        prior, passes = self.prior * sum(signs), len(self.sums)
        # Welch and Satterthwaite's count: groups of unequal variance give fewer degrees of freedom.
        freedom = (passes - 1) * (variances.sum() ** 2 / np.sum(variances**2) if variances.max() > 1e-150 else 1)
        return Estimate(
            mean=float(reconstruction + diffusion + prior),
            stderr=math.sqrt(variances.sum() / passes),
            reconstruction=float(reconstruction),
            diffusion=float(diffusion),
            prior=prior,
            tau_min=self.law.tau_min,
            tau_max=self.law.tau_max,
            draws=self.draws,
            freedom=float(freedom),
        )


def _score(
    data: "_Data",
    predictors: Sequence[Predictor],
    law: TimeLaw,
    rng: np.random.Generator,
    passes: int | None,
    batch: int | None,
) -> _Scores:
    process, (sequences, length) = data.process, data.tokens.shape
    usual = max(BATCH_NUMBERS // (length * process.letters), 1)
    batch = usual if batch is None else inputs.whole_number("batch", batch, 1, 2**31)
    prior = data.letter_counts(batch) @ process.prior_kl(np.arange(process.letters), law.tau_max) / data.letters

    # A pass holds enough copies of the tokens to fill a group. A group keeps its sequences from pass to pass, so that
    # differences between sequences are not taken for noise.
    repeats = math.ceil(STRATA / sequences)
    groups = sequences * repeats // STRATA
    passes = _count_passes(process, passes, groups, data.letters, repeats)
    sums = np.zeros((passes * groups, len(predictors), 2))
    at_once = max(batch, usual)
    together = max(at_once // (sequences * repeats), 1)
    for first in range(0, passes, together):
        count = min(together, passes - first)
        cells, shares = (each.reshape(-1, sequences) for each in _stratify(sequences * repeats, groups, count, rng))
        for copies, rows in _blocks(len(shares), sequences, batch, at_once):
            totals = data.losses(predictors, rows, shares[copies, rows], law, rng)
            np.add.at(sums, first * groups + cells[copies, rows].ravel(), totals)
    draws = repeats * data.letters
    return _Scores(sums.reshape(passes, groups, -1, 2) / draws, float(prior), law, passes * draws)


def _blocks(copies: int, sequences: int, batch: int, at_once: int) -> Iterator[tuple[slice, slice]]:
    """Which copies of which rows are noised together. Small calls of the process would cost more than their work."""
    step = at_once // sequences if sequences <= batch else 1
    for copy in range(0, copies, step):
        for row in range(0, sequences, batch):
            yield slice(copy, copy + step), slice(row, min(row + batch, sequences))


def _count_passes(process: Process, passes: int | None, groups: int, letters: int, repeats: int) -> int:
    """A sample that has not met the rare losses would understate both the mean and its error."""
    rare_letters, letters_a_pass = RARE_LOSSES * (process.rarity - 1), letters * repeats
    if passes is None:
        wanted = max(min(LETTERS, MOST_COPIES * letters), min(5 * rare_letters, MOST_LETTERS))
        passes = max(1 + math.ceil(FREEDOM / groups), math.ceil(wanted / letters_a_pass))
    passes = inputs.whole_number("passes", passes, 2, 10**8)
    if passes < (least := math.ceil(rare_letters / letters_a_pass)):
        raise ValueError(
            f"the loss of {process} comes from one noisy letter in {process.rarity:.3g}, so an honest estimate "
            f"on these tokens needs passes={least} or more; a larger psi * pi would need fewer"
        )
    return passes


def _stratify(size: int, groups: int, passes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Shape (passes, size): each row's group, numbered through the passes, and a uniform number.

    A group's numbers fall one in each equal stratum.
    """
    group = np.arange(size) * groups // size
    sizes = np.bincount(group)
    strata = np.argsort(group + rng.random((passes, size)), axis=1) - (np.cumsum(sizes) - sizes)[group]
    return group + groups * np.arange(passes)[:, None], (strata + rng.random((passes, size))) / sizes[group]


class _Data:
    """The caller's tokens, left in their own integer type and read a batch at a time."""

    def __init__(
        self, place: Place, process: Process, tokens: Array, mask: Array | None, extras: Extras | None, dtype: Any
    ) -> None:
        self.place, self.process, self.tokens, self.dtype = place, process, place.take(tokens), input_type(place, dtype)
        if self.tokens.ndim != 2:
            raise ValueError(f"tokens must have shape (sequences, length); got {self.tokens.shape}")
        self.mask = None if mask is None else read_mask(place, mask, self.tokens.shape)
        self.extras = read_extras(extras, len(self.tokens))
        self.letters = int(self.tokens.size if self.mask is None else self.mask.sum())
        if not self.letters:
            raise ValueError("tokens hold no letter to score")

    def _rows(self, rows: slice, copies: int = 1) -> tuple[Array, Array | None]:
        xp = self.place.xp
        tokens = self.tokens[rows] if self.mask is None else xp.where(self.mask[rows], self.tokens[rows], 0)
        tokens = xp.tile(inputs.letters(self.place, tokens, self.process.letters), (copies, 1))
        return tokens, None if self.mask is None else xp.tile(self.mask[rows], (copies, 1))

    def letter_counts(self, batch: int) -> np.ndarray:
        counts = np.zeros(self.process.letters)
        for start in range(0, len(self.tokens), batch):
            tokens, mask = self._rows(slice(start, start + batch))
            if (kept := tokens.ravel() if mask is None else tokens[mask]).size:
                counts += self.place.host(self.place.xp.bincount(kept, minlength=len(counts)))
        return counts

    def losses(
        self, predictors: Sequence[Predictor], rows: slice, shares: np.ndarray, law: TimeLaw, rng: np.random.Generator
    ) -> np.ndarray:
        """For shares of shape (copies, rows), each one's weighted reconstruction and loss rate, one of which is 0.

        The result has shape (copies * rows, predictors, 2).
        """
        place, (copies, size), shares = self.place, shares.shape, shares.ravel()
        at_end = shares < END_SHARE
        tau, weight = law.quantile(np.maximum(shares - END_SHARE, 0) / (1 - END_SHARE))
        tokens, mask = self._rows(rows, copies)
        state = self.process.noise(tokens, tau[:, None], rng=rng, dtype=np.float64)
        noisy = NoisyBatch(place, self.process, state, tau[:, None], self.dtype, mask)
        terms = [(noisy.seen.reconstruction, at_end), (noisy.seen.loss_rate, ~at_end)]
        totals = np.zeros((len(shares), len(predictors), 2))
        for index, predictor in enumerate(predictors):
            logits = noisy.logits(predictor, cut_extras(self.extras, rows), copies)
            for term, (loss, wanted) in enumerate(terms):
                if wanted.any():
                    by_row = place.xp.where(noisy.ignored, 0, loss(logits, tokens)).sum(axis=1)
                    totals[wanted, index, term] = place.host(by_row)[wanted]
        if np.isnan(totals).any():
            bad = np.argwhere(np.isnan(totals))[0, 0]
            raise ValueError(
                f"the predictor's logits make the loss NaN, at tau = {tau[bad]:g} in sequence {rows.start + bad % size}"
            )
        return totals * np.where(at_end, 1 / END_SHARE, weight / (1 - END_SHARE))[:, None, None]
