"""One-line assertions for a user's own tests, and Hypothesis strategies (extra `testing`).

Each assertion runs what `wfverify check` runs, and returns the findings if all of them hold.
"""

from typing import Any

from wfverify.testing.processes import assert_evidence, assert_loss, assert_process, assert_score
from wfverify.testing.samplers import assert_sampler
from wfverify.testing.whole import assert_generation, assert_training

__all__ = [
    "assert_evidence",
    "assert_generation",
    "assert_loss",
    "assert_process",
    "assert_sampler",
    "assert_score",
    "assert_training",
]

STRATEGIES = ("mutation_rates", "simplex_points", "times", "wright_fishers")


def __getattr__(name: str) -> Any:
    """The strategies load on first use, so that the assertions do not need Hypothesis."""
    if name not in STRATEGIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from wfverify.testing import strategies

    return getattr(strategies, name)
