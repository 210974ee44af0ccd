"""Our own time around a masked language model, for which a table of logits stands in, beside plain PyTorch."""

import math
from typing import Any, ClassVar

import numpy as np

from wfverify import Discrete, Predictor, generate, negative_elbo, rates
from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.work import Work
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts, Estimates, Violations
from wfverify.results import Outcome

MASK_ID, SCORED_ROWS, CHECKED_DRAWS = 103, 64, 500
TAU, EARLIER = math.log(2), math.log(2 / 1.05)
OPENED = 0.05
"""The chance that a mask opens between those two times."""


class Softmax(Work):
    """Of the float32 logits that one call of the network returns."""

    copies_held: ClassVar[int] = 2
    memory_is_traced: ClassVar[bool] = False

    def _inputs(self, stage: TimingStage) -> tuple[Discrete, Any, Any]:
        """The process, logits and tokens. They are the same at each call."""
        (torch, device), batch, rng = stage.torch(), self.batch, np.random.default_rng(0)
        logits = rng.standard_normal((*batch.shape, batch.letters), np.float32)
        logits[..., MASK_ID], tokens = -np.inf, rng.integers(MASK_ID + 1, batch.letters, size=batch.shape)
        process = Discrete(rates.absorbing(batch.letters))
        return process, torch.from_numpy(logits).to(device), torch.from_numpy(tokens).to(device)

    def prepare(self, stage: TimingStage) -> Call:
        _, logits, _ = self._inputs(stage)
        return lambda: logits.softmax(-1)

    def _drawn(self, stage: TimingStage, results: list[Any]) -> Estimates:
        """The logit of a drawn letter, less its mean under the softmax, has mean 0."""
        logits, letters = self._inputs(stage)[1].cpu(), self.batch.letters
        means, tokens = (logits.softmax(-1) * logits).nansum(-1), stage.torch()[0].stack(results, -1).cpu()
        gaps = (logits.gather(-1, tokens.clamp(max=letters - 1)) - means[..., None])[tokens < letters].numpy()
        return Estimates(gaps.mean(), gaps.std() / gaps.size**0.5, gaps.size - 1, 0, name="the drawn letters' logits")


class Scoring(Softmax):
    """`negative_elbo` on 64 noisy sequences."""

    @property
    def points(self) -> int:
        return SCORED_ROWS * self.batch.shape[1]

    def prepare(self, stage: TimingStage) -> Call:
        process, logits, tokens = self._inputs(stage)
        network = Predictor(lambda _: logits, ("state",), mask_id=MASK_ID)
        options: dict[str, Any] = {"passes": max(SCORED_ROWS // len(tokens), 2), "batch": len(tokens), "rng": stage.rng}
        return lambda: negative_elbo(process, network, tokens, **options)

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        """A network that ignores the state has its mean cross-entropy as its ELBO."""
        (_, logits, tokens), call = self._inputs(stage), self.prepare(stage)
        truth = -logits.log_softmax(-1).gather(-1, tokens[..., None]).mean().item()
        means = np.array([call().mean for _ in range(16)])
        measured = Estimates(means.mean(), means.std(ddof=1) / 4, 15, truth, name="the negative ELBO")
        return judge(measured, significance=significance, draws=16 * self.points)


class Filling(Softmax):
    """`generate`, with one call of the network for each position of a row."""

    @property
    def points(self) -> int:
        return self.batch.shape[1] * self.batch.points

    def prepare(self, stage: TimingStage, calls: list[Any] | None = None) -> Call:
        process, logits, tokens = self._inputs(stage)

        def network(state: Any) -> Any:
            if calls is not None:
                calls.append(state)
            return logits

        predictor = Predictor(network, ("state",), mask_id=MASK_ID)
        return lambda: generate(process, predictor, tokens.shape, like=tokens, batch=len(tokens), rng=stage.rng)

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        calls: list[Any] = []
        call, runs = self.prepare(stage, calls), math.ceil(CHECKED_DRAWS / self.batch.points)
        drawn = self._drawn(stage, [call() for _ in range(runs)])
        spare = Violations(
            abs(len(calls) - runs * self.batch.shape[1]), len(calls), name="calls were not one a position"
        )
        return judge(drawn, spare, significance=significance, draws=runs * self.batch.points)


class Unmasking(Softmax):
    """One `reverse_step` from a state that is all masks."""

    def prepare(self, stage: TimingStage) -> Call:
        process, logits, tokens = self._inputs(stage)
        state = tokens.fill_(process.letters)
        return lambda: process.reverse_step(logits, state, TAU, EARLIER, rng=stage.rng)

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        call = self.prepare(stage)
        states = [call() for _ in range(math.ceil(CHECKED_DRAWS / OPENED / self.batch.points))]
        draws, opened = len(states) * self.batch.points, sum(int((each < self.batch.letters).sum()) for each in states)
        share = Counts(opened, draws, OPENED, name="masks opened")
        return judge(self._drawn(stage, states), share, significance=significance, draws=draws)


class GatherAndDraw(Softmax):
    """That step in PyTorch: the positions that open are gathered, and each is drawn by inverting its CDF."""

    def prepare(self, stage: TimingStage) -> Call:
        (torch, device), (process, logits, tokens) = stage.torch(), self._inputs(stage)
        state = tokens.fill_(process.letters)

        def step() -> Any:
            opens = (state == process.letters) & (torch.rand(state.shape, device=device) < OPENED)
            below = logits[opens].softmax(-1).cumsum(-1)
            drawn = torch.searchsorted(below, torch.rand_like(below[:, :1]) * below[:, -1:])
            return state.masked_scatter(opens, drawn)

        return step
