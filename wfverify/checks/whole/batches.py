"""The batches that a loss is given, and the usual ways to sum or average over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfverify.checks.measurements import Violations
from wfverify.checks.whole.stand_in import StandIn
from wfverify.subjects.functions import FunctionError

IGNORED = -100
_PROMPTS, _PADDING = (1, 3), (0, 2)


@dataclass(frozen=True)
class Layout:
    """Two kinds of row, which differ in their prompt and padding if the loss takes those. Arrays are (2, length)."""

    prompt: np.ndarray
    attended: np.ndarray

    @classmethod
    def of(cls, model: StandIn) -> "Layout":
        length, names = model.setup.length, model.setup.parameters
        prompts, padding = (
            np.array(sizes)[:, None] * (length // 8) * (name in names)
            for sizes, name in ((_PROMPTS, "labels"), (_PADDING, "attention_mask"))
        )
        return cls(np.arange(length) < prompts, np.arange(length) < length - padding)

    @cached_property
    def scored(self) -> np.ndarray:
        return self.attended & ~self.prompt

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.scored.sum(axis=1)

    def divisors(self, rows: int) -> dict[str, np.ndarray]:
        """What each usual loss divides a row of each kind by. Of those that are the same here, the first is kept."""
        usual = {
            "summed": 1,
            "averaged over the rows": rows,
            "averaged over the scored tokens": rows * self.sizes.mean(),
            "averaged over each row's scored tokens": self.sizes,
            "averaged over each row's scored tokens, then over the rows": rows * self.sizes,
            "averaged over all tokens, prompts included": rows * self.attended.sum(axis=1).mean(),
            "averaged over all positions, padding included": rows * self.scored.shape[1],
        }
        names: dict[tuple[float, ...], str] = {}
        for name, value in usual.items():
            names.setdefault(tuple(np.broadcast_to(value, 2).tolist()), name)
        return {name: np.array(value, float) for value, name in names.items()}


@dataclass(frozen=True)
class Step:
    """One call of the loss. `owners` gives, for each row that the model was shown, its row of the batch."""

    tokens: np.ndarray
    kinds: np.ndarray
    value: float
    owners: np.ndarray


def take_step(model: StandIn, layout: Layout, tokens: np.ndarray, kinds: np.ndarray) -> Step:
    model.prompt = layout.prompt[kinds]
    labels, attention_mask = np.where(layout.scored[kinds], tokens, IGNORED), layout.attended[kinds].astype(np.int64)
    value = model.run(tokens, differentiate=True, labels=labels, attention_mask=attention_mask).sum(dtype=float)
    shapes = [call.state.shape[:2] for call in model.calls]
    shown = sum(rows for rows, _ in shapes)
    if shown % len(tokens) or {length for _, length in shapes} != {tokens.shape[1]}:
        raise FunctionError(f"given tokens of shape {tokens.shape}, the loss showed the model {shapes[:4]}")
    # A loss may show the batch several times over, or each row several times running.
    orders = np.arange(shown) % len(tokens), np.arange(shown) // (shown // len(tokens))
    if shown == len(tokens):
        return Step(tokens, kinds, float(value), orders[0])
    laws, state, classes = model.shown("laws"), model.shown("state"), model.source.classes[tokens]
    fits = [
        (state == tokens[order] if model.setup.masking else laws.argmax(axis=-1) == classes[order]).sum()
        for order in orders
    ]
    return Step(tokens, kinds, float(value), orders[int(np.argmax(fits))])


def take_steps(model: StandIn, layout: Layout, calls: int, rows: int) -> Iterator[Step]:
    """On batches from the source. The two kinds are shuffled, since a row's time may follow its place."""
    tokens = model.source.sample(calls * rows, model.setup.length, model.rng).reshape(calls, rows, -1)
    kinds = model.rng.permuted(np.tile(np.arange(rows) % 2, (calls, 1)), axis=1)
    return (take_step(model, layout, *batch) for batch in zip(tokens, kinds, strict=True))


def violations(among: np.ndarray, wrong: np.ndarray, name: str, cause: str, **labels: Any) -> Violations:
    """From two masks of one shape."""
    return Violations((among & wrong).sum(), among.sum(), name=name, cause=cause, **labels)
