"""A whole sampler, as it stands.

Between two calls of the model some masks turn into tokens, each of which should have the law that the model gave for
it. If the positions were chosen without looking at the tokens, their randomised ranks are independent and uniform,
however many steps there are. Where the calls cannot be followed, the finished sequences are ranked under the source.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wfverify import plots
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Means, Measurement, Violations
from wfverify.checks.statistics.categorical import agreement, uniformity
from wfverify.checks.whole.draws import Draws, likely_cause
from wfverify.checks.whole.stand_in import Setup, StandIn, concatenated
from wfverify.report import sentences
from wfverify.results import Figure, Outcome
from wfverify.subjects.functions import FunctionError, FunctionRaised

CLAIM = "Every token is drawn from the law that the model gave for it, the prompt is kept, and no mask is left."
STEPS = (1, 2, 4, 10, 32)
"""One step, some that divide the length, one that does not, and more steps than tokens."""
MANY_STEPS = 256
_INFORMATION = 120_000  # Tokens times the variance of their log-probability: enough to see a temperature of 0.95.
_LOGITS_A_CALL, _MOST_LOGITS, _MOST_ROWS = 2**22, 3 * 10**9, 2048
_UNDERPOWERED = 0.25
# Two neighbours are settled in the same one of N steps about once in N. This allows for uneven steps too.
_GAP_TIMES_STEPS = 1.5


@dataclass(frozen=True)
class Run:
    """Some calls of the sampler with one setting."""

    model: StandIn
    steps: int | None
    prompt: np.ndarray
    tokens: np.ndarray
    calls: float
    """Of the model, for each row."""
    overwritten: int
    draws: Draws | None
    """None if the calls could not be followed."""
    lag: np.ndarray
    """For each row, the share of masks less the schedule's, averaged over the calls. NaN without times."""

    @property
    def label(self) -> str:
        narrow = self.model.source is not self.model.setup.source
        return f"tokens{'' if self.steps is None else f' at steps={self.steps}'}{' of a few letters' * narrow}"


def judge_generation(
    setup: Setup, rng: np.random.Generator, significance: float, steps: tuple[int, ...] | None, effort: float
) -> Outcome:
    whole, takes_steps, gaps = StandIn(setup, setup.source, rng), "steps" in setup.parameters, []
    if steps and not takes_steps:
        raise ValueError("steps applies only to a sampler with a parameter `steps`")
    settings: list[int | None] = list(steps or (STEPS if setup.masking else [MANY_STEPS])) if takes_steps else [None]
    pilots = []
    for each in settings:
        try:
            pilots.append(_run(whole, each, 2))
        except FunctionRaised as fault:
            # A sampler may refuse some numbers of steps on purpose, as when they must divide its blocks.
            deliberate = isinstance(fault.__cause__, AssertionError | ValueError)
            if not deliberate or steps or (each == settings[-1] and not pilots):
                raise
            gaps.append(f"steps={each}, where {fault}")
    if (early := judge(*_exact_tests(pilots), significance=0)).status == "fail":
        return early
    if setup.masking and takes_steps and not steps and any(pilot.draws is None for pilot in pilots):
        pilots = [_run(whole, MANY_STEPS, 2)]

    def works(model: StandIn) -> bool:
        run = _run(model, pilots[-1].steps, 32)
        return bool(model.source.holds(run.tokens).all()) and not run.overwritten

    model = whole.narrowed(works)
    runs = [_run(model, pilot.steps, _rows(model, pilot, effort / len(pilots))) for pilot in pilots]
    if model is not whole:
        middle = pilots[(len(pilots) - 1) // 2]
        runs.append(_run(whole, middle.steps, _rows(whole, middle, effort / 4)))
        gaps.append(f"a small fault that needs a large vocabulary, since only {len(runs[-1].tokens):,} rows used it")
    if not all(run.model.source.holds(run.tokens).all() for run in runs):
        return judge(*_exact_tests(runs), significance=0)

    followed = all(run.draws for run in runs)
    calls = min(run.calls for run in runs)
    tolerance = 0.0 if followed else _GAP_TIMES_STEPS / calls
    note = f"{calls:.0f} steps may explain an error of {tolerance:.2g} in the finished sequences"
    figures = []
    if followed:
        costs = {run.steps or round(run.calls): run.draws.cost for run in reversed(runs) if run.draws}
        figures, note = [_figure(costs)], _cost_sentence(costs)
    elif setup.masking:
        gaps.append("each draw, since tokens went back to masks or the rows changed between calls")
    if "prompt" not in setup.parameters:
        gaps.append("prompts, since the sampler has no parameter `prompt`")
    tests = _law_tests(runs, followed, tolerance) + _exact_tests(runs) + _time_tests(runs)
    draws = sum(run.tokens[:, run.prompt.shape[1] :].size for run in runs)
    gaps.append(f"lengths other than {setup.length}")
    details: dict[str, Any] = {"draws": draws, "not_covered": gaps, "figures": figures, "level_proven": followed}
    outcome = judge(*tests, significance=significance, **details)
    if outcome.status != "fail" or not followed:
        outcome.summary = sentences.joined(outcome.summary, note)
    return outcome


def _rows(model: StandIn, pilot: Run, share: float) -> int:
    source, length = model.source, model.setup.length
    logs = np.log(law := (source.shares @ source.chain.transition[0])[source.letters])
    tokens = share * _INFORMATION / max(law @ logs**2 - (law @ logs) ** 2, 0.6)
    # Evidence costs far more than a mask. Each call also has a cost of its own, like that of 20 logits a position.
    affordable = share * _MOST_LOGITS / (1 if model.setup.masking else 8) / pilot.calls / length / (source.width + 20)
    return max(int(min(tokens / (length - pilot.prompt.shape[1]), affordable)), 4)


def _run(model: StandIn, steps: int | None, rows: int) -> Run:
    setup, source, length = model.setup, model.source, model.setup.length
    batches = -(-rows // int(np.clip(_LOGITS_A_CALL // (length * source.width), 2, _MOST_ROWS)))
    batches += batches % 2 * (rows > 32)  # So that the two halves of the rows come from separate calls.
    size, start = -(-rows // batches), length // 4 * ("prompt" in setup.parameters)
    model.prompt = np.arange(length) < start
    prompts = source.sample(batches * size, length, model.rng)[:, :start]
    tokens, draws, lags, calls, overwritten = [], [], [], 0, 0
    for prompt in prompts.reshape(batches, size, start):
        result = model.run(size, length, prompt=prompt, steps=steps)
        if result.shape != (size, length) or result.dtype.kind not in "iu":
            raise FunctionError(
                f"the sampler returned {result.dtype} {result.shape}, not tokens {size, length}, the prompt included"
            )
        tokens.append(result)
        calls += sum(len(call.state) for call in model.calls)
        if setup.masking and all(call.state.shape == result.shape for call in model.calls):
            path = np.array([*(call.state for call in model.calls), result])
            masks = path[..., start:] == setup.mask
            moved = path[1:, :, start:] != path[:-1, :, start:]
            overwritten += (moved & ~masks[1:] & ~masks[:-1]).any(axis=0).sum()
            overwritten += (path[:-1, :, :start] != prompt).any(axis=0).sum()
            if masks[0].all() and not (moved & ~masks[:-1]).any() and source.holds(result).all():
                draws.append(Draws.followed(source, np.array([call.laws for call in model.calls]), masks, result))
            if not np.isnan(tau := np.array([call.tau for call in model.calls])).any():
                told = setup.masked_share(tau)[..., start:]
                lags.append((masks[:-1] - told).mean(axis=(0, 2)))
    joined = concatenated(draws) if len(draws) == batches else None
    lag = np.concatenate(lags) if lags else np.empty(0)
    return Run(model, steps, prompts, np.concatenate(tokens), calls / len(prompts), overwritten, joined, lag)


def _exact_tests(runs: list[Run]) -> list[Measurement]:
    def violations(counts: list[np.ndarray], what: str, cause: str, precedence: int) -> Violations:
        sums, names = [each.sum() for each in counts], [f"{run.label} {what}" for run in runs]
        return Violations(sums, [run.tokens.size for run in runs], name=names, cause=cause, precedence=precedence)

    masks = [(run.tokens == run.model.setup.mask) & run.model.setup.masking for run in runs]
    strange = [~run.model.source.holds(run.tokens) & ~mask for run, mask in zip(runs, masks, strict=True)]
    lost = [run.tokens[:, : run.prompt.shape[1]] != run.prompt for run in runs]
    overwritten = [np.array(run.overwritten) for run in runs]
    redrawn = "visible tokens are drawn again. If your network itself copies them, say carry_over=True"
    return [
        violations(masks, "were still masks at the end", "masks left at the end: the last step must fill them all", 14),
        violations(strange, "were no letter of the vocabulary", "", 13),
        violations(lost, "differed from the prompt", "the prompt is not kept", 12),
        violations(overwritten, "changed after they were revealed or given", redrawn, 11),
    ]


def _law_tests(runs: list[Run], followed: bool, tolerance: float) -> list[Measurement]:
    """The tests of all tokens lead. Those of parts find a fault that lies in one step, position or setting."""
    rng = runs[0].model.rng
    draws = [
        run.draws if followed and run.draws else Draws.finished(run.model.source, run.tokens, run.prompt.shape[1])
        for run in runs
    ]
    pairs = [(run.model.source, each) for run, each in zip(runs, draws, strict=True)]
    likeliest = [source.ranks_by_probability(each.laws, each.tokens, rng) for source, each in pairs]
    by_id = [source.ranks_by_id(each.laws, each.tokens, rng) for source, each in pairs]
    ranks, ids, order = np.concatenate(likeliest), np.concatenate(by_id), np.concatenate([each.step for each in draws])
    repeats = np.concatenate([each.ranks_by_repetition(source, rng) for source, each in pairs])
    # Which token comes first or last is settled before it is drawn.
    first, last = (ranks[np.arange(len(ranks)), pick(order, axis=1)] for pick in (np.argmin, np.argmax))
    parts = {run.label: each for run, each in zip(runs, likeliest, strict=True)}
    parts |= {"the first tokens to be drawn": first, "the last tokens to be drawn": last}
    parts |= {f"the tokens at position {j + runs[0].prompt.shape[1]}": column for j, column in enumerate(ranks.T)}

    clause = "{} were in the likeliest {:.1%} of their law"
    labels = {"tolerance": tolerance, "cause": lambda tests: likely_cause(pairs, followed, rng)}
    halves = by_id[0][: len(by_id[0]) // 2 * 2].reshape(2, -1)
    # A wrong law makes ranks agree too, but only shared numbers correlate those of different rows.
    neighbours = halves, (ids[1:].ravel(), ids[:-1].ravel())
    correlated = any(np.corrcoef(one, other)[0, 1] * len(one) ** 0.5 > 6 for one, other in neighbours)
    cause = "random numbers shared between rows, positions or calls"
    shared = {"tolerance": tolerance, "unit": "", "cause": cause, "precedence": 1 if correlated else -1}
    return [
        uniformity({"the tokens": ranks}, clause, underpowered_at=_UNDERPOWERED, weight=2, scope="overall", **labels),
        uniformity(parts, clause, unit="", **labels),
        uniformity({"the tokens": ids}, "{} were in the first {:.1%} of their law, by id", unit="", **labels),
        uniformity(
            {"the tokens": repeats},
            "{} ranked under {:g}, with those already in their row first",
            unit="",
            tolerance=tolerance,
            cause="a penalty or a bonus for repeating a token",
        ),
        agreement(ids, ["the ids of neighbouring rows", "the ids of neighbouring positions"], **shared),
        agreement(halves, ["the ids of separate calls", "neighbouring ids"], **shared),
    ]


def _time_tests(runs: list[Run]) -> list[Measurement]:
    """A sampler may round the number of masks to whole tokens, or lag by half a step, as Euler's method does."""
    cause = "the model is told another time than that of its masks"
    return [
        Means(
            run.lag.mean(),
            len(run.lag),
            0,
            bound=1,
            name=f"the share of masks less the schedule's, for {run.label},",
            tolerance=0.02 + 0.5 / run.calls + 0.5 / run.tokens.shape[1],
            cause=cause,
            weight=0.1,
        )
        for run in runs
        if len(run.lag)
    ]


def _cost_sentence(costs: dict[int, float]) -> str:
    spelled = (f"{max(cost, 0):.2f} at {steps}" for steps, cost in sorted(costs.items()))
    return f"decoding in parallel costs, in nats a token by steps, {', '.join(spelled)}"


def _figure(costs: dict[int, float]) -> Figure:
    curve = plots.curve("the sampler", *zip(*sorted(costs.items()), strict=True))
    panel = plots.panel("steps", "nats a token", [curve], log="x")
    caption = "A bound on the KL divergence from the source that comes of drawing several tokens a step."
    return plots.figure("The cost of decoding in parallel", f"{caption} It is no fault.", panel)
