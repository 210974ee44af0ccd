"""A masked loss, read exactly from its gradient.

For a weighted cross-entropy, the gradient in position j's logits is w_j (posterior − one-hot target). That gives the
target and the weight. In a row with n scored positions, K of them masked, the loss is the negative ELBO, whatever its
schedule, when E[1{K = k} Σ_j w_j] is the same for k = 1 … n.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np

from wfverify import plots
from wfverify.checks.judge import judge
from wfverify.checks.measurements import PositiveMeans, Values, Violations
from wfverify.checks.whole.batches import Layout, Step, violations
from wfverify.checks.whole.stand_in import StandIn, concatenated
from wfverify.results import Figure, Outcome
from wfverify.subjects.arrays import rounded

UNIT = "relative error in a weight"
UNDERPOWERED = 0.15
# Times are usually kept from 0 and 1. That changes the total weight a little, and its spread over K somewhat more.
TOTAL_TOLERANCE, _SPREAD_TOLERANCE = 0.005, 0.01
_ROUNDING, _HALF_PRECISION_ROUNDING = 5e-4, 0.05


@dataclass(frozen=True)
class Reading:
    """Of one step. Arrays have a row for each that the model was shown."""

    clean: np.ndarray
    kinds: np.ndarray
    masked: np.ndarray
    weights: np.ndarray
    targets: np.ndarray
    """The token whose logit the gradient raises most, or −1 where there is no gradient."""
    misfit: np.ndarray
    """The gradient's distance from a cross-entropy's against the clean token, over what rounding allows."""
    value: np.ndarray
    """The loss, and the weighted cross-entropy that its gradient implies."""

    @classmethod
    def of(cls, model: StandIn, step: Step) -> "Reading":
        source, clean, laws = model.source, step.tokens[step.owners], model.shown("laws")
        gradient = np.zeros((*clean.shape, source.width), np.float32)
        for call, end in zip(model.calls, np.cumsum([len(call.laws) for call in model.calls]), strict=True):
            if call.gradient is not None:
                gradient[end - len(call.laws) : end, :, : call.gradient.shape[-1]] = call.gradient
        masked, own = model.shown("state") == model.setup.mask, source.probability(laws, clean)
        if model.setup.carry_over:  # The stand-in is sure of what it can see, so nothing is learnt there.
            gradient[~masked] = 0
        posterior = laws.astype(np.float32) @ source.shares.T.astype(np.float32)
        half = (rounded(some := gradient[..., :16], "bfloat16") == some).all()
        if model.setup.returns == "posterior":  # Back through the softmax.
            gradient = posterior * (gradient - (gradient * posterior).sum(axis=-1, keepdims=True))

        at, ones = (*np.indices(clean.shape), clean), np.ones(source.width, np.float32)
        weights, size = gradient[at] / (own - 1), abs(gradient) @ ones
        posterior[at] -= 1
        posterior *= weights[..., None]
        floor = 1e-6 * size.max() + 1e-30
        misfit = abs(gradient - posterior) @ ones / (size + floor) / (_HALF_PRECISION_ROUNDING if half else _ROUNDING)
        targets = np.where(size > floor, gradient.argmin(axis=-1), -1)
        value = np.array([[step.value, -(weights * np.log(own)).sum(), _HALF_PRECISION_ROUNDING if half else 0.002]])
        return cls(clean, step.kinds[step.owners], masked, weights, targets, misfit, value)


def judge_targets(layout: Layout, read: Reading) -> Outcome:
    scored, wanted = read.targets >= 0, layout.scored[read.kinds]
    wrong = scored & ((read.misfit > 1) | (read.targets != read.clean))
    name = "scored positions had another gradient than the clean token's cross-entropy"
    tests = [violations(scored, wrong, name, _why_wrong(read, scored), precedence=11, unit="share of wrong targets")]
    broken, name = ~np.isfinite(read.value[:, :2]).all(axis=1), "calls gave a loss or gradient that is not finite"
    tests.append(
        Violations(broken.sum(), len(broken), name=name, cause="0/0 or 0 · ∞, as in a row with no mask", precedence=13)
    )
    for what, where, cause in (
        ("were padding", ~layout.attended[read.kinds], "padding is scored"),
        ("were in the prompt", layout.prompt[read.kinds], "the prompt is scored"),
        ("had no mask", wanted & ~read.masked, "visible tokens are scored too"),
    ):
        tests.append(violations(scored, where, f"scored positions {what}", cause))
    # A single mask may go unscored, as when a loss picks one. A position or token that always does is a fault.
    masks = read.masked & wanted
    for noun, labels in (("position", np.indices(masks.shape)[1]), ("token", read.clean)):
        met, hit = (np.bincount(labels[each], minlength=labels.max() + 1) for each in (masks, masks & scored))
        missed = np.flatnonzero((met > 50 * masks.sum() / max((masks & scored).sum(), 1)) & (hit == 0))
        cause = f"{noun} {', '.join(map(str, missed[:4]))} is left out of the loss"
        tests.append(violations(masks, np.isin(labels, missed), f"masks were of a {noun} that is never scored", cause))
    if masks.any() and not scored.any():
        tests.append(violations(masks, masks, "masks went unscored", "the gradient is 0"))
    return judge(*tests, significance=0, draws=len(scored))


def _why_wrong(read: Reading, scored: np.ndarray) -> str:
    for shift, side in ((-1, "next"), (1, "previous")):
        if scored.any() and (read.targets == np.roll(read.clean, shift, axis=1))[scored].mean() > 0.8:
            return f"logits one position off: each is scored against the {side} token"
    if ((read.weights < 0) & (read.misfit <= 1))[scored].all():
        return "the sign is wrong"
    if (read.targets == read.clean)[scored].mean() > 0.9:
        return (
            "no plain cross-entropy: label smoothing, a softmax too many or too few, scaled logits, or a further term"
        )
    return "the targets are not the clean tokens"


class Weights:
    """Each call's total weight, by kind of row and number of masks, and by position.

    Rows of a call may share their time, so calls are the independent units. The pilot's only set the tests' limits.
    """

    def __init__(self, layout: Layout, rows: int, pilot: list[Reading]) -> None:
        self.layout, self.rows, self.pilot = layout, rows, concatenated(pilot)
        self._rounds: list[tuple[np.ndarray, ...]] = []
        self.add(pilot)

    def add(self, steps: list[Reading]) -> None:
        """For the summed ELBO, the sums have a mean of 1 / n at each number of masks, and of 1 at each position."""
        read, length = concatenated(steps), self.layout.scored.shape[1]
        calls = np.repeat(np.arange(len(steps)), [len(step.kinds) for step in steps])
        by_count, by_position = np.zeros((len(steps), 2, length + 1)), np.zeros((len(steps), 2, length))
        weights = read.weights.clip(min=0) * 2 / self.rows
        row_means = weights.sum(axis=1) / self.layout.sizes[read.kinds]
        np.add.at(by_count, (calls, read.kinds, self._counts(read)), row_means)
        np.add.at(by_position, (calls, read.kinds), weights)
        self._rounds.append((by_count, by_position, read.value))

    def _counts(self, read: Reading) -> np.ndarray:
        return (read.masked & self.layout.scored[read.kinds]).sum(axis=1)

    def judge(self, significance: float) -> Outcome:
        """It passes if it is any usual form of the ELBO. The nearest is tried first, and speaks for a failure."""
        sums = [np.concatenate(each) for each in zip(*self._rounds, strict=True)]
        totals = sums[0].sum(axis=2).mean(axis=0) + 1e-300
        forms = sorted(self.layout.divisors(self.rows).items(), key=lambda form: abs(np.log(totals * form[1])).max())
        outcomes = (
            self._judge_form(form, sums[0] * divisors[:, None], sums[1] * divisors[:, None], sums[2], significance)
            for form, divisors in forms
        )
        nearest = next(outcomes)
        return next((outcome for outcome in chain([nearest], outcomes) if outcome.status != "fail"), nearest)

    def _judge_form(
        self, form: str, by_count: np.ndarray, by_position: np.ndarray, values: np.ndarray, significance: float
    ) -> Outcome:
        sizes, scored, pilot, late = self.layout.sizes, self.layout.scored, len(self.pilot.value), self._lateness

        def means(each: np.ndarray, mean: Any, room: Any, allowed: float = 0, **labels: Any) -> PositiveMeans:
            """The cap leaves `room` above the mean, or more if the rows are few or the pilot's calls varied more."""
            cap = np.maximum(mean + room * max(256 / self.rows, 1), 1.5 * np.quantile(each[:pilot], 0.97, axis=0))
            return PositiveMeans(each[pilot:], np.maximum(mean - allowed, 0), mean + allowed, cap=cap, **labels)

        # Ranges of the number of masks, from `after` + 1 to `last`. Only rows with one mask have very heavy weights.
        ranges = [(kind, *ends) for kind, n in enumerate(sizes) for ends in combinations(_edges(n), 2)]
        kind, after, last = np.transpose(ranges)
        below, totals = by_count.cumsum(axis=2), by_count.sum(axis=2).mean(axis=1, keepdims=True)
        profile, positions = by_count[..., 1:].mean(axis=0) * sizes[:, None], np.nonzero(scored)[1]
        shared: dict[str, Any] = {"unit": UNIT, "cause": self._cause(form, totals.mean(), profile)}
        total = means(
            totals, 1, 1, name=f"the mean weight over that of the ELBO, {form},", scope="overall",
            tolerance=TOTAL_TOLERANCE, underpowered_at=UNDERPOWERED, precedence=1, **shared,
        )  # fmt: skip
        spread = means(
            below[:, kind, last] - below[:, kind, after], (last - after) / sizes[kind], np.where(after, 0.4, 1.5), late,
            name=lambda i: f"the share of weight on rows with {after[i] + 1} to {last[i]} masks in {sizes[kind[i]]}",
            scope="over a range of noise levels", tolerance=_SPREAD_TOLERANCE, **shared,
        )  # fmt: skip
        even = means(
            by_position[:, scored], 1, 3, name=lambda i: f"the weight of position {positions[i]} over the ELBO's",
            tolerance=_SPREAD_TOLERANCE, cause="some positions weigh more than others", precedence=-1,
        )  # fmt: skip
        loss, implied, rounding = values.T
        whole = Values(
            loss, implied, tolerance=rounding, scale=abs(implied).mean() + abs(implied), unit="", precedence=2,
            name="the loss, which should be the weighted cross-entropy that its gradient shows,",
            cause="a further term, or weights that depend on the logits",
        )  # fmt: skip
        details: dict[str, Any] = {"draws": len(totals) * self.rows, "figures": [_figure(profile, sizes)]}
        outcome = judge(total, spread, even, whole, significance=significance, **details)
        if outcome.passed:
            outcome.summary = f"it is the negative ELBO, {form}; {outcome.summary}"
            heavy = f"calls with over {np.max(total.cap):.2g} times the mean weight"
            outcome.not_covered.append(f"{heavy}, taken to hold under {TOTAL_TOLERANCE:.1%} of it")
            if late:
                outcome.not_covered.append(f"a shift of {late:.1%} of the weight, which its discrete times explain")
        return outcome

    @cached_property
    def _lateness(self) -> float:
        """With T discrete times, each step's weight lies at its noisier end, about 1 / (2T) late."""
        weights = self.pilot.weights.max(axis=1)
        rows = (self.pilot.kinds == 0) & (weights > 0)
        order = np.argsort(weights[rows])
        same = np.diff(np.log(weights[rows][order])) < 1e-4
        times = (~same).sum() + 1
        # A loss that draws the number of masks has few weights too, but one for each number.
        discrete = 3 < times < 200 and np.diff(self._counts(self.pilot)[rows][order])[same].any()
        return min(1 / times, 0.13) if discrete else 0.0

    def _cause(self, form: str, ratio: float, profile: np.ndarray) -> str:
        """`ratio` is the total weight over the ELBO's, and `profile` the same for each kind and number of masks."""
        sizes, n = self.layout.sizes, self.layout.sizes[0]

        def unevenness(weights: np.ndarray) -> float:
            return abs(np.cumsum(weights / weights.sum() - 1 / n)).max()

        if not ratio > 0:
            return ""
        if unevenness(profile[0, :n]) > 0.01 + self._lateness:
            if unevenness(profile[0, :n] * np.arange(1, n + 1)) < 0.04:
                return "each row is divided by its number of masks, as well as weighted"
            ends = f"{profile[0, 0]:.2g} times the ELBO's at one mask, and {profile[0, n - 1]:.2g} times at all masks"
            return f"a weight that does not match the schedule: {ends}"
        long, short = profile.sum(axis=1) / sizes
        if abs(long - short) > 0.1 * ratio:
            return f"a wrong normaliser: long rows weigh {long / short:.3g} times too much, beside short ones"
        if abs(ratio * np.log(2) - 1) < 0.015:
            return "bits in place of nats"
        # A weighted sum over the batch's masks is too large by tokens / masks. A row's plain mean is n / (n + 1).
        masked = self._counts(self.pilot).sum() / sizes[self.pilot.kinds].sum()
        if abs(ratio * masked - 1) < 0.03 or abs(ratio - np.mean(sizes / (sizes + 1))) < 0.01:
            return "it is divided by the number of masks"
        return f"it is {ratio:.3g} times the ELBO, {form}"


def _edges(n: int) -> np.ndarray:
    """Numbers of masks from 0 to n: all of them in a short row, and otherwise both ends and every eighth."""
    return np.unique(np.r_[1, n - 1, np.linspace(0, n, 9).round()]).astype(int)


def _figure(profile: np.ndarray, sizes: np.ndarray) -> Figure:
    curves = [
        plots.curve(f"rows of {n} scored tokens", np.arange(1, n + 1) / n, weights[:n], "points")
        for n, weights in dict(zip(sizes, profile, strict=True)).items()
    ]
    panel = plots.panel("share of the row masked", "weight", [*curves, plots.curve("the ELBO", [0, 1], 1, "dashed")])
    caption = "The ELBO gives every number of masks the same weight, whatever the schedule."
    return plots.figure("Weight at each noise level", caption, panel)
