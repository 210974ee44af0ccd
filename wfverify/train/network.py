"""The predictor: two stacks of dilated convolutions, one reading from each side of a position."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

# Logits are nearer to linear in the logarithm of the features than in the features. This floor keeps it bounded.
FLOOR = 0.2


class Network(nn.Module):
    """From `softmax(evidence)`, shape (sequences, length, C), to logits. It is told neither time nor process.

    Like the exact predictor it is hollow: a position's logits depend on the `2**depth` positions on each side, and
    not on its own evidence, which the library adds.
    """

    def __init__(self, letters: int, width: int, depth: int) -> None:
        super().__init__()
        self.left, self.right = Side(letters, width, depth), Side(letters, width, depth)
        self.mix, self.out = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, letters)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, features: Tensor) -> Tensor:
        # No evidence gives 0. Positions go first, so that a shift along them moves whole blocks of memory.
        logs = torch.log(FLOOR + (1 - FLOOR) * features.shape[-1] * features).transpose(0, 1)
        context = torch.cat([self.left(logs), self.right(logs.flip(0)).flip(0)], dim=-1)
        return self.out(context + gelu(self.mix(context))).transpose(0, 1).contiguous()


class Side(nn.Module):
    """Sums up what comes before each position. It has no biases, so padding acts just as the sequence's end does."""

    def __init__(self, letters: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Linear(letters, width, bias=False)
        self.layers = nn.ModuleList(nn.Linear(2 * width, width, bias=False) for _ in range(depth))

    def forward(self, logs: Tensor) -> Tensor:
        hidden = self.embed(delayed(logs, 1))
        for level, layer in enumerate(self.layers):
            hidden = hidden + gelu(layer(torch.cat([hidden, delayed(hidden, 2**level)], dim=-1)))
        return hidden


def delayed(values: Tensor, positions: int) -> Tensor:
    return torch.cat([torch.zeros_like(values[:positions]), values[:-positions]])
