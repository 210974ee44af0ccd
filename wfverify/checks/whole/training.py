"""A whole training loss, as it stands: its inputs, targets and weights.

A masked loss with a gradient is read exactly (`gradients`). Any other is judged by its values: with the exact
predictor of a source q, the negative ELBO of each sequence x has the mean −log q(x), in every process.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wfverify.checks.judge import judge, unjudged
from wfverify.checks.measurements import Estimates, Values, Violations
from wfverify.checks.whole.batches import Layout, Step, take_step, take_steps
from wfverify.checks.whole.gradients import TOTAL_TOLERANCE, UNDERPOWERED, Reading, Weights, judge_targets
from wfverify.checks.whole.inputs import Shown, judge_inputs
from wfverify.checks.whole.stand_in import Setup, StandIn, concatenated
from wfverify.results import RELATIVE_ERROR, Outcome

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
    first = next(take_steps(whole, layout, 1, _WIDE_ROWS))
    exact = setup.masking and any(call.gradient is not None for call in whole.calls)
    cost = setup.length * len(first.owners) // _WIDE_ROWS  # A loss may show each row many times.
    model = whole.narrowed(lambda narrow: bool(list(take_steps(narrow, layout, 2, 64))))
    wide_shown, wide_read = [], []
    if model is not whole:
        for step in take_steps(whole, layout, max(_WIDE_CALLS * 8 // cost, 1), _WIDE_ROWS):
            wide_shown.append(Shown.of(whole, layout, step))
            wide_read += [Reading.of(whole, step)] if exact else []

    # Evidence costs far more than a mask.
    logits = _MOST_LOGITS // (1 if setup.masking else 8) // model.source.width // cost
    rows = 2 * int(np.clip(logits // 4000, 2, max(POSITIONS // cost // 2, 2)))
    most = int(np.clip(logits // rows, 20, _MOST_CALLS))
    shown, read = [], []
    for step in take_steps(model, layout, min(_PILOT, most // 2), rows):
        shown.append(Shown.of(model, layout, step))
        read += [Reading.of(model, step)] if exact else []
    if setup.masking and setup.schedule:  # The test of the time counts calls, and needs more of them.
        shown += [Shown.of(model, layout, step) for step in take_steps(model, layout, min(900, most // 2), rows)]

    yield (inputs := judge_inputs(model, layout, shown, wide_shown, significance))
    targets = judge_targets(layout, concatenated(read + wide_read)) if exact else _targets_by_value(model, layout, rows)
    yield targets
    if not elbo:
        return
    if "fail" in (inputs.status, targets.status):
        yield unjudged("weights mean nothing until the inputs and targets are right")
        return

    weights, values = Weights(layout, rows, read) if exact else None, []
    for done in range(0, most, _ROUND):
        steps = take_steps(model, layout, min(_ROUND, most - done), rows)
        if weights:
            weights.add([Reading.of(model, step) for step in steps])
            outcome = weights.judge(significance)  # Its bounds hold at every round at once.
        else:
            values += [_value_and_truths(model, layout, step) for step in steps]
            outcome = _judge_mean(layout, rows, values, significance * _ROUND / _MOST_CALLS)
        # A failure is given a second round, which sharpens its cause.
        if (outcome.status == "fail" and done) or (outcome.passed and (outcome.smallest_fault or 0) < resolution):
            break
    if outcome.inconclusive and model.source.width > 100:
        outcome.summary += f". The loss needs all {model.source.width:,} logits: check it on a smaller vocabulary too"
    outcome.not_covered.append(f"lengths other than {setup.length}")
    yield outcome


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
    sure = Values(right, 0, tolerance=2e-3, scale=1, name=name, cause=cause, precedence=11)
    name, cause = "positions add no loss when the model is wrong there", f"position {missed} is left out of the loss"
    unscored = Violations(len(missed), len(single), name=name, cause=cause)
    gaps = ["the gradient, since the loss was judged by its values"]
    return judge(sure, unscored, significance=0, level_proven=False, not_covered=gaps)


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
    causes = "a weight that does not match the schedule, a wrong normaliser, or a looser bound"
    cause = causes if np.isfinite(mean) else "a loss that is not finite"
    name = f"the exact predictor's loss over the source's negative log-likelihood, {form},"
    # Right code leaves out the ends of time, and the prior's and reconstruction's terms.
    labels: dict[str, Any] = {"unit": RELATIVE_ERROR, "tolerance": 2 * TOTAL_TOLERANCE, "underpowered_at": UNDERPOWERED}
    test = Estimates(mean, stderr, len(values) - 1, 1, name=name, cause=cause, **labels)
    gaps = ["wrong weights that leave the mean loss right"]
    outcome = judge(test, significance=significance, draws=len(values) * rows, not_covered=gaps)
    if outcome.passed:
        alike = " or ".join(other for other in ratios if abs(ratios[other].mean() - mean) < 0.02)
        outcome.summary = f"its mean is the negative ELBO, {alike}; {outcome.summary}"
    return outcome
