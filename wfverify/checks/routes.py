"""The reference against itself, by its two routes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
from mpmath import mp
from pydantic import Field

from wfverify import reference
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import PositivePsi, Several
from wfverify.results import Outcome
from wfverify.truth.lineages import griffiths_moments

# Sums of powers of 2 lie exactly on the simplex, where alone the two routes mean the same.
PI, START, POINT = [0.25, 0.125, 0.625], [0.5, 0.375, 0.125], [0.875, 2.0**-20, 0.125 - 2.0**-20]
# The spectral density of three letters costs 1/τ² terms.
SHORTEST_INTERIOR_TIME = 0.02


def routes_agree(
    context: Context,
    *,
    psis: Several[PositivePsi],
    taus: Several[Annotated[float, Field(ge=1e-4, le=100)]],
    digits: Annotated[int, Field(ge=5, le=40)] = 30,
) -> Outcome:
    """The reference's contour integral and its spectral series agree to the digits asked for."""
    measured = []
    with mp.workdps(3 * digits):
        for psi in psis:
            for tau in taus:
                # At 24 bits, ψπ is exact too.
                for name, found, truth in _pairs(float(np.float32(psi)), tau, digits + 1):
                    pairs = zip(np.ravel(found), np.ravel(truth), strict=True)
                    # The differences are taken before anything is rounded to float64.
                    gaps = [float(abs(a - b) / max(abs(b), 1)) for a, b in pairs]
                    label = f"the routes' difference in {name} for ψ = {psi:g}"
                    measured.append(Values(gaps, 0, name=label, tau=tau, tolerance=10.0**-digits))
    left_out = [f"interior starts at τ < {SHORTEST_INTERIOR_TIME}"] if min(taus) < SHORTEST_INTERIOR_TIME else []
    return judge(*measured, significance=context.false_alarm, digits=digits, not_covered=left_out)


def _pairs(psi: float, tau: float, digits: int) -> Iterator[tuple[str, Any, Any]]:
    """The name of each quantity, with its values by the contour and by the spectral series."""

    def both(function: Callable[..., Any], *arguments: Any, **model: Any) -> tuple[str, Any, Any]:
        call = partial(function, *arguments, tau, psi=psi, **model)
        # Once the start is all but forgotten, the contour's values are too near 0 for their leading digits.
        first = "contour" if psi * tau < 100 else "auto"
        return function.__name__, call(digits=digits, route=first), call(digits=digits, route="spectral")

    mean, deviation = griffiths_moments(psi, tau)
    yield both(reference.lineage_logpmf, np.unique(np.round([0, 1, mean / 2, mean, mean + 20 * deviation + 9])))
    yield both(reference.log_evidence, POINT, pi=PI)
    yield both(reference.mean_lineages, POINT, pi=PI)
    if tau >= SHORTEST_INTERIOR_TIME:
        yield both(reference.logpdf, POINT, START, pi=PI)
        # The spectral route has no score from the interior, so its density is differentiated along the simplex.
        step, direction = 2.0**-50, np.array([1, 0, -1])
        points = POINT + step * np.outer([-2, -1, 1, 2], direction)
        values = reference.logpdf(points, START, tau, psi=psi, pi=PI, digits=digits + 16, route="spectral")
        score = reference.score(POINT, START, tau, psi=psi, pi=PI, digits=digits + 4)
        yield "score", score[0] - score[2], values @ [1, -8, 8, -1] / (12 * step)
