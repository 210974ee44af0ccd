"""The laws that a user's draws are held to, one for each start and time."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from wfverify.backends.device import HOST
from wfverify.checks.case import Case, ChainCase, read_genotypes
from wfverify.processes.shared import inputs
from wfverify.truth import populations
from wfverify.truth.populations import Population
from wfverify.truth.samples import Sampled, StatedLaw, WholeLaw, unsampled

# 0.09 is just under the time at which published samplers turn to an approximation.
TIMES = (0.001, 0.01, 0.05, 0.09, 0.2, 1.0, 10.0)
MOST_CASES = 1000
MOST_SAMPLED = 10**5
_MOST_LETTERS_LISTED = 6


def diffusion_cases(
    psi: float, pi: Any, starts: Any, tau: Any, *, selection: Any = None, epochs: Any = None, sample_size: Any = None
) -> list[StatedLaw]:
    """The diffusion's law at each start and time.

    `starts` is "all", "letters", a point or several. `tau` is a time, several, or None for `TIMES`.
    """
    psi, pi = inputs.rate(psi), inputs.frequencies(pi).tolist()
    grid = [(x0, time) for x0 in _starts(starts, pi) for time in _times(tau)]
    sigma = read_genotypes("selection", selection, len(pi))
    laws = [Case(psi, pi, x0, time, selection=sigma, epochs=epochs).truth() for x0, time in grid]
    if sample_size is not None and not laws[0].groups():
        raise ValueError("a sample is checked only where selection splits the letters in two: see --fitness for others")
    return _distinct(laws, sample_size)


def population_cases(
    copies: int,
    generations: Any,
    mutation: float,
    pi: Any,
    starts: Any,
    *,
    fitness: Any = None,
    epochs: Any = None,
    sample_size: Any = None,
) -> list[StatedLaw]:
    """The finite chain's law at each start and number of generations. A start is frequencies or counts."""
    copies = inputs.whole_number("copies", copies, 1, populations.MOST_COPIES)
    pi = inputs.frequencies(pi).tolist()
    if generations is None:
        generations = [1, max(copies // 10, 2), max(copies, 3)]
    if isinstance(starts, str):
        # A simulator can only start from whole copies.
        starts = [np.diff(np.round(np.cumsum(x0) * copies), prepend=0) for x0 in _starts(starts, pi)]
    starts = [x0 / copies if x0.sum() == copies else x0 for x0 in np.atleast_2d(starts)]
    grid = [(length, x0) for x0 in _starts(starts, pi) for length in np.unique(generations).tolist()]
    laws = [ChainCase(copies, length, mutation, pi, x0, fitness, epochs).truth() for length, x0 in grid]
    return _distinct(laws, sample_size)


def _times(tau: Any) -> list[float]:
    times = np.unique(inputs.times(HOST, TIMES if tau is None else tau)).tolist()
    if not times or times[0] == 0:
        raise ValueError(f"tau must hold one time or more, each above 0, got {times}")
    return times


def _distinct(laws: Sequence[WholeLaw], sample_size: Any) -> list[StatedLaw]:
    """Each case once, as the law of a sample if there is a sample size."""
    distinct = list({(tuple(law.x0), law.tau): law for law in laws}.values())
    if len(distinct) > MOST_CASES:
        raise ValueError(f"starts and times make {len(distinct):,} cases, and the limit is {MOST_CASES:,}")
    if sample_size is None:
        return [*distinct]
    most = min([MOST_SAMPLED, *(law.lattice for law in distinct if isinstance(law, Population))])
    return [Sampled(law, inputs.whole_number("the sample size", sample_size, 1, most)) for law in distinct]


def _starts(starts: Any, pi: list[float]) -> list[list[float]]:
    """The points given, or else up to four vertices, and for "all" a point on an edge and one inside."""
    letters = len(pi)
    if not isinstance(starts, str):
        points = inputs.points(HOST, starts, letters, "x0").reshape(-1, letters).astype(float)
        return (points / points.sum(axis=1, keepdims=True)).tolist()
    if starts not in ("all", "letters"):
        raise ValueError(f"starts must be 'all', 'letters' or points of the simplex, got {starts!r}")
    chosen = range(letters) if letters <= 4 else sorted({0, letters - 1, int(np.argmax(pi)), int(np.argmin(pi))})
    vertices = [[float(i == letter) for i in range(letters)] for letter in chosen]
    if starts == "letters":
        return vertices
    edge = [0.75, *[0.0] * (letters - 2), 0.25]
    interior = [2 * (i + 1) / (letters * (letters + 1)) for i in range(letters)]
    return [*vertices, edge, interior]


def start_name(law: StatedLaw) -> str:
    x0 = unsampled(law).x0
    if max(x0) == 1:
        return f"letter {np.argmax(x0)}"
    values = [f"{value:.6g}" for value in x0]
    if law.letters > _MOST_LETTERS_LISTED:  # The checksum keeps two long starts apart.
        values[3:] = [f"… #{zlib.crc32(' '.join(values).encode()):08x}"]
    return f"({', '.join(values)})"


def time_of(law: StatedLaw) -> tuple[str, float]:
    """The name of the user's unit of time, and the law's time in it."""
    whole = unsampled(law)
    return ("generations", whole.generations) if isinstance(whole, Population) else ("τ", whole.tau)


def case_name(law: StatedLaw) -> str:
    return "from {} at {} = {:.12g}".format(start_name(law), *time_of(law))


def _settings(law: StatedLaw) -> dict[str, Any]:
    whole = unsampled(law)
    names = ("copies", "generations", "mutation") if isinstance(whole, Population) else ("tau", "psi")
    return {name: getattr(whole, name) for name in ("x0", *names, "pi")}


def case_options(law: StatedLaw) -> dict[str, Any]:
    """As the command line spells them."""
    options = _settings(law)
    if law.letters > _MOST_LETTERS_LISTED and max(options["x0"]) == 1:
        options["x0"] = f"letter:{np.argmax(options['x0'])}"
    if law.letters > _MOST_LETTERS_LISTED and not np.ptp(options["pi"]):
        options["pi"] = f"uniform:{law.letters}"
    return options


def case_parameters(law: StatedLaw) -> dict[str, Any]:
    """As a finding stores them."""
    whole = unsampled(law)
    parameters = _settings(law) | {"tau": whole.tau, "psi": whole.psi}
    for name in ("fitness", "selection", "epochs"):
        if rows := getattr(whole, name, None):
            parameters[name] = [list(row) for row in rows]
    return parameters | ({"sample size": law.lattice} if isinstance(law, Sampled) else {})
