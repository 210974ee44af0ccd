"""The verdict on draws from one start at one time, whether our sampler, a user's function or a file gave them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.context import Chunk, Context
from wfverify.checks.diagnosis.draws import Suspect, likely_cause
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Measurement, Violations
from wfverify.checks.reading import Reading
from wfverify.checks.sources import Source
from wfverify.checks.statistics import independence
from wfverify.checks.statistics.marginals import Marginal
from wfverify.checks.statistics.measure import OFF_SIMPLEX, Sample, measure
from wfverify.checks.statistics.raw_moments import raw_moments
from wfverify.report import sentences
from wfverify.results import CDF_GAP, Outcome
from wfverify.subjects.rounding import Precision, Rounding
from wfverify.truth.laws import Diffusion, Group
from wfverify.truth.populations import Population
from wfverify.truth.samples import StatedLaw, unsampled
from wfverify.truth.selected import SelectedDiffusion

CLAIM = "The draws are independent, and have the true law."
SAMPLE_NUMBERS = 2**17
_INDEPENDENCE_WEIGHT = 0.3  # The tests of the law weigh 3.
# Of 2**16 draws, about 4 at most repeat a value this rare. That 48 do has probability under 1e-30.
_RARE, _DUPLICATES = 1e-9, 48
_LATENESS = (0.01, 0.03, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    suspect: Suspect | None = None
    """What to examine for a cause, if the draws had the wrong law."""

    def explained(self, context: Context) -> Outcome:
        if self.suspect:
            self.outcome.cause = likely_cause(context, [self.suspect]) or self.outcome.cause
        return self.outcome


def judge_law(
    context: Context,
    law: StatedLaw,
    source: Source,
    draws: int,
    precision: Precision,
    tolerance: float = 0.0,
    *,
    groups: list[Group] | None = None,
    independence_draws: int = 0,
    others: Sequence[Measurement] = (),
    plot: bool = False,
) -> Verdict:
    """Whether a source's draws follow `law`: on `groups` of letters, or else on those that the law proposes.

    So many further draws are tested for independence, and the `others` are judged along with them.
    """
    gaps, whole, significance = [], unsampled(law), context.false_alarm
    if independence_draws:
        own = replace(context, name=f"{context.name}, independence")
        dependence = independence.of_source(own, source, law.letters, independence_draws, _INDEPENDENCE_WEIGHT)
        if judge(dependence[0], significance=significance / 100).inconclusive:
            gaps.append("independence, which needs more draws")
        others = [*dependence, *others]
    if isinstance(law, SelectedDiffusion) and not law.groups():
        gaps.append("CDFs and tails, which are known only where selection splits the letters in two")
        moments = raw_moments(context, source, law, draws, precision, tolerance)
        return Verdict(judge(*moments, *others, significance=significance, draws=draws, not_covered=gaps))

    if alone := law.letters - sum(len(group) == 1 for group in law.groups()) if law.letters > 2 else 0:
        gaps.append(f"{alone:,} of the {law.letters:,} letters, except in sums with others")
    if caveat := whole.caveat if isinstance(whole, Population) else "":
        gaps.append(f"the exact chain: {caveat}")
    sample = measure(context, source, law, draws, precision, groups=groups)
    outcome = sample.outcome(significance, tolerance, *others, plot=plot, note=caveat, not_covered=gaps)
    if outcome.passed and isinstance(law, Diffusion) and law.tau < np.inf and law.lineages == "exact":
        _add_detectable_time(outcome, law, sample)
    wrong_law = outcome.status == "fail" and outcome.unit == CDF_GAP
    return Verdict(outcome, Suspect(law, source, draws, precision) if wrong_law else None)


def _add_detectable_time(outcome: Outcome, law: Diffusion, sample: Sample) -> None:
    """Says how far off τ must be to move a tested CDF by more than the check is sure to detect."""
    true, precision = sample.marginals[0], sample.summariser.precision
    some = np.flatnonzero((true.high > 0.02) & (true.low < 0.98))[::3]

    def gap(other: Diffusion) -> float:
        found = Marginal.under(other, true.group, true.edges[some], true.counts[some], true.draws, precision)
        return float(np.maximum(found.low - true.high[some], true.low[some] - found.high).max(initial=0))

    detectable = outcome.smallest_fault or 0
    if late := next((late for late in _LATENESS if gap(replace(law, tau=law.tau * (1 + late))) > detectable), None):
        outcome.would_catch += f", or τ off by {late:.0%}"
    elif 0 < law.psi * law.tau < 3:  # Later, the law has too little memory of τ for this to be worth saying.
        outcome.not_covered.append(f"a wrong time scale at τ = {law.tau:g}, which needs more draws or more digits")


def judge_draws(
    context: Context,
    law: StatedLaw,
    read: Callable[[Chunk], np.ndarray],
    sample: np.ndarray,
    *,
    draws: int,
    independence_draws: int,
    tolerance: float,
    reading: Reading | None = None,
) -> Verdict:
    """`read` gives rows as the user stored them. `sample` is some such rows, which show the `reading` by default."""
    reading = reading or Reading.of(sample, law)
    rounding, points = reading.rounding, reading.as_stored(sample)
    verdict = judge_law(
        context,
        law,
        lambda chunk: reading(read(chunk)),
        draws,
        reading.precision,
        tolerance,
        groups=None if rounding.only_letter is None else [[rounding.only_letter]],
        independence_draws=independence_draws,
        # An approximation that is allowed for may repeat the value that it clips to.
        others=[] if tolerance or reading.lattice else _duplicates(law, points, rounding),
        plot=True,
    )
    outcome = verdict.outcome
    if outcome.unit == OFF_SIMPLEX:
        outcome.cause = reading.why_invalid(sample)
    elif verdict.suspect:
        outcome.summary = sentences.joined(outcome.summary, _sample_hint(law, points) if reading.counts else "")
        wide = reading.precision if reading.lattice else rounding.of_every_letter
        return Verdict(outcome, replace(verdict.suspect, precision=wide))
    elif outcome.status != "fail" and rounding.description != "float64":
        outcome.summary += f" (read as {rounding.description})"
    return verdict


def _sample_hint(law: StatedLaw, points: np.ndarray) -> str:
    most = np.nanmax(points[:, :1])
    if not isinstance(law, Population) or not law.groups() or most > 0.5:
        return ""
    beyond = 1 - law.cdf([0], np.array([most + 0.5 / law.lattice]))[0]
    if bounds.binomial_p_value(0, len(points), beyond - law.rounding, 1) > 1e-9 or beyond < 0.05:
        return ""
    return f"no count is over {most * law.lattice:.0f}: if these are counts in a sample, give --sample-size"


def _duplicates(law: StatedLaw, points: np.ndarray, rounding: Rounding) -> list[Measurement]:
    """Looks for draws that come twice, at values that neither the law nor rounding makes likely."""
    group = [rounding.only_letter] if rounding.only_letter is not None else [*law.groups(), []][0]
    if len(group) != 1:
        return []
    points = points[: 2**16]
    points = points[np.argsort(points[:, group[0]])]
    repeated = points[1:][(points[1:] == points[:-1]).all(axis=1), group[0]]
    if len(repeated) < _DUPLICATES:
        return []
    values = repeated[:: max(len(repeated) // (2 * _DUPLICATES), 1)]
    margin = rounding.precision.of_sum(values, 1)
    if (law.cdf(group, values + margin) - law.cdf(group, values - margin) < _RARE).sum() < _DUPLICATES:
        return []
    name, cause = "draws equal another exactly", "repeated draws, as from a pool made beforehand"
    # A wrong law that piles draws up, as by clipping, repeats them too.
    return [Violations(len(repeated), len(points), name=name, unit=independence.REPEATED, cause=cause, precedence=-1)]
