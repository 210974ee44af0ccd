"""Why draws failed. It explains a verdict and never changes one.

A cause is named only if its law fits the draws at every time that is examined, as well as chance allows. Faults that
look alike at one time, as a cut series and a scaled time do, differ at another. If two still fit, both are named.
"""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit, ndtri

from wfverify.checks.context import CHUNK_NUMBERS, Chunk, Context, to_host
from wfverify.checks.diagnosis import symptoms
from wfverify.checks.diagnosis.mistakes import Inputs
from wfverify.checks.diagnosis.search import CLEAR_FITTED_GAIN, Change, Evidence, best_mistakes, fitted
from wfverify.checks.sources import Source
from wfverify.checks.statistics.marginals import Marginal
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion, Group, lumped
from wfverify.truth.populations import Population
from wfverify.truth.samples import Sampled, StatedLaw, WholeLaw, lattice_of, observed_like, unsampled
from wfverify.truth.selected import SelectedDiffusion

_NUMBERS, _FEWEST_ROWS = 2**23, 128
_LEVELS = np.array([1e-3, 1e-2, *np.arange(1, 20) / 20, 0.99, 0.999])
# Past this, the exact chain is too slow to try dozens of.
_QUICK_COPIES, _QUICK_GENERATIONS = 2000, 300


@dataclass(frozen=True)
class Suspect:
    """A source whose draws did not follow `law`."""

    law: StatedLaw
    source: Source
    draws: int
    precision: Precision


def likely_cause(context: Context, suspects: list[Suspect]) -> str:
    """One cause for all the suspects, which are cases of one sampler. Empty if none is clear."""
    # Of several starts at one time, a letter tells the most and costs the least.
    by_time = {unsampled(s.law).tau: s for s in sorted(suspects, key=lambda s: max(unsampled(s.law).x0))}
    times = sorted(by_time)
    chosen = dict.fromkeys([times[-1], times[len(times) // 2], times[0]])
    samples = [_Sample(context, by_time[tau]) for tau in chosen]
    if not all(len(sample.points) for sample in samples):
        return ""
    seen = Counter(symptom for sample in samples if (symptom := sample.symptom()))
    symptom = next((symptom for symptom, _ in seen.most_common(1)), "")
    if any(getattr(sample.whole, "route", "") == "simulation" for sample in samples):
        return symptom  # Each law tried would take a simulation of its own.
    evidence = _Draws(samples)
    return best_mistakes(evidence) or symptom or _selection(evidence)


class _Sample:
    """A suspect's draws, counted at their own quantiles, so that they can tell laws apart however far off they are."""

    def __init__(self, context: Context, suspect: Suspect) -> None:
        self.law, self.precision, letters = suspect.law, suspect.precision, suspect.law.letters
        self.whole = unsampled(self.law)
        self.inputs = Inputs("sample", self.whole, self.whole.tau)
        draws = min(suspect.draws, max(_NUMBERS // letters, _FEWEST_ROWS))
        size = max(CHUNK_NUMBERS["cpu"] // letters, 16)
        seeds = 2 * context.rng.choice(2**30, draws // size + 1, replace=False)
        chunks = [Chunk(i, min(size, draws - i), int(seeds[i // size]), context.device) for i in range(0, draws, size)]
        points = np.concatenate([to_host(suspect.source(chunk)).astype(np.float64) for chunk in chunks])
        self.points = points[np.isfinite(points).all(axis=1)]
        groups = self.law.groups()
        self.groups = groups[:3] + groups[3:][-1:] if letters > 2 else groups[:1]
        self._tallies: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def marginal(self, whole: WholeLaw, group: Group, law_group: Group | None = None) -> Marginal:
        if tuple(group) not in self._tallies:
            values = np.sort(self.points[:, group].sum(axis=1))
            edges = np.unique(values[(_LEVELS * len(values)).astype(int)]) * (1 + 1e-12)
            self._tallies[tuple(group)] = edges, np.searchsorted(values, edges, side="right")
        if isinstance(whole, Population) and whole.generations > _QUICK_GENERATIONS:
            quick = replace(whole, largest_exact=_QUICK_COPIES)
            whole = whole if quick.route == "simulation" else quick
        law = observed_like(self.law, whole)
        return Marginal.under(law, law_group or group, *self._tallies[tuple(group)], len(self.points), self.precision)

    def symptom(self) -> str:
        points, size = self.points[: max(2**21 // self.law.letters, _FEWEST_ROWS)], symptoms.lattice_size(self.points)
        if stated := lattice_of(self.law):
            return self._sample_size(size, stated) if isinstance(self.law, Population) else ""
        if (still := np.isclose(points, self.whole.x0, rtol=1e-6, atol=0).all(axis=1).mean()) == 1:
            return "no noise at all: every draw is the start"
        # Clipping and underflow can leave a draw at its vertex too, but they put zeros in other draws as well.
        if still > 0.01 and self.law.letters > 2 and self.whole.psi and np.mean((points == 0).any(axis=1)) <= still:
            return f"no noise for {still:.0%} of the draws, which are exactly the start"
        if half := symptoms.half_precision(points) if self.precision.relative < 1e-4 else "":
            return half
        if size and 1 / size > 4 * self.precision.of_sum(1, 1):
            return f"a finite population or sample: every value is a multiple of 1/{size} (see --copies, --sample-size)"
        return symptoms.clipping(points, self.precision) or symptoms.exact_zeros(self.law, points, self.precision)

    def _sample_size(self, size: int | None, copies: int) -> str:
        """Frequencies in a sample lie on a coarser lattice. Counts in one stop at its size."""
        most = round(self.points[:, 0].max() * copies)
        for size_tried, factor in ((size, 1), (most, copies / max(most, 1))):
            if size_tried and size_tried < copies:
                values = np.sort(self.points[:, 0]) * factor
                law = Sampled(self.whole, size_tried)
                edges = law.edges([0])
                counts = np.searchsorted(values, edges)
                if _score([Marginal.under(law, [0], edges, counts, len(values), self.precision)]) < math.inf:
                    return f"a sample of {size_tried} copies, and not the whole population (see --sample-size)"
        return ""


def _score(marginals: Iterable[Marginal]) -> float:
    """Chi-square over them all, or infinity as soon as one does not fit."""
    total = 0.0
    for marginal in marginals:
        misfit, bins = marginal.chi_square()
        # Two letters' counts may be nearly the same numbers, which doubles the variance.
        if not misfit <= bins + 4 * math.sqrt(4 * bins):
            return math.inf
        total += misfit
    return total


def _residuals(found: Marginal) -> np.ndarray:
    """On the normal scale, where a law that is far off still shows which way to move."""
    seen = np.clip(found.counts / found.draws, 1e-9, 1 - 1e-9)
    true = np.clip((found.low + found.high) / 2, 1e-15, 1 - 1e-15)
    return (ndtri(true) - ndtri(seen)) * np.sqrt(seen * (1 - seen))


def _whole(inputs: Inputs) -> WholeLaw:
    return inputs.law if isinstance(inputs.law, Population) else replace(inputs.law, tau=inputs.tau)


class _Draws(Evidence):
    """Pearson's chi-square over a few marginals of each sample."""

    def __init__(self, samples: list[_Sample]) -> None:
        misfits = [(s.marginal(s.whole, group).chi_square()[0], s, group) for s in samples for group in s.groups]
        _, self.sample, group = max(misfits, key=lambda found: found[0])
        self.samples, self.worst, self.several_times = samples, self.sample.inputs, len(samples) > 1
        self.stated = sum(misfit for misfit, *_ in misfits)
        self.residuals = lambda inputs: _residuals(self.sample.marginal(_whole(inputs), group))

    def misfit(self, change: Change) -> float:
        return _score(s.marginal(_whole(change(s.inputs)), group) for s in self.samples for group in s.groups)

    def speedup(self) -> float | None:
        """From how far the mean of the leading letter has moved towards π, or 1 if that cannot be told."""
        if not isinstance(law := self.sample.whole, Diffusion) or law.tau == math.inf:
            return None  # The other laws are too slow to fit.
        letter = int(np.argmax(np.subtract(law.x0, law.pi)))
        distance = law.x0[letter] - law.pi[letter]
        left = (self.sample.points[:, letter].mean() - law.pi[letter]) / distance if distance > 0.05 else 0
        speedup = -2 * math.log(left) / (law.psi * law.tau) if 0.02 < left < 1 and law.psi else 1
        return min(max(speedup, 1 / 20), 1e4)


def _selection(evidence: _Draws) -> str:
    """Fits one letter's advantage over all the others: as in haploids, or failing that with dominance."""
    samples, worst = evidence.samples, evidence.sample
    law, means = worst.whole, worst.points.mean(axis=0)
    # Over a short time, selection looks like any other shift of the mean.
    if not isinstance(law, Population) and not 0.005 < law.tau < math.inf:
        return ""
    neutral = np.add(law.pi, np.subtract(law.x0, law.pi) * math.exp(-law.psi * law.tau / 2))
    letter = 0 if law.letters == 2 else int(abs(means - neutral).argmax())
    gain = np.diff(logit(np.clip([neutral[letter], means[letter]], 1e-9, 1 - 1e-9)))[0]
    # What is fitted is e^(σ · span), which is near 1 whatever the time.
    span = min(law.tau, 1, 2 / law.psi if law.psi else 1)

    def marginal(sample: _Sample, mixed: float, both: float | None = None) -> Marginal:
        sigmas = np.log([[both or mixed**2, mixed], [mixed, 1]]) / span
        return sample.marginal(_favouring(letter, sigmas, sample.whole), [letter], [0])

    stated = sum(s.marginal(s.whole, [letter]).chi_square()[0] for s in samples)
    sizes = [math.exp(np.clip(gain, -10, 10))]
    # Two fitted numbers can mimic many a fault at one time, unless the draws are known to be a population's.
    telling = len(samples) > 1 or bool(lattice_of(worst.law) or getattr(law, "selection", None))
    for _ in ("haploid", "dominance") if telling else ("haploid",):
        sizes = fitted(lambda *sizes: _residuals(marginal(worst, *sizes)), sizes, (1e-4, 1e4))
        with suppress(ValueError):  # It has left the range in which the truth is known.
            if _score(marginal(sample, *sizes) for sample in samples) < stated - CLEAR_FITTED_GAIN / 4:
                return _selection_name(letter, np.log(sizes) / span, law)
        sizes = [sizes[0], sizes[0] ** 2]
    return ""


def _favouring(letter: int, sigmas: np.ndarray, law: WholeLaw) -> WholeLaw:
    """The law of one letter against all the others, whose genotypes have these σ."""
    pi, x0 = lumped(law.pi, [letter]), lumped(law.x0, [letter])
    if isinstance(law, Population):
        return replace(law, pi=pi, x0=x0, fitness=tuple(map(tuple, np.exp(sigmas / law.copies))))
    return SelectedDiffusion(law.psi, pi, x0, law.tau, tuple(map(tuple, sigmas)), getattr(law, "epochs", ()))


def _selection_name(letter: int, sigmas: np.ndarray, law: WholeLaw) -> str:
    """`sigmas` are for one copy of the letter, and with dominance for two."""
    what, option, values = "σ", "--selection", [f"{sigma:.2g}" for sigma in sigmas]
    if isinstance(law, Population):
        advantages = [float(f"{math.expm1(sigma / law.copies):.2g}") for sigma in sigmas]
        what, option, values = "a relative fitness", "--fitness", [f"{1 + s:.10g}" for s in advantages]
    size = values[0] if len(values) == 1 else f"{values[1]} in homozygotes and {values[0]} in heterozygotes"
    stated = getattr(law, "fitness", None) or getattr(law, "selection", None)
    cause = "other selection than was stated" if stated else "selection that was not stated"
    return f"{cause}: letter {letter} has {what} of about {size} (see {option})"
