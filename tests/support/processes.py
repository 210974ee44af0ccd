"""Each process over three letters, for the tests of training code."""

import numpy as np
import pytest

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates

PI = [0.5, 0.3, 0.2]
POINTS = np.array([[1.0, 0.0], [0.0, 2.0], [-1.0, -0.5]])
LIMITS = {"masking": Discrete(rates.absorbing(3)), "gaussian": Gaussian(POINTS), "simplex": WrightFisher(4.0, PI)}
PROCESSES = LIMITS | {
    "towards": Discrete(rates.towards(PI)),
    "copies": MutationOnly(rates.towards(PI), 20),
    "moran": Moran(4.0, PI, 20),
}
MATRIX = np.random.default_rng(1).normal(size=(3, 3)).astype(np.float32)

each_limit = pytest.mark.parametrize("process", LIMITS.values(), ids=LIMITS)
each_process = pytest.mark.parametrize("process", PROCESSES.values(), ids=PROCESSES)
