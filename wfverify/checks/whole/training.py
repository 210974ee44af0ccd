"""A whole training loss, as it stands: its inputs, targets and weights.

A masked loss with a gradient is read exactly (`gradients`). Any other is judged by its values: with the exact
predictor of a source q, the negative ELBO of each sequence x has the mean −log q(x), in every process.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from wfverify.checks.judge import judge
from wfverify.checks.measurements import Estimates, Values, Violations
from wfverify.checks.whole.batches import Layout, Step, draw_batches, take_step
from wfverify.checks.whole.gradients import TOTAL_TOLERANCE, UNDERPOWERED, Reading, Weights, judge_targets
from wfverify.checks.whole.inputs import Shown, judge_inputs
from wfverify.checks.whole.stand_in import Setup, StandIn, concatenated
from wfverify.results import Outcome
from wfverify.subjects.functions import FunctionError

CLAIMS = {
    "inputs": "The model sees properly noised tokens, an intact prompt and the padding mask.",
    "targets": "Exactly the right positions are scored, against the right tokens.",
    "weights": "The loss is the negative ELBO.",
}
POSITIONS = 2048
"""In one call, where the vocabulary is small."""
_PILOT, _ROUND, _MOST_CALLS = 100, 300, 3000
_MOST_LOGITS = 6 * 10**8
_WIDE_CALLS, _WIDE_ROWS = 24, 4


def judge_training(
    setup: Setup, rng: np.random.Generator, significance: float, elbo: bool, resolution: float
) -> Iterator[Outcome]:
    """The outcome for each of `CLAIMS` in turn. The last draws until it would detect an error of `resolution`."""
    whole = StandIn(setup, setup.source, rng)
    layout = Layout.of(whole)
    first = next(_steps(whole, layout, 1, _WIDE_ROWS))
    exact = setup.masking and any(call.gradient is not None for call in whole.calls)
    cost = setup.length * len(first.owners) // _WIDE_ROWS  # A loss may show each row many times.
    model, wide_shown, wide_read = _narrowest(whole, layout), [], []
    if model is not whole:
        for step in _steps(whole, layout, max(_WIDE_CALLS * 8 // cost, 1), _WIDE_ROWS):
            wide_shown.append(Shown.of(whole, layout, step))
            wide_read += [Reading.of(whole, step)] if exact else []

    # Evidence costs far more than a mask.
    logits = _MOST_LOGITS // (1 if setup.masking else 8) // model.source.width // cost
    rows = 2 * int(np.clip(logits // 4000, 2, max(POSITIONS // cost // 2, 2)))
    most = int(np.clip(logits // rows, 20, _MOST_CALLS))
    shown, read = [], []
    for step in _steps(model, layout, min(_PILOT, most // 2), rows):
        shown.append(Shown.of(model, layout, step))
        read += [Reading.of(model, step)] if exact else []
    if setup.masking and setup.schedule:  # The test of the time counts calls, and needs more of them.
        shown += [Shown.of(model, layout, step) for step in _steps(model, layout, min(900, most // 2), rows)]

    yield (inputs := judge_inputs(model, layout, shown, wide_shown, significance))
    yield (
        targets := judge_targets(layout, concatenated(read + wide_read))
        if exact
        else _targets_by_value(model, layout, rows)
    )
    if not elbo:
        return
    if "fail" in (inputs.status, targets.status):
        nothing = judge(Violations(0, 0, name="", unit="weight"), significance=significance)
        yield nothing.model_copy(update={"summary": "weights mean nothing until the inputs and targets are right"})
        return

    weights, values = Weights(layout, rows, read) if exact else None, []
    for done in range(0, most, _ROUND):
        steps = _steps(model, layout, min(_ROUND, most - done), rows)
        if weights:
            weights.add([Reading.of(model, step) for step in steps])
        else:
            values += [_value_and_truths(model, layout, step) for step in steps]
        # The exact reading's bounds hold at every round at once. Student's t needs a share of the level for each.
        outcome = (
            weights.judge(significance)
            if weights
            else _judge_mean(layout, rows, values, significance * _ROUND / _MOST_CALLS)
        )
        # A failure is given a second round, which sharpens its cause.
        if (outcome.status == "fail" and done) or (outcome.passed and (outcome.smallest_fault or 0) < resolution):
            break
    if outcome.inconclusive and model.source.width > 100:
        outcome.summary += f". The loss needs all {model.source.width:,} logits: check it on a smaller vocabulary too"
    outcome.not_covered.append(f"lengths other than {setup.length}")
    yield outcome


def _steps(model: StandIn, layout: Layout, calls: int, rows: int) -> Iterator[Step]:
    for tokens, kinds in zip(*draw_batches(model, calls, rows), strict=True):
        yield take_step(model, layout, tokens, kinds)


def _narrowest(whole: StandIn, layout: Layout) -> StandIn:
    for source in whole.setup.narrow_sources():
        with suppress(FunctionError):
            list(_steps(model := StandIn(whole.setup, source, whole.rng), layout, 2, 64))
            return model
    return whole


def _targets_by_value(model: StandIn, layout: Layout, rows: int) -> Outcome:
    """A model that is sure of the scored tokens has no loss, whatever it says elsewhere. One wrong token gives some."""
    source, length = model.source, model.setup.length
    right, single = [], []
    for kind, scored in enumerate(layout.scored):
        tokens = model.rng.choice(source.letters, length)
        other = source.letters[(np.searchsorted(source.letters, tokens) + 1) % len(source.letters)]

        def loss(wrong: np.ndarray, tokens: np.ndarray = tokens, other: np.ndarray = other, kind: int = kind) -> float:
            model.answer = np.where(wrong, other, tokens)
            return take_step(model, layout, np.tile(tokens, (rows, 1)), np.full(rows, kind)).value

        calls = -(-256 // rows) + 3
        scale = np.mean([loss(np.ones(length, bool)) for _ in range(calls)])
        right.append(np.mean([loss(~scored) for _ in range(calls)]) / scale)
        for j in np.flatnonzero(scored)[[0, 1, -2, -1]]:
            # A noisy state that shows the error may be rare, so the search goes on until it meets one.
            single.append((j, any(loss(np.arange(length) == j) / scale > right[-1] + 1e-3 for _ in range(10 * calls))))
    model.answer = None
    missed = sorted({int(j) for j, counted in single if not counted})
    cause = "the wrong targets, logits one position off, or a prompt or padding that is scored"
    name = "the loss of a model that is sure of every scored token, over that of one that is always wrong,"
    return judge(
        Values(right, 0, tolerance=2e-3, scale=1, name=name, cause=cause, precedence=11),
        Violations(
            len(missed),
            len(single),
            name="positions add no loss when the model is wrong there",
            cause=f"position {missed} is left out of the loss",
        ),
        significance=0,
        level_proven=False,
        not_covered=["the gradient, since the loss was judged by its values"],
    )


def _value_and_truths(model: StandIn, layout: Layout, step: Step) -> list[float]:
    """The loss, then −log q of the scored tokens in the rows of each kind."""
    source = model.source
    surprise = -np.log(source.probability(source.given_earlier(step.tokens), step.tokens)) * layout.scored[step.kinds]
    return [step.value, *np.bincount(step.kinds, surprise.sum(axis=1))]


def _judge_mean(layout: Layout, rows: int, values: list[list[float]], significance: float) -> Outcome:
    losses, truths = np.array(values)[:, 0], np.array(values)[:, 1:]
    ratios = {form: losses / (truths @ (1 / divisors)) for form, divisors in layout.divisors(rows).items()}
    form = min(ratios, key=lambda form: abs(np.log(abs(ratios[form].mean()) + 1e-300)))
    mean, stderr = ratios[form].mean(), ratios[form].std(ddof=1) / len(values) ** 0.5
    cause = (
        "a weight that does not match the schedule, a wrong normaliser, or a looser bound"
        if np.isfinite(mean)
        else "a loss that is not finite"
    )
    name = f"the exact predictor's loss over the source's negative log-likelihood, {form},"
    # Right code leaves out the ends of time, and the prior's and reconstruction's terms.
    test = Estimates(
        mean,
        stderr,
        len(values) - 1,
        1,
        name=name,
        unit="relative error",
        tolerance=2 * TOTAL_TOLERANCE,
        underpowered_at=UNDERPOWERED,
        cause=cause,
    )
    gaps = ["wrong weights that leave the mean loss right"]
    outcome = judge(test, significance=significance, draws=len(values) * rows, not_covered=gaps)
    if outcome.passed:
        alike = " or ".join(other for other in ratios if abs(ratios[other].mean() - mean) < 0.02)
        outcome.summary = f"its mean is the negative ELBO, {alike}; {outcome.summary}"
    return outcome
