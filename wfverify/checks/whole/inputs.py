"""What a loss shows its model: properly noised tokens, an intact prompt and the padding mask."""

from dataclasses import dataclass

import numpy as np

from wfverify.checks.judge import judge
from wfverify.checks.measurements import Measurement, PositiveMeans
from wfverify.checks.statistics.categorical import agreement, event_ranks, ranks_by_probability, uniformity
from wfverify.checks.whole.batches import Layout, Step, violations
from wfverify.checks.whole.stand_in import StandIn, concatenated
from wfverify.results import Outcome

_TIME_TOLERANCE = 0.01  # Schedules stop a little short of their ends.


@dataclass(frozen=True)
class Shown:
    """What the model saw in one step. Arrays have a row for each that it was shown."""

    clean: np.ndarray
    kinds: np.ndarray
    state: np.ndarray
    laws: np.ndarray
    tau: np.ndarray
    """NaN where it was told no time."""
    wrongly_attended: np.ndarray
    first: np.ndarray
    """Whether it is the first showing of its row. Later ones may depend on that."""

    @classmethod
    def of(cls, model: StandIn, layout: Layout, step: Step) -> "Shown":
        kinds, tau, attended = step.kinds[step.owners], model.shown("tau"), model.shown("attended")
        # Features are uniform at a mask too, so with them only a leak shows.
        wrong = attended > layout.attended[kinds] if model.calls[0].by_features else attended != layout.attended[kinds]
        first = np.zeros(len(kinds), bool)
        first[np.unique(step.owners, return_index=True)[1]] = True
        state = model.shown("state") if model.setup.masking else np.zeros(tau.shape, int)
        return cls(step.tokens[step.owners], kinds, state, model.shown("laws"), tau, wrong.any(axis=1), first)


def judge_inputs(model: StandIn, layout: Layout, steps: list[Shown], wide: list[Shown], significance: float) -> Outcome:
    """`steps` are alike in size. The `wide` ones, over the whole vocabulary, join only the exact tests."""
    setup, seen, every = model.setup, concatenated(steps), concatenated(steps + wide)
    prompt, scored, rows = layout.prompt[every.kinds], layout.scored[every.kinds], np.ones(len(every.kinds), bool)
    if setup.masking:
        changed, masked = every.state != every.clean, every.state == setup.mask
        tests = _masking(model, layout, steps)
        name = "tokens that the model saw were neither the data's nor masks"
        cause = "a mask id other than mask_id, tokens replaced at random, or inputs moved by a position"
        tests.append(violations(scored, changed & ~masked, name, cause, precedence=12))
        if not masked.any():
            name = "rows reached the model with no mask"
            tests.append(violations(rows, rows, name, "the model sees clean data", precedence=11))
    else:
        classes = model.source.classes[every.clean]
        changed = np.take_along_axis(every.laws, classes[..., None], axis=-1)[..., 0] < 0.5
        tests = [_calibration(model, layout, seen)]
    tests.append(violations(prompt, changed, "prompt tokens were noised", "noise that ignores the labels of −100"))
    name, cause = "rows reached the model without their attention mask", "the attention mask is dropped or altered"
    tests.append(violations(rows, every.wrongly_attended, name, cause))
    gaps = [
        f"{what}, since the loss has no parameter `{name}`"
        for what, name in (("padding", "attention_mask"), ("prompts", "labels"))
        if name not in setup.parameters
    ]
    if setup.masking and np.isnan(seen.tau).all():
        gaps.append("the time that the model is told" + ("" if setup.schedule else ", which needs a schedule"))
    return judge(*tests, significance=significance, draws=len(seen.clean), not_covered=gaps)


def _masking(model: StandIn, layout: Layout, steps: list[Shown]) -> list[Measurement]:
    """Given their number, a row's masks must be a uniform choice of its scored positions.

    Each position in turn is then masked with probability (masks left) / (positions left), which gives it a rank.
    """
    clean, state, tau, kinds = (
        np.array([getattr(step, name)[step.first] for step in steps]) for name in ("clean", "state", "tau", "kinds")
    )
    scored = layout.scored[kinds]
    masked = (state == model.setup.mask) & scored
    masks_left, left = (np.cumsum(each[..., ::-1], axis=-1)[..., ::-1] for each in (masked, scored))
    ranks = event_ranks(masked, np.where(scored, masks_left / left.clip(min=1), 0), model.rng)

    groups = {f"position {j}": ranks[..., j] for j in range(ranks.shape[-1])}
    groups |= {f"token {token}": ranks[clean == token] for token in model.source.letters[:8]}
    uneven = "some positions or tokens are masked more than others"
    pairs = [f"the masks of {each}" for each in ("successive calls", "neighbouring rows", "neighbouring positions")]
    tests: list[Measurement] = [
        uniformity(groups, "the masking ranks of {} were under {:g}", cause=uneven),
        agreement(ranks, pairs, cause="masks that share their random numbers, or come in spans"),
    ]
    if not np.isnan(tau).any():
        # Rows of a call may share their time or their number of masks, so calls are the independent units.
        told = model.setup.masked_share(tau)
        bands = np.array([told < 0.5, told >= 0.5]) & scored
        excess = 1 + ((masked - told) * bands).sum(axis=(2, 3)) / scored.sum(axis=(1, 2))
        names = [
            f"1 plus the excess of masks over the schedule, where that masks {side} half," for side in ("under", "over")
        ]
        cause = "the model is told another time than that of its noise"
        tests.append(PositiveMeans(excess.T, 1, 1, cap=2, name=names, tolerance=_TIME_TOLERANCE, cause=cause, weight=2))
    return tests


def _calibration(model: StandIn, layout: Layout, seen: Shown) -> Measurement:
    """With the right noise and time, the stand-in's posterior is the law of the clean letter.

    Positions of a row depend on each other, so each group has one position of each row.
    """
    ranks = ranks_by_probability(seen.laws, model.source.classes[seen.clean], model.rng)
    scored, sure = layout.scored[seen.kinds] & seen.first[:, None], seen.laws.max(axis=-1) > 0.7
    groups = {f"position {j}": ranks[scored[:, j], j] for j in np.flatnonzero(scored.any(axis=0))}
    middle = ranks.shape[1] // 2
    for name, chosen in (("much", ~sure[:, middle]), ("little", sure[:, middle])):
        groups[f"positions with {name} noise"] = ranks[chosen & scored[:, middle], middle]
    cause = "the model sees clean data, the wrong noise, or another time than that of its noise (see schedule=)"
    return uniformity(groups, "the clean letters at {} ranked under {:g} in the exact posterior", cause=cause)
