"""The stand-in as a function of NumPy arrays, which have no gradients."""

from copy import deepcopy
from typing import Any

import numpy as np

from wfverify.checks.whole.stand_in import StandIn, numbers


class Runner:
    def __init__(self, stand_in: StandIn) -> None:
        self.stand_in = stand_in

    def generators(self, seed: int) -> dict[str, Any]:
        return {"rng": np.random.default_rng(seed)}

    def model(self, *arguments: Any, **keywords: Any) -> np.ndarray:
        shown = self.stand_in.read(arguments, keywords)
        return self.stand_in.predict(*(None if each is None else np.asarray(each) for each in shown))  # type: ignore[arg-type]

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], differentiate: bool) -> np.ndarray:
        arguments, keywords = deepcopy((arguments, keywords))  # The user's function may write to them.
        return numbers(self.stand_in.setup.function(self.model, *arguments, **keywords))
